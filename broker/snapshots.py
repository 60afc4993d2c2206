"""The metrics that the daemons keep about themselves, as `monitoring` receives them.

A snapshot shares no mutable object with its daemon, so another thread may read it.
`monitoring/metrics.py` gives each field its Prometheus name and says what it means.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from broker.protocol.policy import PartitionInfo, ProjectInfo, ReservationInfo
from broker.protocol.states import Cause, HoldKind, NodeState, Reason, State

# The upper bounds of histograms' buckets, in seconds.
SHORT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
MEDIUM_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 5, 15, 30, 60, 300)
LONG_BUCKETS = (0.01, 0.1, 1, 5, 15, 60, 300, 900, 3600, 14_400, 86_400, 604_800)

# The keys of the snapshots' counters, which become the values of labels.
OUTCOMES = ("finished", *Cause)
STOP_OUTCOMES = ("within_grace", "killed", "unkillable")
REQUEUE_CAUSES = ("node_lost", "retry", "request", "preempted")
FAULTS = ("job", "node")
AVAILABILITIES = ("ready", "maintenance", "drained", "silent")


class Histogram:
    """Counts durations by bucket. `counts` has one extra entry, for those above every bound."""

    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def add(self, seconds: float, times: int = 1) -> None:
        seconds = max(seconds, 0)  # the wall clock may have been set back
        self.counts[bisect_left(self.bounds, seconds)] += times
        self.total += seconds * times

    def copy(self) -> "Histogram":
        duplicate = Histogram(self.bounds)
        duplicate.counts, duplicate.total = self.counts.copy(), self.total
        return duplicate


class LinkStatus(NamedTuple):
    """The state of a daemon's connection to the broker."""

    connected: bool = False
    blocked: bool = False  # by a disk or memory alarm
    connects: int = 0  # how often the daemon has connected
    dead_letters: int = 0  # how many messages it has set aside

    @property
    def trouble(self) -> str | None:
        """Why the daemon cannot send messages, or None if it can."""
        if not self.connected:
            return "it has no connection to the broker"
        return "the broker is blocked by a disk or memory alarm" if self.blocked else None


class ResourceUse(NamedTuple):
    """How much of a resource there is, and how much of it tasks hold."""

    total: int
    allocated: int


class NodeSnapshot(NamedTuple):
    """One node, as the scheduler sees it."""

    name: str
    state: NodeState
    drain: str | None  # the kind of drain, if the node is drained
    heartbeat_age: float
    cpus: ResourceUse
    memory: ResourceUse
    gpus: ResourceUse
    finished: int  # attempts that have finished on this node
    failed: int


class PartitionSnapshot(NamedTuple):
    info: PartitionInfo
    nodes: Mapping[str, int]  # by availability


class ReservationSnapshot(NamedTuple):
    info: ReservationInfo
    kind: str  # maintenance, or users for one that is kept for users or projects
    nodes: int
    overlapping: int  # tasks on its nodes that do not belong in it, and may not end before it


class PolicySnapshot(NamedTuple):
    """The declared partitions and projects, and the advance reservations."""

    partitions: Sequence[PartitionSnapshot]
    projects: Sequence[ProjectInfo]
    reservation_counts: Mapping[str, int]  # by kind
    reservations: Sequence[ReservationSnapshot]  # the earliest few of each kind


class ScrapeTarget(NamedTuple):
    """The address at which a worker says that it serves its metrics."""

    node: str
    address: str  # host:port
    boot: str  # the boot id of its machine, which shows whether the scheduler is on the same one


@dataclass(frozen=True, slots=True)
class SchedulerSnapshot:
    """The scheduler's metrics at one moment."""

    jobs: Mapping[State, int]
    tasks: Mapping[State, int]
    waiting: Mapping[Reason, int]
    planned_waits: int  # the tasks under `nodes_unavailable` that an advance reservation holds
    holds: Mapping[tuple[HoldKind, Cause | None], int]
    overdue_stops: int
    nodes: Sequence[NodeSnapshot]
    resources: Mapping[str, ResourceUse]  # those that the site defines, such as licences
    policy: PolicySnapshot
    jobs_submitted: int
    jobs_ended: Mapping[State, int]
    started: int
    outcomes: Mapping[str, int]
    requeues: Mapping[str, int]
    launch_failures: Mapping[str, int]
    stops: Mapping[str, int]
    commit_failures: int
    read_failures: int
    journal_bytes: int
    journal_free_bytes: int
    journal_reserve: float  # the share that is left
    journal_full: bool
    jobs_set_aside: int
    nodes_set_aside: int
    queue_wait: Histogram
    launch_latency: Histogram
    cancel_latency: Histogram
    commit_time: Histogram
    mailbox_lag: Histogram
    link: LinkStatus


@dataclass(frozen=True, slots=True)
class WorkerSnapshot:
    """A worker's metrics at one moment. The first five fields count attempts."""

    waiting: int
    running: int  # includes those that are stopping or frozen
    stopping: int
    frozen: int
    unreported: int
    cpus: ResourceUse
    memory: ResourceUse
    gpus: ResourceUse
    memory_used: int
    lease_left: float
    healthy: bool
    started: int
    outcomes: Mapping[str, int]
    stops: Mapping[str, int]
    freezes: int
    launch_time: Histogram
    link: LinkStatus
