"""The filter stage: every rule by which a node is refused for a task.

A rule gives its reason as words that follow a count of nodes, as in "3 nodes without a GPU". A pass
only asks whether there is a reason, and `hopq why` shows it. So a rule that is added here is both
obeyed and explained. There are three groups, which are applied in this order:

1. `why_unsuitable`: the node could never run the task. A node that passes is *suitable*.
2. `AVAILABILITY_FILTERS`: the node is not to be used for now. A node that passes is *eligible*.
3. `why_no_room`: the tasks that the node already has leave too little free.

Between the last two, `in_the_way` refuses a node that an advance reservation needs before the task
would end. That depends on the time, so `FilterCache` applies it apart from the others.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from actors.model.demand import CPUS, GPUS, MEMORY, Amounts, Capacity, Needs, in_words
from actors.model.records import AdvanceReservation
from actors.model.settings import SchedulerSettings
from actors.scheduler.calendar import Calendar
from actors.scheduler.queue import Shape
from broker.protocol import features

ExclusionKind = Literal["impossible", "unavailable", "busy"]

_PLURALS = {CPUS: "CPUs", MEMORY: "memory", GPUS: "GPUs"}
_MOST_LABEL_SETS = 4_096


class NodeTraits(NamedTuple):
    """All that a suitability rule may know about a node."""

    name: str
    memory: int
    cpus: int
    gpus: int
    labels: frozenset[tuple[str, str]]
    resources: frozenset[tuple[str, int]]
    cluster_resources: frozenset[str]  # a task can have these on a node that does not offer them
    level: int  # its worker's, as in `broker/protocol/release.py`
    # Those that it belongs to, with "" for the default. None if the site has no partitions.
    partitions: frozenset[str] | None


class NodeTable:
    """What the first two groups of rules may know about the nodes. Removed nodes are left out."""

    def __init__(self, settings: SchedulerSettings, calendar: Calendar) -> None:
        self._settings, self.calendar = settings, calendar
        self.cluster_resources = frozenset(settings.scheduling.resources)
        self._partitions_with = lru_cache(_MOST_LABEL_SETS)(self._find_partitions)
        self.traits: dict[str, NodeTraits] = {}
        self.closed: dict[str, set[str]] = {}  # the nodes that take no work, by reason

    def update(self, name: str, announced: Capacity | None) -> None:
        """Files a node anew. `FilterCache.update_node` must compare every field that this reads."""
        for names in self.closed.values():
            names.discard(name)
        if announced is None or announced.removed:
            self.traits.pop(name, None)
            return
        offer, labels = announced.offer, frozenset(announced.offer.labels.items())
        self.traits[name] = NodeTraits(
            name=name,
            memory=offer.memory,
            cpus=offer.cpus,
            gpus=offer.gpus,
            labels=labels,
            resources=frozenset(offer.resources.items()),
            cluster_resources=self.cluster_resources,
            level=offer.level,
            partitions=self._partitions_with(labels) if self._settings.partitions else None,
        )
        if announced.closed is not None:
            self.closed.setdefault(announced.closed, set()).add(name)

    def _find_partitions(self, labels: frozenset[tuple[str, str]]) -> frozenset[str]:
        declared = self._settings.partitions.items()
        names = {name for name, each in declared if each.node_labels(name).items() <= labels}
        return frozenset(names | {""} if self._settings.default_partition in names else names)


# 1. Suitability.


def why_unsuitable(needs: Needs, node: NodeTraits) -> Iterator[str]:
    """Yields each reason why the node could never run a task with these needs.

    `FilterCache` judges together the nodes that differ only in name and memory, and the steps that
    differ only in memory and grace. So a new rule must not read those fields. A rule about
    particular nodes is an availability filter.
    """
    if node.partitions is not None and needs.partition not in node.partitions:
        name = needs.partition
        yield f"outside partition {name}" if name else "outside the default partition"
    if needs.on_node and node.name not in needs.on_node:
        yield "ruled out by --on-node"
    if node.name in needs.not_on_node:
        yield "ruled out by --not-on-node"
    for key, value in needs.labels:
        if (key, value) not in node.labels:
            yield f"without the label {key}={value}"
    if needs.new_options and node.level < features.WORKER_FROM:
        yield f"with a worker too old for {' and '.join(needs.new_options)}"
    if "--pty" in needs.new_options and ("os", "windows") in node.labels:
        yield "running Windows, which has no --pty"
    if needs.cpus > node.cpus:
        yield f"with fewer than {in_words(CPUS, needs.cpus)}"
    if needs.memory > node.memory:
        yield f"with less than {in_words(MEMORY, needs.memory)}"
    if needs.gpus > node.gpus:
        yield f"with fewer than {in_words(GPUS, needs.gpus)}" if node.gpus else "without a GPU"
    for name, count in needs.resources:
        offered = dict(node.resources).get(name)
        if offered is None and name not in node.cluster_resources:
            yield f"without the resource {name}"
        elif offered is not None and count > offered:
            yield f"with fewer than {in_words(name, count)}"


def suits(needs: Needs, node: NodeTraits) -> bool:
    return not any(why_unsuitable(needs, node))


# 2. Availability. Each filter is given the nodes that the earlier filters have left.


class Rejection(NamedTuple):
    """The nodes that an availability filter refuses for one reason."""

    kind: ExclusionKind  # "busy" if the reason will pass by itself, and otherwise "unavailable"
    why: str
    nodes: frozenset[str]


def _excluded(shape: Shape, nodes: frozenset[str], table: NodeTable) -> Iterator[Rejection]:
    why = "excluded after a failed launch or node_setup"
    yield Rejection("unavailable", why, nodes & shape.excluded)


def _outside_reservation(
    shape: Shape, nodes: frozenset[str], table: NodeTable
) -> Iterator[Rejection]:
    own = table.calendar.coming.get(shape.needs.reservation)
    if own and own.nodes is not None:
        yield Rejection(
            "unavailable", f"outside the reservation {own.name}", nodes.difference(own.nodes)
        )


def _closed(shape: Shape, nodes: frozenset[str], table: NodeTable) -> Iterator[Rejection]:
    for why, closed in table.closed.items():
        yield Rejection("unavailable", why, nodes & closed)


def _last_resort(shape: Shape, nodes: frozenset[str], table: NodeTable) -> Iterator[Rejection]:
    if not nodes <= shape.last_resort:
        why = "avoided because this job's tasks fail there"
        yield Rejection("unavailable", why, nodes & shape.last_resort)


def _preparing(shape: Shape, nodes: frozenset[str], table: NodeTable) -> Iterator[Rejection]:
    yield Rejection("busy", "running node_setup", nodes & shape.preparing)


# The order matters. A last resort is used when every other node is refused by a filter before
# `_last_resort`, but the task waits for a node that is refused by a filter after it.
AVAILABILITY_FILTERS = (_outside_reservation, _excluded, _closed, _last_resort, _preparing)


def apply_availability(
    shape: Shape, suitable: frozenset[str], table: NodeTable
) -> tuple[frozenset[str], list[Rejection]]:
    """Splits the suitable nodes into the eligible ones and the rejected ones."""
    nodes, rejections = suitable, []
    for availability_filter in AVAILABILITY_FILTERS:
        for rejection in availability_filter(shape, nodes, table):
            if rejection.nodes:
                nodes -= rejection.nodes
                rejections.append(rejection)
    return nodes, rejections


def in_the_way(
    node: str, needs: Needs, max_duration: float, calendar: Calendar
) -> AdvanceReservation | None:
    """Returns the advance reservation that a task would run into, if it were granted now."""
    first = next(calendar.to_avoid(node, needs.reservation), None)
    gone_by = calendar.gone_by(needs.time_needed(max_duration))
    return first if first and first.begin < gone_by else None


# 3. Room.


def why_no_room(amounts: Amounts, free: Mapping[str, int]) -> list[str]:
    """Returns each reason why a node with this much free cannot start such a task now."""
    if fits(amounts, free):
        return []
    lacking = (name for name, amount in amounts if free.get(name, amount) < amount)
    return [f"without enough free {_PLURALS.get(name, name)}" for name in lacking]


def fits(amounts: Amounts, free: Mapping[str, int]) -> bool:
    """Says whether `free` covers the amounts. A name that `free` lacks is not counted there."""
    for name, amount in amounts:  # noqa: SIM110 - all() takes three times as long
        if free.get(name, amount) < amount:
            return False
    return True
