"""Works out when something happened on a node, for news that an outage has delayed.

A node dates its reports by its own clock, which may be wrong. So the node's record keeps the offset
of that clock, which heartbeats show. The dates go into history and charges, and decide nothing.
"""

from dataclasses import replace

from actors.model.messages import Now
from actors.node.node import Node
from broker.protocol.node_messages import Heartbeat

_TOLERANCE = 1.0  # a smaller change of the offset is not worth a write
_LATE = 3.0  # seconds; younger news is dated on arrival, which keeps history in order of time
_BEHIND_FOR = 10.0  # seconds; by then the heartbeats that waited out an outage have been handled


def note_clock(node: Node, beat: Heartbeat, now: Now) -> None:
    """Keeps the offset of the node's clock up to date.

    A delayed heartbeat makes the clock look behind, and never ahead. So the offset rises at once,
    but falls only when the clock has looked behind for a while.
    """
    if beat.time is None:
        return
    offset, known = beat.time - now.wall, node.record.clock_offset
    node.clock_offsets.append(offset)
    if known is not None and offset < known - _TOLERANCE:
        if node.behind_since is None:
            node.behind_since = now.steady
        if now.steady < node.behind_since + _BEHIND_FOR:
            return
    node.behind_since = None
    if known is None or abs(offset - known) > _TOLERANCE:
        node.record = replace(node.record, clock_offset=offset)


def delay_of(node: Node, beat: Heartbeat, now: Now) -> float:
    """Returns for how long a heartbeat seems to have been on its way."""
    if beat.time is None or node.record.clock_offset is None:
        return 0
    return max(now.wall - (beat.time - node.record.clock_offset), 0)


def date_if_late(node: Node, node_time: float | None, now: Now) -> float | None:
    """Returns `node_time` on the scheduler's wall clock, or None if that is about now."""
    offset = node.record.clock_offset
    if node_time is None or offset is None or node_time - offset > now.wall - _LATE:
        return None
    return node_time - offset
