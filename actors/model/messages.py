"""The messages that the scheduler, job and node actors take.

The three unions at the end of this file say which actor takes which. Except for a node's
`Heartbeat` and `Report`, these messages never leave the process: they are handed over in memory,
and all that one input sets off is stored in one commit.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from actors.model.bulk import Bulk
from actors.model.demand import Capacity, Demand, Found, Ran, Recall, StepKey
from actors.model.records import (
    AdvanceReservation,
    Attempt,
    Caller,
    ClusterRecord,
    Spending,
    Verdict,
)
from actors.model.sizes import JobSize
from actors.model.work import OpenRequest, Stretches
from broker.protocol.attempts import Result, Start
from broker.protocol.conditions import Condition
from broker.protocol.ids import JobId
from broker.protocol.node_messages import Heartbeat, Report, StopOrder
from broker.protocol.requests import JobAction, NodeAction, Refuse, ReservationAction, Submit
from broker.protocol.specs import JobSpec, StepSpec
from broker.protocol.views import Outcome

SYSTEM = "hopq"  # stands in for the user in what hopq does by itself


class Now(NamedTuple):
    """The time, which an actor is given with every message."""

    steady: (
        float  # for durations; it never goes back, even across restarts (see `runtime/clock.py`)
    )
    wall: float  # for display, and for the dates that users give; it may leap either way


# To more than one kind of actor.


@dataclass(frozen=True, slots=True)
class Announce:
    """Asks a job for its demands or a node for its capacity. The scheduler actor stores neither."""


@dataclass(frozen=True, slots=True)
class TimerFired:
    """The time that the actor gave in a `SetTimer` has come."""


@dataclass(frozen=True, slots=True)
class Flush:
    """The batch is about to be committed, so the actor returns the writes for what has changed."""


@dataclass(frozen=True, slots=True)
class Blame:
    """A job's tasks fail on this node and succeed on others.

    The job tells the scheduler actor, which fills in `shared` and passes it on to the node.
    """

    node: str
    job: JobId
    owner: str
    shared: bool = True  # the cluster has other users


# To the scheduler actor.


class Admission(NamedTuple):
    """A submitted job with the site's defaults filled in, as it is to be stored."""

    spec: JobSpec  # without what `bulk` has
    bulk: Bulk
    size: JobSize
    unless_admin: Refuse | None = None  # the refusal for an owner who is no administrator


@dataclass(frozen=True, slots=True)
class JobRequest:
    """A client asks to submit a job, or to act on some jobs or tasks."""

    request: Submit | JobAction
    caller: Caller
    admission: Admission | None = None  # the runtime adds it to a submit that passes its checks


@dataclass(frozen=True, slots=True)
class ReservationRequest:
    """A client asks to add or remove an advance reservation."""

    request: ReservationAction
    caller: Caller
    users: Collection[str] | None  # the cluster's, if they are known


@dataclass(frozen=True, slots=True)
class ActionApplied:
    """A job's answer to `ApplyAction`, which may come some batches later."""

    number: int
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class WithdrawJob:
    """Asks the scheduler actor to forget a job's demands."""

    job: JobId


@dataclass(frozen=True, slots=True)
class WithdrawNode:
    """Asks the scheduler actor to forget a node's capacity."""

    node: str


@dataclass(frozen=True, slots=True)
class Place:
    """Asks for one placement pass, which matches demands to capacity."""


@dataclass(frozen=True, slots=True)
class EndPlacementPause:
    """Every attempt that a restored journal does not know has now had time to freeze."""


@dataclass(frozen=True, slots=True)
class ContinueRequest:
    """Asks the scheduler actor to hand the next id of an open request to its job."""

    number: int


@dataclass(frozen=True, slots=True)
class SaveUsage:
    """Asks the scheduler actor for the usage that it has yet to store, before it is replaced."""


@dataclass(frozen=True, slots=True)
class RollBack:
    """The batch has failed, and this is what the journal still holds."""

    record: ClusterRecord
    requests: list[OpenRequest]
    reservations: list[AdvanceReservation]
    spending: list[Spending]


# To a job actor.


@dataclass(frozen=True, slots=True)
class Create:
    """A job's first message."""

    job: Admission
    caller: Caller
    key: str


@dataclass(frozen=True, slots=True)
class ApplyAction:
    """The part of a client's request that concerns one of the ids that it names."""

    number: int  # of the open request
    request: JobAction  # with that id alone
    caller: Caller


@dataclass(frozen=True, slots=True)
class Continue:
    """Asks the job to go on with its unfinished work. See `work.py`."""


@dataclass(frozen=True, slots=True)
class AddDependent:
    """`job` waits for the receiver, and needs a `ParentUpdate` now and after every change."""

    job: JobId
    by_index: bool  # each of its tasks waits for the task with the same index
    conditions: tuple[Condition, ...] = ()  # if given, it waits for these and not for the job's end


@dataclass(frozen=True, slots=True)
class ParentUpdate:
    """Tells a job how a job that it waits for has turned out so far."""

    parent: JobId
    verdict: Verdict
    finished: Stretches  # the indices of the tasks that have finished since the last update


@dataclass(frozen=True, slots=True)
class RefreshDemands:
    """A placement pass is about to run, so the job announces the demands that it had put off."""


@dataclass(frozen=True, slots=True)
class Restored:
    """The journal is a backup, so what it says about the job may be out of date."""

    note: str


