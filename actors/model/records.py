"""What the journal stores of the actors' state.

Every record is immutable. An actor changes its state by replacing a record, and at the end of a
batch it writes each record that differs from the one that it last wrote. So no change can be left
unsaved, and a write cannot change between the actor and the disk.

The names of the fields are the stored format. A new field needs a default, or a migration.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from actors.model.sizes import JobSize
from broker.protocol.attempts import Result, Start
from broker.protocol.ids import JobId, TaskId
from broker.protocol.node_messages import LimitAttempts, Offer, Session, StopOrder
from broker.protocol.specs import Occasion, StepOptions
from broker.protocol.states import Cause, NodeState, State
from broker.protocol.views import Hold, Stop

# The options whose old values are kept when an update changes them. The environment is left out,
# because it is bulky and is never shown for a task.
VERSIONED_OPTIONS = (*StepOptions.model_fields, "command")


class Caller(NamedTuple):
    """The user who sent a request."""

    user: str
    admin: bool


class Attempt(NamedTuple):
    """Names one try at running a task, or one run of a job's hook."""

    job: JobId
    step: str
    array_index: int
    number: int  # 1 for a task's first attempt
    task: TaskId


class Verdict(StrEnum):
    """How a step or a job has turned out, for the steps and jobs that wait for it."""

    PENDING = "pending"
    PASSED = "passed"
    FAILED = "failed"  # it failed, or something upstream did
    SKIPPED = "skipped"  # it was to run after a failure, and there was none


