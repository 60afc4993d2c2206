"""Keeps the samples of a node's latest heartbeat, and says whether they are still current.

They are only in memory. After a restart of the scheduler, the next heartbeat brings them back.
"""

from actors.model.messages import Now
from actors.model.records import Assignment
from actors.model.settings import LivenessSettings
from actors.node.dating import date_if_late
from actors.node.node import Node
from broker.protocol import samples
from broker.protocol.node_messages import Heartbeat
from broker.protocol.samples import TaskUsage


def note_samples(node: Node, beat: Heartbeat, now: Now) -> None:
    """Replaces the node's samples, or drops them if an outage has delayed the heartbeat."""
    is_fresh = beat.samples and date_if_late(node, beat.time, now) is None
    node.samples = beat.samples if is_fresh else ""


def usage_of(
    node: Node, assignment: Assignment, settings: LivenessSettings, now: Now
) -> TaskUsage | None:
    """Returns what an attempt uses now, or None if that is not known.

    This goes by the age of the heartbeat and not by the node's state, because a node stays up for
    as long as the scheduler cannot prove its silence.
    """
    if node.seen is None or now.steady - node.seen.steady > settings.suspect_after:
        return None
    return samples.unpack(node.samples, assignment.seq)
