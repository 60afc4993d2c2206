"""What an actor returns: the things that it wants done, none of which it does itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from actors.model.bulk import Bulk
from actors.model.charges import AddCharge, AddOffered
from actors.model.messages import JobMessage, NodeMessage, SchedulerMessage
from actors.model.parked import Parked
from actors.model.records import (
    AdvanceReservation,
    Assignment,
    AttemptRecord,
    ClockRecord,
    ClusterRecord,
    EventRecord,
    JobRecord,
    NodeRecord,
    Notice,
    StepRecord,
    UsageRecord,
)
from actors.model.task import TaskStatus
from actors.model.work import JobWork, OpenRequest
from broker.protocol.addresses import Address
from broker.protocol.base import Message
from broker.protocol.conditions import Condition
from broker.protocol.ids import JobId
from broker.protocol.requests import Reply
from broker.protocol.specs import JobSpec

# Effects that stay among the actors. They take place at once, before the commit.


@dataclass(frozen=True, slots=True)
class TellScheduler:
    message: SchedulerMessage


@dataclass(frozen=True, slots=True)
class TellJob:
    job: JobId
    message: JobMessage


@dataclass(frozen=True, slots=True)
class TellNode:
    node: str
    message: NodeMessage


Tell = TellScheduler | TellJob | TellNode


@dataclass(frozen=True, slots=True)
class SetTimer:
    """Asks for `TimerFired` at this time. On each clock, only the earliest time is kept."""

    at: float
    on_wall: bool = False  # `at` is a date that a user gave, and not a time on the steady clock


# Writes to the journal. A record is a write too: it asks to be stored.


@dataclass(frozen=True, slots=True)
class SaveSpec:
    job: JobId
    spec: JobSpec  # without its environment and items
    bulk: Bulk | None = None  # those two, which are given only for a new job


@dataclass(frozen=True, slots=True)
class SaveStep:
    job: JobId
    step: str
    record: StepRecord


@dataclass(frozen=True, slots=True)
class SaveOldOptions:
    """Stores the values that some of a step's options had, up to and including `version`."""

    job: JobId
    step: str
    version: int
    options: Mapping[str, object]  # as in JSON


@dataclass(frozen=True, slots=True)
class SaveDependent:
    """Stores that `job` waits for `parent`. See `AddDependent`."""

    parent: JobId
    job: JobId
    by_index: bool
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True, slots=True)
class SaveRuns:
    """Stores changes to a step's tasks. A run is a stretch of neighbours with equal status."""

    job: JobId
    step: str
    runs: Mapping[int, TaskStatus | None]  # by first position; None deletes the run that was there


@dataclass(frozen=True, slots=True)
class SaveAssignments:
    node: str
    assignments: Mapping[int, Assignment | None]  # by sequence number; None deletes


@dataclass(frozen=True, slots=True)
class SaveWork:
    job: JobId
    work: JobWork | None  # None when the job has finished its work


@dataclass(frozen=True, slots=True)
class SaveRequest:
    number: int
    request: OpenRequest | None  # None when it has been answered


@dataclass(frozen=True, slots=True)
class SaveReservation:
    name: str
    reservation: AdvanceReservation | None  # None when it has ended or been removed


@dataclass(frozen=True, slots=True)
class SaveReply:
    """Stores the reply to a request, so that a repeat of the request gets the same one."""

    user: str
    reply: Reply
    at: float


@dataclass(frozen=True, slots=True)
class DropNotice:
    """Deletes a `Notice` that has been sent, or given up on."""

    number: int


@dataclass(frozen=True, slots=True)
class DropParked:
    """Deletes all the messages that are parked for a job, even those of this commit."""

    job: JobId


@dataclass(frozen=True, slots=True)
class DropAssignments:
    """Deletes all of a node's assignments, whether or not they can be read."""

    node: str


@dataclass(frozen=True, slots=True)
class SavePublished:
    """Stores that every event up to this number has reached the broker."""

    seq: int


Write = (
    ClusterRecord | JobRecord | NodeRecord | AttemptRecord | EventRecord | UsageRecord
    | SaveSpec | SaveStep | SaveDependent | SaveRuns | SaveAssignments | SaveReply
    | Notice | DropNotice | SavePublished | ClockRecord | SaveOldOptions | SaveWork | SaveRequest
    | Parked | DropParked | DropAssignments | SaveReservation | AddCharge | AddOffered
)  # fmt: skip


# Effects that wait for the commit, and do not take place if it fails.


@dataclass(frozen=True, slots=True)
class Publish:
    """Sends a message through the broker. The host adds the environment to a launch."""

    to: Address
    message: Message


@dataclass(frozen=True, slots=True)
class Respond:
    """Answers the client's request that is being handled."""

    reply: Reply


@dataclass(frozen=True, slots=True)
class RunReboot:
    """Runs the site's reboot command for a node, on the scheduler's host."""

    node: str
    id: str  # of the request to reboot


@dataclass(slots=True)
class TransitionCounts:
    """How many of a step's tasks have made the transitions that the metrics count."""

    started: int = 0
    first_started: int = 0  # how many of `started` were first attempts
    requeued: dict[str, int] = field(default_factory=dict)  # by cause
    stopped: dict[datetime, int] = field(default_factory=dict)  # by the time of the request


@dataclass(frozen=True, slots=True)
class CountStep:
    """Tells the metrics that a step's tasks, or what they wait for, may have changed."""

    job: JobId
    step: str
    transitions: TransitionCounts | None


# What is left for the host to do when the actors have passed all their messages on.
HostEffect = Write | Publish | Respond | RunReboot | CountStep
Effect = Tell | SetTimer | HostEffect
