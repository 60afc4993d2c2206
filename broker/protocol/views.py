"""What users are told about jobs, tasks and nodes. The field names are the JSON keys."""

from datetime import UTC, datetime
from typing import Any, Literal, Self, TypeVar

from pydantic import Field

from broker.protocol.attempts import SrunStepFacts, Stream
from broker.protocol.base import Model
from broker.protocol.conditions import Conditions
from broker.protocol.ids import JobId, TaskId
from broker.protocol.samples import TaskUsage, UsagePoint
from broker.protocol.specs import Command, StepSpec
from broker.protocol.states import Cause, HoldKind, NodeState, Reason, State, StopKind
from broker.protocol.text import OsText

_Step = TypeVar("_Step", bound=Model)


def when(wall: float) -> datetime:
    """Turns seconds since 1970 into a time in UTC."""
    return datetime.fromtimestamp(wall, UTC)


class Hold(Model):
    """A hold on a job or a task: who placed it, when, where and why."""

    kind: HoldKind
    cause: Cause | None = None
    by: str | None = None
    at: datetime
    node: str | None = None
    message: str | None = None


class Stop(Model):
    """A request that ends a job or a task: who made it, when, how and why."""

    kind: StopKind
    by: str
    at: datetime
    message: str | None = None
    force: bool = False
    grace: float | None = None
    let_run: bool = False
    whole_job: bool = False
    whole_step: bool = False  # the step reached its `max_failures`
    preempted_for: JobId | None = None  # if this is a preemption, the job that gets the room


class Exclusion(Model):
    """Nodes that cannot take a task for one reason. A node may count under several reasons."""

    kind: Literal["busy", "unavailable", "impossible"]
    why: str  # words to put after "3 nodes", such as "with fewer than 8 CPUs"
    count: int
    nodes: tuple[str, ...]  # the names of the first few


class Waiting(Model):
    """Why a job or a task is not running."""

    reason: Reason
    detail: str
    advice: str | None = None  # what would help, where the scheduler knows
    exclusions: tuple[Exclusion, ...] | None = None  # left out of listings
    # The site's rule that holds the task, as a setting's key such as `projects.vision.cpu_hours`,
    # or as `reservation.NAME`.
    rule: str | None = None
    start: datetime | None = None  # a forecast, if one was asked for and time limits allow one


class Straggler(Model):
    """A task that has run far longer than its siblings did."""

    id: TaskId
    node: str
    run_time: float
    typical: float  # the median run time of its finished siblings


class HookInfo(Model):
    """One run of `node_setup` or `node_cleanup`. `logs` and `history` take its id."""

    id: TaskId
    hook: str
    node: str
    state: str  # running, finished, failed or skipped
    message: str | None = None


class JobInfo(Model):
    """A job, with a count of its tasks in each state."""

    id: JobId
    name: str
    owner: str
    state: State
    counts: dict[State, int]
    waiting: Waiting | None = None
    hold: Hold | None = None
    stop: Stop | None = None
    key: str | None = None
    partition: str | None = None  # these two are null if its steps have none, or differ in it
    project: str | None = None
    annotations: dict[str, str] = Field(default_factory=dict)
    submitted: datetime
    begin: datetime | None = None  # no task starts before this time
    started: datetime | None = None
    ended: datetime | None = None


class JobDetails(JobInfo):
    """A job with what was asked for, as `show` prints it."""

    steps: tuple[StepSpec, ...]
    step_counts: dict[str, dict[State, int]] = Field(default_factory=dict)  # omits zeros
    after: tuple[JobId, ...] | None = None
    after_any: tuple[JobId, ...] | None = None
    after_failure: tuple[JobId, ...] | None = None
    after_each: tuple[JobId, ...] | None = None
    once: Conditions | None = None
    node_setup: Command | None = None
    node_cleanup: Command | None = None
    hooks: tuple[HookInfo, ...] = ()
    soft_limits: dict[str, int] | None = None  # the submitter's limits that its tasks get


class SrunStepInfo(Model):
    """One call of Slurm's `srun` within a task, which Slurm calls a step."""

    number: int
    name: str
    cpus: int
    ranks: int
    started: datetime
    ended: datetime | None = None
    exit_code: int | None = None  # these two are null if `srun` itself was killed
    signal: int | None = None  # 0 if no signal ended a rank
    cpu_time: float = 0  # of all its ranks
    memory: int | None = None  # of all its ranks, while it runs
    peak_memory: int = 0  # of its largest rank

    @classmethod
    def of(cls, facts: SrunStepFacts) -> Self:
        times = {"started": when(facts.started), "ended": facts.ended and when(facts.ended)}
        return cls.model_validate(vars(facts) | times)


