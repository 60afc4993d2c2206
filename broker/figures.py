"""The figures that the daemons keep about themselves, in the form in which monitoring gets them.

A snapshot shares nothing that changes with its daemon, so another thread may read it.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from broker.protocol.states import Cause, HoldKind, NodeState, Reason, State

# Upper bounds of buckets, in seconds.
BRIEF = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
MODERATE = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 2.5, 5.0, 15.0, 30.0, 60.0, 300.0)
LONG = (0.01, 0.1, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0, 604_800.0)

OUTCOMES = ("finished", *Cause)
STOP_OUTCOMES = ("within_grace", "killed", "unkillable")
REQUEUE_CAUSES = ("node_lost", "retry", "request")
FAULTS = ("job", "node")


class Spread:
    """Durations, counted by bucket. The last count is of those beyond every bound."""

    __slots__ = ("bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self.bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def add(self, seconds: float, times: int = 1) -> None:
        seconds = max(seconds, 0)  # the wall clock may have been set back
        self.counts[bisect_left(self.bounds, seconds)] += times
        self.total += seconds * times

    def copy(self) -> "Spread":
        twin = Spread(self.bounds)
        twin.counts, twin.total = self.counts.copy(), self.total
        return twin


class Link(NamedTuple):
    """A daemon's connection to the broker."""

    connected: bool = False
    blocked: bool = False  # by a disk or memory alarm
    connects: int = 0
    dead_letters: int = 0

    @property
    def trouble(self) -> str | None:
        if not self.connected:
            return "it has no connection to the broker"
        return "the broker is blocked by a disk or memory alarm" if self.blocked else None


class Use(NamedTuple):
    total: int
    allocated: int


class NodeFigures(NamedTuple):
    name: str
    state: NodeState
    drain: str | None  # its kind
    heartbeat_age: float
    cpus: Use
    memory: Use
    gpus: Use
    finished: int  # attempts
    failed: int


class Target(NamedTuple):
    """Where a worker says that its metrics are."""

    node: str
    address: str
    boot: str


@dataclass(frozen=True, slots=True)
class SchedulerSnapshot:
    jobs: Mapping[State, int]
    tasks: Mapping[State, int]
    waiting: Mapping[Reason, int]
    holds: Mapping[tuple[HoldKind, Cause | None], int]
    overdue_stops: int
    nodes: Sequence[NodeFigures]
    resources: Mapping[str, Use]  # the site's own
    jobs_submitted: int
    jobs_ended: Mapping[State, int]
    started: int
    outcomes: Mapping[str, int]
    requeues: Mapping[str, int]
    launch_failures: Mapping[str, int]
    stops: Mapping[str, int]
    commit_failures: int
    queue_wait: Spread
    launch_latency: Spread
    cancel_latency: Spread
    commit_time: Spread
    mailbox_lag: Spread
    link: Link


@dataclass(frozen=True, slots=True)
class WorkerSnapshot:
    waiting: int
    running: int  # includes the next two
    stopping: int
    frozen: int
    unreported: int
    cpus: Use
    memory: Use
    gpus: Use
    memory_used: int
    lease_left: float
    healthy: bool
    started: int
    outcomes: Mapping[str, int]
    stops: Mapping[str, int]
    freezes: int
    launch_time: Spread
    link: Link
