"""The messages between the scheduler's node actors and the workers.

Every attempt that is launched on a node gets that node's next sequence number, `seq`, which is
never used again. A worker refuses any launch numbered at or below the highest that it has seen, so
an attempt that it has passed over will never start there.

Two more counters make late messages harmless. A node's `epoch` rises when it goes down or its
worker restarts, and a job's `generation` rises when it is requeued. Fields named `seqs`, and
the lists in `Heartbeat` and `Answer`, identify attempts by their `seq`.
"""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field

from broker.protocol.attempts import Result, Start, Stream, StreamName
from broker.protocol.base import Message, Model, Number, TicketId
from broker.protocol.execs import ExecCall
from broker.protocol.ids import JobIdField, TaskIdField
from broker.protocol.specs import Cpus, Gpus, Labels, Resources, StepSpec
from broker.protocol.states import StopKind
from broker.protocol.units import Duration, SignalName
from broker.protocol.upstream import Results, ResultsPage, Upstream


class Session(Model):
    """Which worker process is speaking, on which machine."""

    spool: str  # the id of its spool; the same node name with another spool is another machine
    boot: str  # the machine's boot id; the same spool with another boot id means a reboot
    number: Number  # rises each time a worker starts on this spool
    run: str = ""  # random, because a spool that is restored from a snapshot repeats its numbers

    def follows(self, known: "Session") -> bool:
        """Returns whether this is `known` itself, or a later worker on the same spool.

        Any other session counts as another machine.
        """
        return self == known or (self.spool == known.spool and self.number > known.number)


class Offer(Model):
    """What a node offers to tasks, and facts about its worker."""

    cpus: Cpus
    memory: Number
    labels: Labels = Field(default_factory=dict)
    gpus: Gpus = 0
    resources: Resources = Field(default_factory=dict)
    level: Number = 0  # which features its worker understands; see `release`
    metrics_address: str | None = Field(default=None, max_length=300)  # host:port, for Prometheus
    release: str | None = Field(default=None, max_length=64)  # of its worker


class Health(Model):
    """The result of a node's latest health checks."""

    problem: str | None = None  # None if every check passed


class Heartbeat(Message):
    """A worker's sign of life. It lists all of its attempts, so the scheduler can reconcile."""

    type: Literal["heartbeat"] = "heartbeat"
    cluster: str | None = None  # None until this spool has joined a cluster
    session: Session
    number: Number  # rises with each heartbeat, so that an `Answer` can name one
    pid: int
    offer: Offer
    health: Health | None = None  # None until the first checks have run
    reboot_error: tuple[str, str] | None = None  # a Reboot's id, and why its command failed
    epoch: Number = 0
    seq: Number = 0  # the highest that this worker has seen
    lease: float = 0  # the length of lease that the worker is using, in seconds
    interval: float = 0  # the time between its heartbeats, in seconds
    time: float | None = None  # the node's wall clock, which only dates what has happened
    unkillable: str | None = None  # set if an attempt in `ended` has left a process behind
    wants_answer: bool = False
    waiting: tuple[Number, ...] = ()  # received, but not started
    running: tuple[Number, ...] = ()  # includes `stopping`, `forced` and `frozen`
    stopping: tuple[Number, ...] = ()
    forced: tuple[Number, ...] = ()  # stopping without a grace period
    frozen: tuple[Number, ...] = ()
    frozen_for: tuple[float, ...] = ()  # seconds, for each of `frozen`; 0.1.0 does not send this
    detached: tuple[Number, ...] = ()  # interactive, and without a client
    ended: tuple[Number, ...] = ()  # their results are kept until an `Answer` says to forget them
    samples: str = ""  # what the running attempts use, as `samples.py` describes


class Report(Message):
    """The attempts that have started, ended or been handed back on a worker."""

    sparse = True

    type: Literal["report"] = "report"
    cluster: str
    started: tuple[Start, ...] = ()
    ended: tuple[Result, ...] = ()
    returned: tuple[Number, ...] = ()  # not started, and they never will be under these numbers


class Probe(Message):
    """Sent by the scheduler to itself, to prove that heartbeats would have got through."""

    type: Literal["probe"] = "probe"
    run: str  # identifies this run of the scheduler, since `sent` means nothing to another run
    sent: float  # on the scheduler's monotonic clock


class LaunchItem(Model):
    """One attempt in a `Launch`."""

    seq: Number
    task: TaskIdField
    index: Number
    attempt: Number
    time_limit: Duration | None = None  # overrides the step's
    item: str | None = None  # its HOPQ_ITEM, with bytes that are not UTF-8 escaped as in `text`
    upstream: tuple[Upstream, ...] | None = None  # its own part of HOPQ_RESULTS, after `results`


class Launch(Message):
    """Tells a worker to run attempts of one step. The command and environment are sent once."""

    sparse = True

    type: Literal["launch"] = "launch"
    epoch: Number
    job: JobIdField
    generation: Number
    revision: Number  # rises when `update` changes the step
    owner: str
    step: StepSpec  # without its `array`, its items and its dependencies
    tasks: Number = 1  # how many tasks the whole step has
    env: dict[str, str] | None = None
    umask: int = 0o022
    soft_limits: dict[str, int] | None = None  # by name, as in `soft_limits.py`
    results: Results | None = None  # None if its tasks get no HOPQ_RESULTS
    kill_timeout: Duration
    abandon_after: Duration
    attempts: tuple[LaunchItem, ...]


