"""Counts for how long each interactive attempt has had no client.

The time is counted from heartbeats that list the attempt as detached. A heartbeat is handled only
while the worker, the broker and the scheduler all work, which is when a client could have attached.
So an outage does not count. The counts are not stored, and begin again when the scheduler restarts.
"""

from actors.model.effects import TellJob
from actors.model.messages import DetachTimedOut, Now
from actors.node.node import Node
from broker.protocol.node_messages import Heartbeat

_LONGEST_GAP = 2  # in heartbeat intervals; the rest of a longer gap was an outage


class DetachTimers:
    """The timers of one node's attempts."""

    def __init__(self) -> None:
        self._seconds: dict[int, float] = {}  # for all and only the last heartbeat's `detached`
        self._counted_at = 0.0

    def count(self, node: Node, beat: Heartbeat, now: Now) -> None:
        """Adds the time since the last heartbeat, and tells the job of an attempt that is due."""
        gap = min(now.steady - self._counted_at, _LONGEST_GAP * beat.interval)
        before, self._seconds, self._counted_at = self._seconds, {}, now.steady
        for seq in beat.detached:
            assignment = node.assignments.get(seq)
            if assignment is None or assignment.lost or assignment.order:
                continue
            seconds = self._seconds[seq] = before[seq] + gap if seq in before else 0
            if (timeout := assignment.detach_timeout) and seconds >= timeout:
                attempt = assignment.attempt
                node.emit(TellJob(attempt.job, DetachTimedOut(attempt, timeout)))
