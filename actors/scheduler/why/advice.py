"""Words for what a user or an administrator could change, so that a waiting task can run."""

import difflib
import math
from collections.abc import Callable, Container, Iterator

from actors.model import policy
from actors.model.demand import BUILT_IN, CPUS, GPUS, MEMORY, Needs
from actors.model.records import AdvanceReservation, DrainKind
from actors.scheduler.calendar import LAUNCH_MARGIN
from actors.scheduler.placement import filters
from actors.scheduler.placement.filters import NodeTable, NodeTraits
from actors.scheduler.pools import CLUSTER, Pool
from actors.scheduler.why.survey import Survey, name_or_count
from broker.protocol.units import format_duration, format_size

# Returns why a node is drained. A node's announcements do not say, as placement need not know.
DrainKinds = Callable[[str], DrainKind | None]

_LIFTS_WHEN: dict[DrainKind | None, str] = {
    DrainKind.HEALTH: "its checks pass again",
    DrainKind.REBOOT: "it has rebooted",
}
_MOST_CHANGES = 3


def raise_limit(pool: Pool) -> str:
    scope, name = pool
    if scope.project or scope.partition:
        return f"have an administrator raise {policy.limit_rule(scope, name)}"
    return f"have an administrator raise {policy.LIMIT_KEYS[name]} for {scope.user} in [scheduling]"


def for_small_pool(pool: Pool, total: int) -> str:
    """Advises on a task that asks for more than the whole pool."""
    scope, name = pool
    enlarge = f"raise {name} in [scheduling.resources]" if scope == CLUSTER else raise_limit(pool)
    return f"ask for {_option(name, total)}, or {enlarge}" if total else enlarge


def for_unavailable_nodes(survey: Survey, drain_kind: DrainKinds | None) -> str | None:
    """Advises on how to make a suitable node available, if there is a way."""
    if drained := survey.unavailable("drained"):
        node = min(drained)
        if drain_kind and (when := _LIFTS_WHEN.get(drain_kind(node))):
            return f"the drain of {node} lifts by itself when {when}; see `hopq node show {node}`"
        return f"an administrator can `hopq node resume {node}`"
    if away := survey.unavailable("down") + survey.unavailable("suspect"):
        return f"bring back {name_or_count(away)}; see `hopq nodes`"
    if survey.unavailable("starting"):
        return "it can start once the node has passed its health checks"
    if not survey.usable and survey.last_in_the_way is None:
        return "`hopq history` says why it failed there; mend that, and requeue"
    return None


def for_advance_reservation(reservation: AdvanceReservation, needs: Needs, date: float) -> str:
    """Advises on a task that would run into this reservation, and no sooner into another."""
    after = (
        f"it can start when {reservation.name} ends, in {_in_round_figures(reservation.end - date)}"
    )
    left = reservation.begin - date - LAUNCH_MARGIN
    if 0 < left < needs.setup_duration:
        return f"{after}; until then there is less time than its node_setup may take (hook_timeout)"
    if shorter := time_limit_within(left, needs):
        return f"{after}; with a --time-limit of {shorter} or less it could run before"
    return after


def time_limit_within(seconds: float, needs: Needs) -> str | None:
    """Returns a time limit with which a task would be gone in time, if a useful one exists."""
    limit = seconds - needs.grace
    if limit < 2:
        return None
    # The limit is rounded down, which leaves the user a little time to act on the advice.
    return format_duration(limit * 0.95 // 60 * 60 or math.floor(limit * 0.8))


def _in_round_figures(seconds: float) -> str:
    return format_duration(max(math.ceil(seconds), 1))


def for_unsuitable_nodes(needs: Needs, table: NodeTable, known_nodes: Container[str]) -> str:
    """Advises on a task that no node suits. Each change that is named would be enough by itself."""
    changes = (
        *_smaller_amounts(needs, table),
        *_other_partitions(needs, table),
        *_other_labels(needs, table),
        *_other_nodes(needs, table, known_nodes),
    ) or ("ask for less of several things (see `hopq nodes`)",)
    return ", or ".join([*changes[:_MOST_CHANGES], "add a node that suits it"])


def _smaller_amounts(needs: Needs, table: NodeTable) -> Iterator[str]:
    relaxed = {
        CPUS: needs._replace(cpus=1),
        MEMORY: needs._replace(memory=0),
        GPUS: needs._replace(gpus=0),
    }
    for name, _ in needs.resources:
        relaxed[name] = needs._replace(resources=tuple(r for r in needs.resources if r[0] != name))
    for name, smaller in relaxed.items():
        nodes = _suiting(smaller, table)
        if most := max((_offered(node, name) for node in nodes), default=0):
            yield f"ask for {_option(name, most)}"
        elif nodes and name == GPUS:
            yield "drop --gpus"
        elif nodes and name not in BUILT_IN:
            on_nodes = {each for node in table.traits.values() for each, _ in node.resources}
            known = on_nodes | table.cluster_resources
            yield f"drop --resource {name}{_did_you_mean(name, known)}"


def _other_partitions(needs: Needs, table: NodeTable) -> Iterator[str]:
    anywhere = (
        node
        for node in table.traits.values()
        if filters.suits(needs, node._replace(partitions=None))
    )
    if names := {name for node in anywhere for name in node.partitions or () if name}:
        yield f"ask for --partition {min(names)}"


def _other_labels(needs: Needs, table: NodeTable) -> Iterator[str]:
    for key, value in needs.labels:
        others = tuple(label for label in needs.labels if label[0] != key)
        nodes = _suiting(needs._replace(labels=others), table)
        if values := sorted({v for node in nodes for k, v in node.labels if k == key and v}):
            yield f"ask for --label {key}={difflib.get_close_matches(value, values, 1, 0)[0]}"
        elif nodes:
            keys = {each for node in table.traits.values() for each, _ in node.labels}
            yield f"drop --label {key}{_did_you_mean(key, keys)}"


def _other_nodes(needs: Needs, table: NodeTable, known_nodes: Container[str]) -> Iterator[str]:
    if needs.on_node and _suiting(needs._replace(on_node=frozenset()), table):
        unknown = [node for node in needs.on_node if node not in known_nodes]
        yield "drop --on-node" + (f" (there is no node {min(unknown)})" if unknown else "")
    if needs.not_on_node and _suiting(needs._replace(not_on_node=frozenset()), table):
        yield "drop --not-on-node"


def _suiting(needs: Needs, table: NodeTable) -> list[NodeTraits]:
    return [node for node in table.traits.values() if filters.suits(needs, node)]


def _offered(node: NodeTraits, name: str) -> int:
    built_in = {CPUS: node.cpus, MEMORY: node.memory, GPUS: node.gpus}
    return (built_in if name in built_in else dict(node.resources)).get(name, 0)


def _option(name: str, most: int) -> str:
    """Returns the command-line option that asks for at most this amount."""
    if name == MEMORY:
        # `format_size` may round up, and a size that was rounded up would still be too much.
        is_round = most % 2 ** (10 * ((most.bit_length() - 1) // 10)) == 0
        return f"--memory {format_size(most) if is_round else f'{most // 2**20}M'} or less"
    option = f"--{name[1:]} {most}" if name in BUILT_IN else f"--resource {name}={most}"
    return option + " or less" * (most > 1)


def _did_you_mean(word: str, known: set[str]) -> str:
    close = difflib.get_close_matches(word, sorted(known - {word}), 1)
    return f" (did you mean {close[0]}?)" if close and word not in known else ""