class LaunchBundle(Message):
    """Several launches with the same `env`, which is sent once. They are handled in order."""

    sparse = True

    type: Literal["launch_bundle"] = "launch_bundle"
    env: dict[str, str] | None = None
    launches: tuple[Launch, ...]

    @classmethod
    def of(cls, launches: Sequence[Launch]) -> Self:
        bare = tuple(each.model_copy(update={"env": None}) for each in launches)
        return cls(env=launches[0].env, launches=bare)

    def unpacked(self) -> list[Launch]:
        return [each.model_copy(update={"env": self.env}) for each in self.launches]


class StopOrder(Model):
    """Why and how a worker is to stop attempts."""

    kind: StopKind
    force: bool = False  # kill at once
    grace: Duration | None = None  # overrides the step's
    preempted: bool = False  # the step's warning signal and its warning period come first
    # Another task waits for the room. So the warning period, `on_stop` and the grace period may
    # each take this long at most, whichever order began the stop and whatever orders follow.
    stage_limit: Duration | None = None


class CancelJob(Message):
    """A broadcast that stops a job on every node. It also covers launches that arrive later."""

    type: Literal["cancel_job"] = "cancel_job"
    cluster: str
    job: JobIdField
    generation: Number
    order: StopOrder | None  # None means start nothing more, and let running attempts end


class StopAttempts(Message):
    """Stops some attempts on one node."""

    type: Literal["stop_attempts"] = "stop_attempts"
    epoch: Number
    seqs: tuple[Number, ...]
    order: StopOrder | None  # None means hand back those that have not started, and leave the rest


class SignalAttempts(Message):
    """Sends a signal to some attempts on one node."""

    type: Literal["signal_attempts"] = "signal_attempts"
    epoch: Number
    id: str  # lets the worker recognize a repeat, which must not signal twice
    seqs: tuple[Number, ...]
    signal: SignalName


class LimitAttempts(Message):
    """Changes the time limit of some attempts on one node."""

    type: Literal["limit_attempts"] = "limit_attempts"
    epoch: Number
    seqs: tuple[Number, ...]
    time_limit: Duration
    revision: Number  # lets the worker ignore a late message, which would undo a newer limit


class Answer(Message):
    """Answers one heartbeat: grants a lease, and says what to do with the attempts it listed."""

    type: Literal["answer"] = "answer"
    cluster: str
    journal_epoch: Number  # rises when the journal is restored from a backup
    session: Session
    heartbeat: Number  # that heartbeat's number; the lease runs from when it was sent
    lease: Duration
    interval: Duration
    epoch: Number
    seq: Number
    keep: tuple[Number, ...] = ()  # these may run, and are thawed if frozen
    discard: tuple[Number, ...] = ()  # kill these, without thawing them
    resend: tuple[Number, ...] = ()  # report these again; their start or result has not arrived
    forget: tuple[Number, ...] = ()  # drop these; their results are in the journal
    stops: tuple[StopAttempts, ...] = ()
    limits: tuple[LimitAttempts, ...] = ()


class Refusal(Message):
    """Tells a worker that it may not serve as the node that it named."""

    type: Literal["refusal"] = "refusal"
    session: Session
    reason: str
    # `wait`: keep trying until the other worker with this name is down. `exit`: exit at once.
    # `leave`: kill all tasks, and then exit.
    then: Literal["wait", "exit", "leave"]


class Reboot(Message):
    """Tells a worker to reboot its machine."""

    type: Literal["reboot"] = "reboot"
    id: str
    boot: str  # the boot to end, so that a late message cannot reboot the node again


class OutputPart(Model):
    """A stream of output, and the offset from which to read it."""

    stream: Stream
    offset: Number


class SendOutput(Message):
    """Asks a worker to send a chunk of output straight to a client."""

    type: Literal["send_output"] = "send_output"
    client: str  # the address for the reply
    request: str  # the id of the client's request
    job: JobIdField
    task: TaskIdField
    attempt: Number
    owner: str | None = None  # the job's owner, as whom the files are read
    parts: dict[StreamName, OutputPart]
    wait: Duration = 0


class SendUsageHistory(Message):
    """Asks a worker to send a running attempt's use over time straight to a client."""

    type: Literal["send_usage_history"] = "send_usage_history"
    client: str
    request: str
    task: TaskIdField
    attempt: Number
    with_steps: bool  # the client may see the steps of `srun`, which name the task's commands


class RunExec(Message):
    """Forwards a client's `exec`. The worker answers the client directly."""

    type: Literal["run_exec"] = "run_exec"
    client: str
    request: str
    task: TaskIdField
    attempt: Number
    call: ExecCall
    wait: Duration = 0


class GrantTicket(Message):
    """Allows a client to open streams to an attempt. The worker answers the client directly."""

    type: Literal["grant_ticket"] = "grant_ticket"
    client: str
    request: str
    ticket: TicketId
    user: str
    account: str  # the `user_id` that each of the client's frames must have
    address: str  # where the frames for the client go
    task: TaskIdField
    attempt: Number
    is_check: bool = False  # as in `GetTicket`


ToWorker = (
    Launch | CancelJob | StopAttempts | SignalAttempts | LimitAttempts | Answer | Refusal
    | Reboot | SendOutput | RunExec | ResultsPage | LaunchBundle | GrantTicket
    | SendUsageHistory
)  # fmt: skip
