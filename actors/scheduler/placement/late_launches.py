"""Recalls the attempts that have yet to start, and no longer have time before a reservation.

An outage can hold a launch back for any length of time. The worker's lease has lapsed by then, and
the worker starts nothing until the scheduler answers it, so the recall gets there first.
"""

from collections.abc import Iterable

from actors.model.demand import Capacity, Recall
from actors.model.effects import TellNode
from actors.scheduler.calendar import Calendar
from broker.protocol.ids import CLEANUP_STEP


def recalls(nodes: Iterable[Capacity], calendar: Calendar) -> list[TellNode]:
    """Returns a recall for each node with such attempts. A node_cleanup is never recalled."""
    orders = []
    for node in nodes if calendar.coming else ():
        late = frozenset(
            claim.source.key
            for claim in node.claims.values()
            if claim.since is None
            and claim.source.step != CLEANUP_STEP
            and calendar.date + claim.max_duration > calendar.deadline(node.node, claim.reservation)
        )
        if late:
            orders.append(TellNode(node.node, Recall(late)))
    return orders
