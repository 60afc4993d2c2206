"""The messages that the worker actor takes."""

from dataclasses import dataclass

from broker.protocol.attempts import Result, Start
from broker.protocol.node_messages import (
    Answer,
    CancelJob,
    Launch,
    LaunchBundle,
    LimitAttempts,
    Reboot,
    Refusal,
    SignalAttempts,
    StopAttempts,
)
from broker.protocol.samples import Sample
from broker.protocol.upstream import ResultsPage


@dataclass(frozen=True, slots=True)
class Connected:
    """The worker has connected, or reconnected, to the broker."""


@dataclass(frozen=True, slots=True)
class Tick:
    """The time that `WorkerActor.next_tick` returned has come."""


@dataclass(frozen=True, slots=True)
class HeartbeatConfirmed:
    """The broker has put this heartbeat in the scheduler's queue."""

    heartbeat: int


@dataclass(frozen=True, slots=True)
class HealthChecked:
    """The node's health checks have run."""

    problem: str | None  # None: they all passed


@dataclass(frozen=True, slots=True)
class RebootCommandFailed:
    """The command for a `RunRebootCommand` has failed, or the node has no such command."""

    id: str
    error: str


@dataclass(frozen=True, slots=True)
class AttemptFrozen:
    """A keeper has frozen its attempt, because the lease ran out."""

    seq: int
    at: float | None = None  # None if the keeper is too old to say when


@dataclass(frozen=True, slots=True)
class ClientChanged:
    """An interactive attempt has lost its client, has yet to get one, or has got one."""

    seq: int
    is_detached: bool


@dataclass(frozen=True, slots=True)
class MemoryMeasured:
    """An attempt now uses this many bytes."""

    seq: int
    memory: int


@dataclass(frozen=True, slots=True)
class UsageSampled:
    """A keeper has sampled what its attempt uses, at the time `at`."""

    seq: int
    at: float
    sample: Sample


@dataclass(frozen=True, slots=True)
class AttemptDeclined:
    """A keeper has not started its attempt, and never will."""

    seq: int


@dataclass(frozen=True, slots=True)
class Shortage:
    """An attempt's command has not started, for want of something that may soon be back.

    `result` is the failed launch to report if waiting does not help. See `shortages`.
    """

    result: Result


FromScheduler = (
    Launch | LaunchBundle | CancelJob | StopAttempts | SignalAttempts | LimitAttempts | Answer
    | Refusal | Reboot | ResultsPage
)  # fmt: skip
FromKeeper = (
    Start
    | Result
    | AttemptFrozen
    | ClientChanged
    | MemoryMeasured
    | UsageSampled
    | AttemptDeclined
    | Shortage
)
FromHost = Connected | Tick | HeartbeatConfirmed | HealthChecked | RebootCommandFailed
WorkerMessage = FromScheduler | FromKeeper | FromHost
