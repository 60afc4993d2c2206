"""Runs the filters over every node for one step, and groups the nodes by why they are refused."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from actors.model.demand import Demand
from actors.model.records import AdvanceReservation
from actors.scheduler.capacity import ClusterCapacity
from actors.scheduler.placement import filters
from actors.scheduler.placement.filters import ExclusionKind, NodeTable
from actors.scheduler.queue import shape_of
from broker.protocol.units import counted
from broker.protocol.views import Exclusion

NodeGroups = Iterable[tuple[str, list[str]]]  # reasons, each with its nodes

_NODES_IN_SENTENCE = 3
_NODES_IN_EXCLUSION = 10
_CLAUSES_IN_SUMMARY = 6
_KINDS_IN_ORDER = ("impossible", "unavailable", "busy")


class Survey:
    """What the filters say of each node.

    It is the same for all steps of one shape and memory, and with advance reservations, duration.
    """

    def __init__(self, demand: Demand, capacity: ClusterCapacity, table: NodeTable) -> None:
        self.usable: set[str] = set()  # the nodes that could run the task, now or once less busy
        self.with_room: list[str] = []  # the nodes that pass every filter
        # Of the advance reservations that refuse an eligible node, the one that begins last.
        self.last_in_the_way: AdvanceReservation | None = None
        self._groups: dict[tuple[ExclusionKind, str], list[str]] = defaultdict(list)
        # The same groups for the summary, where any lack of room is just "busy".
        self._brief_groups: dict[str, list[str]] = defaultdict(list)

        needs, amounts = demand.needs, demand.needs.amounts
        unsuitable = {
            name: reasons
            for name, traits in table.traits.items()
            if (reasons := list(filters.why_unsuitable(needs, traits)))
        }
        suitable = frozenset(table.traits).difference(unsuitable)
        _, rejections = filters.apply_availability(shape_of(demand), suitable, table)
        rejected = {name: rejection for rejection in rejections for name in rejection.nodes}
        for name in sorted(table.traits):  # so the words do not depend on which node joined first
            if name in unsuitable:
                for why in unsuitable[name]:
                    self._note(name, "impossible", why)
            elif name in rejected:
                self._note(name, rejected[name].kind, rejected[name].why)
            elif ahead := filters.in_the_way(name, needs, demand.max_duration, table.calendar):
                self._note(name, "unavailable", _reserved(ahead, table.calendar.date))
                if not self.last_in_the_way or ahead.begin > self.last_in_the_way.begin:
                    self.last_in_the_way = ahead
            elif reasons := filters.why_no_room(amounts, capacity.nodes[name].free):
                self.usable.add(name)
                self._brief_groups["busy"].append(name)
                for why in reasons:
                    self._groups["busy", why].append(name)
            else:
                self.usable.add(name)
                self.with_room.append(name)

    def summary(self, reserved: NodeGroups = ()) -> str:
        """Returns the largest groups in one line, as in "n1 busy; 5 nodes without a GPU"."""
        groups = sorted([*self._brief_groups.items(), *reserved], key=lambda group: -len(group[1]))
        clauses = [f"{name_or_count(nodes)} {why}" for why, nodes in groups[:_CLAUSES_IN_SUMMARY]]
        return "; ".join(clauses + ["and more"] * (len(groups) > _CLAUSES_IN_SUMMARY))

    def exclusions(self, reserved: NodeGroups = ()) -> tuple[Exclusion, ...]:
        """Returns every group, by kind and then the largest first."""
        groups = dict(self._groups)
        groups.update((("busy", why), nodes) for why, nodes in reserved)
        exclusions = (
            Exclusion(
                kind=kind,
                why=why,
                count=len(nodes),
                nodes=tuple(sorted(nodes)[:_NODES_IN_EXCLUSION]),
            )
            for (kind, why), nodes in groups.items()
        )
        return tuple(sorted(exclusions, key=lambda e: (_KINDS_IN_ORDER.index(e.kind), -e.count)))

    def unavailable(self, why: str) -> list[str]:
        """Returns the suitable nodes that are unavailable for this reason."""
        return self._groups.get(("unavailable", why), [])

    def _note(self, node: str, kind: ExclusionKind, why: str) -> None:
        self._groups[kind, why].append(node)
        self._brief_groups[why].append(node)
        if kind == "busy":
            self.usable.add(node)


def _reserved(reservation: AdvanceReservation, date: float) -> str:
    what = "maintenance" if reservation.is_maintenance else "reservation"
    if reservation.begin <= date:
        return f"in the {what} {reservation.name}"
    return f"needed for the {what} {reservation.name} before the task would end"


def name_or_count(nodes: Sequence[str]) -> str:
    """Names a few nodes, and counts many."""
    if len(nodes) <= _NODES_IN_SENTENCE:
        return ", ".join(sorted(nodes))
    return counted(len(nodes), "node")