HookState = Literal["running", "finished", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class HookRun:
    """One run of a job's `node_setup` or `node_cleanup` on one node."""

    step: str  # which of the two hooks it is
    index: int  # its position in `JobRecord.hooks`
    node: str
    state: HookState = "running"
    message: str | None = None


@dataclass(frozen=True, slots=True)
class StepRecord:
    """What a step has learnt from its tasks. The tasks' own statuses are stored apart."""

    counts: Mapping[State, int] = field(default_factory=dict)
    launched_on: frozenset[str] = frozenset()  # the nodes on which one of its tasks has started
    # The nodes of last resort: its tasks fail there, and succeed elsewhere.
    avoided: frozenset[str] = frozenset()
    # The excluded nodes, each with the reason why a launch failed there.
    barred: Mapping[str, str] = field(default_factory=dict)
    run_times: tuple[float, ...] = ()  # of the tasks that finished last
    own_limit: float = 0  # the longest time limit that a task has in place of the step's
    openings: int = 0  # how often its dependencies have come to be met; a requeue can undo that
    version: int = 0  # of its options; it rises when an update changes options that a task has had


@dataclass(frozen=True, slots=True)
class JobRecord:
    """The state of a job as a whole."""

    id: JobId
    name: str
    owner: str
    key: str  # a second submit with this owner and key gets this job, and makes no new one
    submitted: float
    state: State = State.QUEUED
    started: float | None = None
    ended: float | None = None
    last_change: float = 0  # the date of the latest end of an attempt, or of a user's latest change
    begin: float | None = None  # the date before which no task starts
    # An update has put `begin` off, and that date has not come. This keeps back every task, also
    # one that returns from a node meanwhile. The date in a submit defers the tasks themselves.
    postponed: bool = False
    generation: int = 0  # a requeue raises it, so that an old cancel misses the new attempts
    revision: int = 0  # a change of options raises it, so that a worker can tell the newest
    hold: Hold | None = None
    stop: Stop | None = None
    # If `stop` is a requeue, it leaves out the tasks that failed with one of `except_causes`, and
    # the tasks that were canceled after it was asked for. `spared` has their positions, by step.
    except_causes: tuple[Cause, ...] = ()
    spared: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    failing: bool = False  # `stop` came from the failure of a critical step
    told: tuple[Occasion, ...] = ()  # the notifications that were sent, and are still true
    counts: Mapping[State, int] = field(default_factory=dict)  # of its tasks
    parents: Mapping[JobId, Verdict] = field(default_factory=dict)  # the jobs that it waits for
    hooks: tuple[HookRun, ...] = ()
    setups: Mapping[str, int] = field(default_factory=dict)  # by node, an index into `hooks`
    lost_setups: int = 0  # how many runs of node_setup were lost with their nodes
    to_clean: tuple[str, ...] = ()  # the nodes on which node_cleanup has yet to run
    annotations: Mapping[str, str] | None = None
    partition: str | None = None  # these two are set if all of its steps have the same
    project: str | None = None
    size: JobSize = field(default_factory=JobSize)
    unreadable: str | None = None  # why this record, or the discarded job, could not be read
    discarded: bool = False  # it was canceled while it was set aside, and is never read again

    @property
    def verdict(self) -> Verdict:
        if not self.state.ended:
            return Verdict.PENDING
        return Verdict.PASSED if self.state is State.FINISHED else Verdict.FAILED


@dataclass(frozen=True, slots=True)
class AttemptTerms:
    """What the scheduler knew of an attempt when it ended, which its node does not report."""

    version: int = 0  # of its step's options; see `StepRecord.version`
    own_limit: float | None = None  # the time limit that it had in place of its step's
    stop: Stop | None = None  # the request that stopped it


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    """What a node has reported about an attempt: its start, or later its result."""

    attempt: Attempt
    node: str
    facts: Start | Result
    terms: AttemptTerms = AttemptTerms()


class Sighting(NamedTuple):
    """When a heartbeat from a node arrived, on the scheduler's two clocks."""

    steady: float
    wall: float
    node_time: float | None = None  # when it was sent, on the node's wall clock


class Freeze(NamedTuple):
    """A time for which an attempt was frozen, on the scheduler's steady clock."""

    begin: float
    end: float | None = None


@dataclass(frozen=True, slots=True)
class Assignment:
    """An attempt that was sent to a node, and is not known to be gone from it.

    The journal's table of these is called `placements`.
    """

    seq: int  # the node's sequence number for the launch
    attempt: Attempt
    cpus: int
    memory: int
    lost_after: float | None = None  # the step's option of that name
    generation: int = 0  # the job's, at the launch
    start: Start | None = None
    since: float = 0  # when the start was reported, on the scheduler's steady clock
    # The worker is told `order`, `recalled` and `limit` again if a heartbeat shows the need.
    order: StopOrder | None = None
    recalled: bool = False  # the worker is to give the attempt back if it has not started it
    limit: LimitAttempts | None = None
    abandoned: bool = False  # its job has been told not to wait for it
    lost: bool = False  # its job has given it up, but may take it back if the node returns
    frozen: bool = False  # its job has been told of a freeze, and not of a thaw
    # These four are for its charge. See `actors/node/charging.py`.
    launched: float | None = None  # on the scheduler's steady clock
    freezes: tuple[Freeze, ...] | None = None
    last_seen: Sighting | None = None  # set once the node's heartbeats say that it has ended
    charged: float | None = None  # the seconds that it has been charged for so far
    owner: str = ""
    gpus: int = 0
    resources: Mapping[str, int] | None = None
    priority: int = 0
    time_limit: float | None = None
    grace: float = 0  # how long it may take to stop, once past its time limit
    project: str = ""  # these three are empty if its step has none
    partition: str = ""
    reservation: str = ""
    preemptible: bool = False
    detach_timeout: float | None = None  # set if it is interactive
    preempted_for: tuple[JobId, str] | None = None  # the job and step that it is giving way to


class DrainKind(StrEnum):
    """Why a node was drained, which decides what ends the drain."""

    ADMIN = "admin"  # lasts until `hopq node resume`
    FAULT = "fault"  # likewise
    HEALTH = "health"  # ends when the health checks pass again
    REBOOT = "reboot"  # ends when the node is back and healthy


@dataclass(frozen=True, slots=True)
class DrainRecord:
    """Who took a node out of service, when and why."""

    kind: DrainKind
    by: str
    at: float
    note: str
    reboot_id: str | None = None  # the id of the request, if this drain is for a reboot
    reboot_from: str | None = None  # the node's boot id when the reboot command was given
    reboot_deadline: float = 0  # by when the node must be back, on the scheduler's steady clock


class Offering(NamedTuple):
    """What a node has been offering since a time, which is not yet in the daily totals."""

    cpus: int
    gpus: int
    is_down: bool
    since: float  # on the scheduler's steady clock


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """The state of a node, apart from the attempts on it."""

    name: str
    session: Session  # the worker process that has the node's name
    offer: Offer
    pid: int
    state: NodeState = NodeState.UP
    epoch: int = 1  # rises when the node goes down or its worker restarts
    seq: int = 0  # the sequence number of the latest launch
    lease: float = 0  # the longest lease that any of its keepers may hold
    checked: bool = False  # this worker has run its health checks
    clock_offset: float | None = None  # how far its wall clock is ahead of the scheduler's
    drain: DrainRecord | None = None
    removed: bool = False
    seen: Sighting | None = None  # a recent heartbeat; see `Node.note_heartbeat`
    offering: Offering | None = None  # a removed node has none
    # The jobs, with their owners, that have blamed the node since a task last succeeded on it.
    blamed_by: Mapping[JobId, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class UsageRecord:
    """How much of the cluster one user has had lately, for fair share."""

    user: str
    usage: float  # CPU-seconds, decayed up to `at`
    at: float  # on the scheduler's steady clock
    project: str = ""  # that the usage was for, if the settings declared it


class Spending(NamedTuple):
    """What a project has been charged in one calendar month, in UTC.

    The journal gives the totals. A node actor sends the scheduler actor each new charge.
    """

    project: str
    month: str  # such as 2031-01
    cpu_seconds: float
    gpu_seconds: float


@dataclass(frozen=True, slots=True)
class AdvanceReservation:
    """Nodes that are kept for some users and projects, or with neither for maintenance."""

    name: str
    begin: float  # these two are dates, and so follow the wall clock
    end: float
    by: str
    nodes: tuple[str, ...] | None = None  # None: every node
    users: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    note: str | None = None

    @property
    def is_maintenance(self) -> bool:
        return not (self.users or self.projects)

    def admits(self, user: str, project: str) -> bool:
        return user in self.users or project in self.projects


@dataclass(frozen=True, slots=True)
class ClusterRecord:
    """The scheduler actor's state."""

    id: str
    epoch: int = 1  # rises when the journal is restored from a backup
    last_job: int = 0
    first_owner: str | None = None
    shared: bool = False  # more than one user has submitted work
    # The placement pause: after a restore, nothing is placed for this many seconds, because
    # attempts that the backup does not know may still be running.
    lull: float = 0
    seq_floor: int = 0  # after a restore, a node that is new to the journal counts from here


@dataclass(frozen=True, slots=True)
class ClockRecord:
    """A recent reading of both clocks, from which the next scheduler's `ClusterClock` goes on."""

    steady: float
    wall: float
    uncounted: float = 0  # the seconds of long outages that do not count toward a purge
    leaps: tuple[tuple[float, float], ...] = ()  # the wall clock's recent leaps forward


@dataclass(frozen=True, slots=True)
class NoticedTask:
    """A task that a notification tells of. The rest is read from its attempt when that is sent."""

    attempt: Attempt
    state: State
    cause: Cause | None = None
    node: str | None = None  # for an attempt that was lost before it had a record


@dataclass(frozen=True, slots=True)
class Notice:
    """A notification that has yet to be sent to a job's owner."""

    job: JobId
    name: str
    owner: str
    occasion: Occasion
    state: State
    lines: tuple[str, ...]  # the subject first, and last the command that tells more
    at: float
    tasks: tuple[NoticedTask, ...] = ()


@dataclass(frozen=True, slots=True)
class EventRecord:
    """One line of history, about a job, some of its tasks, or a node."""

    kind: str
    subject: str
    at: float
    job: JobId | None = None
    step: str | None = None  # None for an event about the job as a whole
    first: int | None = None  # `first` and `last` are the lowest and highest index in `subject`
    last: int | None = None
    attempt: int | None = None
    node: str | None = None
    by: str | None = None
    cause: Cause | None = None
    message: str | None = None
