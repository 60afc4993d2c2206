"""What the worker actor hears from its host, and what it asks of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from broker.protocol.attempts import Result, Start
from broker.protocol.ids import JobId, TaskId
from broker.protocol.node_messages import Heartbeat, Launch, LaunchItem, Report, StopOrder
from broker.protocol.upstream import FetchResults, Upstream


class Phase(Enum):
    WAITING = auto()
    RUNNING = auto()
    ENDED = auto()


@dataclass(slots=True)
class Held:
    """An attempt that the worker answers for, until the scheduler has stored its result."""

    seq: int
    task: TaskId
    attempt: int
    job: JobId
    generation: int
    cpus: int
    memory: int
    is_cleanup: bool = False
    always: bool = False
    resources: Mapping[str, int] = field(default_factory=dict)
    gpus: Sequence[str] = ()  # its devices, once it runs
    results: str | None = None  # the name of its step's HOPQ_RESULTS
    phase: Phase = Phase.WAITING
    start: Start | None = None
    result: Result | None = None
    stopping: bool = False
    forced: bool = False
    frozen: bool = False
    limit_revision: int = 0
    memory_used: int = 0


# Inputs, besides the scheduler's messages. Starts and results come as `Start` and `Result`.


@dataclass(frozen=True, slots=True)
class Connected:
    pass


@dataclass(frozen=True, slots=True)
class Tick:
    """Do what is due, and send what has gathered. `WorkerActor.next_tick` says when."""


@dataclass(frozen=True, slots=True)
class Confirmed:
    """The broker has put this heartbeat in the scheduler's queue."""

    heartbeat: int


@dataclass(frozen=True, slots=True)
class Frozen:
    seq: int


@dataclass(frozen=True, slots=True)
class Measured:
    seq: int
    memory: int


@dataclass(frozen=True, slots=True)
class Declined:
    """Its keeper did not start it, and never will."""

    seq: int


@dataclass(frozen=True, slots=True)
class Checked:
    problem: str | None


@dataclass(frozen=True, slots=True)
class RebootFailed:
    id: str
    error: str


# Effects.


@dataclass(frozen=True, slots=True)
class Run:
    launch: Launch
    item: LaunchItem
    lease: float
    gpus: Sequence[str] | None = None  # None: the node has none


@dataclass(frozen=True, slots=True)
class Renew:
    seq: int
    lease: float
    thaw: bool


@dataclass(frozen=True, slots=True)
class StopRun:
    seq: int
    order: StopOrder


@dataclass(frozen=True, slots=True)
class Discard:
    seq: int
    why: str


@dataclass(frozen=True, slots=True)
class Evict:
    """Kill it, for the node is out of memory."""

    seq: int
    why: str


@dataclass(frozen=True, slots=True)
class SignalRun:
    seq: int
    signal: str


@dataclass(frozen=True, slots=True)
class LimitRun:
    seq: int
    time_limit: float


@dataclass(frozen=True, slots=True)
class WriteResults:
    """Add these entries to a step's HOPQ_RESULTS."""

    name: str
    owner: str
    tasks: Sequence[Upstream]
    first: bool


@dataclass(frozen=True, slots=True)
class DropResults:
    name: str


@dataclass(frozen=True, slots=True)
class Forget:
    seqs: list[int]


@dataclass(frozen=True, slots=True)
class Join:
    """Note in the spool which cluster it belongs to."""

    cluster: str
    journal_epoch: int


@dataclass(frozen=True, slots=True)
class RunReboot:
    id: str


@dataclass(frozen=True, slots=True)
class Warn:
    message: str


@dataclass(frozen=True, slots=True)
class Quit:
    reason: str


KeeperOrder = Renew | StopRun | Discard | Evict | SignalRun | LimitRun
Effect = (
    Heartbeat | Report | FetchResults | Run | KeeperOrder | WriteResults | DropResults | Forget
    | Join | RunReboot | Warn | Quit
)  # fmt: skip
