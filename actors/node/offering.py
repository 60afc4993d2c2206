"""Records what a node has offered, and for how long it was down, for the cluster's utilisation.

The node's record has its present `Offering`. When that changes, and otherwise once a day, the time
that has passed is added to the cluster's daily totals. That time is measured on the steady clock,
so setting the wall clock neither adds to it nor takes from it.
"""

from dataclasses import replace

from actors.model.charges import DAY, AddOffered, by_day
from actors.model.messages import Now
from actors.model.records import Offering
from actors.node.node import Node
from broker.protocol import limits
from broker.protocol.states import NodeState


def update(node: Node, now: Now) -> None:
    """Begins a new offering if one is due. A drained node counts as down once it is empty."""
    record, old = node.record, node.record.offering
    is_down = record.state is NodeState.DOWN or bool(record.drain and not node.assignments)
    new = None if record.removed else (record.offer.cpus, record.offer.gpus, is_down)
    if new == (old and old[:3]) and not (old and now.steady - old.since >= DAY):
        return
    node.record = replace(record, offering=Offering(*new, now.steady) if new else None)
    if old:
        for day, seconds in by_day(
            now.wall - min(now.steady - old.since, limits.SECONDS), now.wall
        ):
            cpu_seconds = old.cpus * seconds
            node.emit(AddOffered(day, cpu_seconds, cpu_seconds * old.is_down, old.gpus * seconds))