@dataclass(frozen=True, slots=True)
class Grant:
    """The scheduler actor gives a step room for `count` tasks on a node."""

    step: str
    node: str
    count: int


@dataclass(frozen=True, slots=True)
class GrantWithheld:
    """Stands in for a `Grant` to a job that has yet to hear of a request, or from a parent."""

    step: str


@dataclass(frozen=True, slots=True)
class NowhereLeft:
    """The step has excluded every node that could run it."""

    step: str


class Loss(NamedTuple):
    """An attempt whose node will not be reporting a result for it."""

    attempt: Attempt
    start: Start | None  # None if no start was reported, though the attempt may have started
    why: str


@dataclass(frozen=True, slots=True)
class AttemptUpdates:
    """What has become of a job's attempts on one node. The node actor says each thing once.

    `at` is set if an outage has delayed the news. It says when these things happened, on the
    scheduler's wall clock and to within a second.
    """

    node: str
    at: float | None = None
    started: list[tuple[Attempt, Start]] = field(default_factory=list)
    frozen: list[Attempt] = field(default_factory=list)
    thawed: list[Attempt] = field(default_factory=list)
    ended: list[tuple[Attempt, Result]] = field(default_factory=list)
    returned: list[Attempt] = field(default_factory=list)  # they never started, and never will
    lost: list[Loss] = field(default_factory=list)  # they are gone, or frozen
    abandoned: list[Loss] = field(default_factory=list)  # forced to stop, on an unreachable node


@dataclass(frozen=True, slots=True)
class Reclaim:
    """A node is back with attempts that were given up as lost. The job says which may go on."""

    node: str
    attempts: list[tuple[Attempt, int]]  # each with the generation that it was launched in


@dataclass(frozen=True, slots=True)
class Evict:
    """Asks a job to requeue these attempts, because their node is being drained."""

    attempts: list[Attempt]
    by: str
    message: str


@dataclass(frozen=True, slots=True)
class Preempted:
    """The node actor has ordered these attempts to stop, so that another job gets their room."""

    attempts: list[Attempt]
    for_job: JobId
    for_owner: str


@dataclass(frozen=True, slots=True)
class DetachTimedOut:
    """This interactive attempt has had no client for `seconds`, so its job is to cancel it."""

    attempt: Attempt
    seconds: float


# To a node actor.


@dataclass(frozen=True, slots=True)
class NodeRequest:
    """A client asks to drain, resume, reboot or remove the node."""

    request: NodeAction
    caller: Caller


@dataclass(frozen=True, slots=True)
class Assign:
    """Asks a node to launch new attempts of one step."""

    step: StepSpec
    attempts: list[tuple[Attempt, float | None]]  # each with its task's own time limit
    owner: str
    umask: int
    generation: int
    revision: int
    results: int | None = None  # the version of the step's HOPQ_RESULTS, if it gets that file
    soft_limits: dict[str, int] | None = None


@dataclass(frozen=True, slots=True)
class CapacityDue:
    """A node actor sends this to itself, to announce its capacity after the pending `Assign`s."""


@dataclass(frozen=True, slots=True)
class Halt:
    """Asks a node to stop attempts. With no `order`, it only recalls the unstarted ones."""

    attempts: list[Attempt]
    order: StopOrder | None
    broadcast: bool = False  # the job tells all workers at once, so the node need not send anything


@dataclass(frozen=True, slots=True)
class Preempt:
    """Asks a node to have these attempts stopped and requeued, so that a step gets their room."""

    seqs: tuple[int, ...]
    for_step: StepKey
    for_owner: str


@dataclass(frozen=True, slots=True)
class SendSignal:
    """Asks a node to send a signal to running attempts."""

    attempts: list[Attempt]
    signal: str
    id: str  # of the request, so that the worker can ignore a repeat


@dataclass(frozen=True, slots=True)
class SetTimeLimit:
    """Asks a node to change the time limit of attempts that it already has."""

    attempts: list[Attempt]
    time_limit: float
    revision: int


@dataclass(frozen=True, slots=True)
class Reclaimed:
    """A job's answer to `Reclaim`: these attempts may go on."""

    attempts: list[Attempt]


@dataclass(frozen=True, slots=True)
class Silence:
    """The node has sent no heartbeat for this long, while the broker would have carried one."""

    seconds: float
    widespread: bool  # most nodes fell silent together


@dataclass(frozen=True, slots=True)
class RebootFailed:
    """The site's reboot command, which ran on the scheduler's host, has failed."""

    id: str  # of the request to reboot
    error: str


SchedulerMessage = (
    JobRequest | ActionApplied | Demand | Capacity | WithdrawJob | WithdrawNode | Ran | Found
    | Blame | Place | EndPlacementPause | ContinueRequest | RollBack | TimerFired
    | Spending | SaveUsage | ReservationRequest | Flush
)  # fmt: skip

# The messages that can change a job which exists.
JobChange = (
    ApplyAction | Continue | Grant | GrantWithheld | AttemptUpdates | NowhereLeft | Reclaim | Evict
    | Preempted | DetachTimedOut | AddDependent | ParentUpdate | Restored | TimerFired
)  # fmt: skip
JobMessage = Create | JobChange | Announce | RefreshDemands | Flush

NodeMessage = (
    Heartbeat | Report | Silence | NodeRequest | Assign | CapacityDue | Halt | Recall | Preempt
    | SendSignal | SetTimeLimit | Reclaimed | Blame | RebootFailed | Announce | Flush
)  # fmt: skip