class TaskInfo(Model):
    """A task, with the facts of its latest attempt, or of the attempt that was asked for."""

    id: TaskId
    state: State
    cause: Cause | None = None
    exit_code: int | None = None
    signal: int | None = None
    attempt: int | None = None
    node: str | None = None
    hold: Hold | None = None
    waiting: Waiting | None = None
    stop: Stop | None = None
    started: datetime | None = None
    ended: datetime | None = None
    run_time: float | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    usage: TaskUsage | None = None  # while it runs, and only if the figures are current
    srun_steps: tuple[SrunStepInfo, ...] | None = None  # once it has ended
    error: str | None = None
    stdout_tail: str | None = None
    stderr_tail: str | None = None
    # The files that its output went to, if the user named any. Listings leave them out.
    stdout_file: OsText | None = None
    stderr_file: OsText | None = None
    item: str | None = None
    failures: int = 0  # this and the next two counts start again when the task is requeued
    losses: int = 0
    launch_failures: int = 0
    straggler: Straggler | None = None
    # Its options that differ from its step's: its own time limit, and whatever has been updated
    # since it started or ended. A null says that the option was not set. A listing of several tasks
    # has only the options that a `StepOutline` has.
    options: dict[str, Any] | None = None

    def asked(self, step: _Step) -> _Step:
        """Returns `step`, a `StepSpec` or a `StepOutline`, with the options that this task has."""
        if not self.options:
            return step
        return step.model_validate(step.model_dump(mode="json") | self.options)


class RunningTask(Model):
    """A task that runs, with what it asked for and what it uses."""

    id: TaskId
    attempt: int
    name: str  # of its job
    owner: str
    node: str
    node_state: NodeState
    frozen: bool = False
    started: datetime
    cpus: int  # these three are what it asked for
    memory: int | None = None
    gpus: int = 0
    usage: TaskUsage | None = None  # null unless the figures are current


class UsageHistory(Model):
    """What a running attempt has used since it started, in at most a few hundred periods."""

    id: TaskId
    attempt: int
    points: tuple[UsagePoint, ...]
    srun_steps: tuple[SrunStepInfo, ...] = ()  # only its owner and administrators see these


class TaskRange(Model):
    """Consecutive tasks in one state. `start` is the first one's position in its step, from 0."""

    step: str
    start: int
    count: int
    state: State


class Stretch(Model):
    """The time that one attempt spent on its node."""

    task: TaskId
    attempt: int
    node: str
    started: datetime
    ended: datetime | None = None
    cause: Cause | None = None
    stop_kind: StopKind | None = None  # the request that ended it, as `canceled` or `preempted`


class Share(Model):
    """One user's claim on the cluster. Among equal priorities, the least usage goes first."""

    user: str
    weight: float
    usage: float  # CPU-seconds, with older use counting less
    running: int
    cpus: int
    gpus: int
    waiting: int  # tasks that could start


class ResourceInfo(Model):
    """A counted resource that the site defines, such as a licence."""

    name: str
    total: int
    allocated: int


class AttemptInfo(Model):
    """Where an attempt ran, and what the journal knows of its output."""

    task: TaskId
    attempt: int
    node: str
    node_state: NodeState
    ended: bool
    stdout: Stream
    stderr: Stream


class NodeInfo(Model):
    """A node: its state, what it offers, and how much of that tasks hold."""

    name: str
    state: NodeState
    drained: bool
    note: str | None = None
    drained_by: str | None = None
    drained_at: datetime | None = None
    rebooting: bool = False
    cpus: int
    cpus_allocated: int
    memory: int
    memory_allocated: int
    gpus: int = 0
    gpus_allocated: int = 0
    resources: tuple[ResourceInfo, ...] = ()
    running: int
    placed: int  # attempts that may be alive there, including hooks and those yet to start
    labels: dict[str, str]
    pid: int | None = None  # of its worker, on that node
    release: str | None = None  # of its worker, if the worker reports it
    clock_offset: float | None = None  # how many seconds its clock is ahead of the scheduler's


class Event(Model):
    """Something that happened. `subject` is a job, a task, a range of tasks or a node."""

    seq: int
    at: datetime
    kind: str
    subject: str
    attempt: int | None = None
    node: str | None = None
    by: str | None = None
    cause: Cause | None = None
    message: str | None = None


class Progress(Model):
    """How far a job, or a selection of its tasks, has come."""

    id: str
    state: State
    counts: dict[State, int]
    done: bool  # nothing more will happen unless someone intervenes
    job: JobInfo
    stragglers: tuple[Straggler, ...] = ()  # the worst few


class Outcome(Model):
    """What a request did to one id."""

    id: str
    changed: bool = False
    tasks: int = 0  # how many tasks the request affected
    stopping: bool = False  # the tasks' processes have not ended yet
    error: str | None = None  # why the request was refused for this id
    note: str | None = None
