"""Describes partitions and advance reservations for a snapshot of the metrics.

Nothing is kept between snapshots, so whatever a reload or a request removes is gone from the next.
"""

from collections import Counter
from collections.abc import Sequence

from actors.model.messages import Now
from actors.scheduler import reports
from actors.scheduler.placer import Placer
from broker.protocol.policy import ReservationInfo
from broker.protocol.states import NodeState
from broker.snapshots import NodeSnapshot, PartitionSnapshot, PolicySnapshot, ReservationSnapshot

# Only so many reservations of each kind get series of their own, the earliest first.
_MOST_RESERVATIONS = 10


def describe(placer: Placer, nodes: Sequence[NodeSnapshot], now: Now) -> PolicySnapshot:
    reservations = list(reports.reservations(placer, now))
    by_kind = {
        "maintenance": [each for each in reservations if each.maintenance],
        "users": [each for each in reservations if not each.maintenance],
    }
    availability = _availability(nodes, by_kind["maintenance"])
    shown = [(kind, each) for kind, found in by_kind.items() for each in found[:_MOST_RESERVATIONS]]
    overlaps = reports.overlap_counts(placer, [each.name for _, each in shown], now)
    return PolicySnapshot(
        partitions=[
            PartitionSnapshot(each, Counter(availability.get(n, "silent") for n in each.nodes))
            for each in reports.partitions(placer, now)
        ],
        projects=list(reports.projects(placer, now)),
        reservation_counts={kind: len(of_kind) for kind, of_kind in by_kind.items()},
        reservations=[
            ReservationSnapshot(
                each,
                kind,
                len(nodes if each.nodes is None else each.nodes),
                overlaps[each.name],
            )
            for kind, each in shown
        ],
    )


def _availability(
    nodes: Sequence[NodeSnapshot], windows: Sequence[ReservationInfo]
) -> dict[str, str]:
    """Returns one of `snapshots.AVAILABILITIES` for each node. A planned absence comes first."""
    found = {
        node.name: "drained" if node.drain else "ready" if node.state is NodeState.UP else "silent"
        for node in nodes
    }
    for window in windows:
        if window.active:
            found |= dict.fromkeys(window.nodes or found, "maintenance")
    return found
