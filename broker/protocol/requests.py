"""What clients ask the scheduler, and its replies.

A long listing comes in pages. If a reply's `next` is not null, send the request again with that
value as `after`. `ListNodes` and `GetShares` are paged only if the first request gives `after`.
Without it, they get the whole listing, or a refusal if that does not fit in one message.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from broker.protocol import limits
from broker.protocol.attempts import StreamName
from broker.protocol.base import Message, Model, Note, Number, TicketId, WallTime
from broker.protocol.events import Announcement
from broker.protocol.execs import ExecCall, ExecState
from broker.protocol.ids import JobId, JobIdField, NodeName, Selector, SelectorField
from broker.protocol.overview import Overview
from broker.protocol.policy import Overlap, PartitionInfo, ProjectInfo, ReservationInfo
from broker.protocol.problems import Problem
from broker.protocol.reloads import ReloadReport
from broker.protocol.specs import (
    Annotations,
    Command,
    Environment,
    JobSpec,
    Name,
    Period,
    PolicyName,
    StepOptions,
)
from broker.protocol.states import Cause, State
from broker.protocol.units import Duration, SignalName
from broker.protocol.usage import Efficiency, Grouping, Usage
from broker.protocol.views import (
    AttemptInfo,
    Event,
    JobDetails,
    JobInfo,
    NodeInfo,
    Outcome,
    Progress,
    ResourceInfo,
    RunningTask,
    Share,
    Stretch,
    TaskInfo,
    TaskRange,
    UsageHistory,
)

Token = Annotated[str, Field(pattern="^[A-Za-z0-9_-]{1,64}$")]
Patience = Annotated[Duration, Field(le=2)]  # how long a reply may wait for something new

REQUEUE_OPTIONS = ("cpus", "memory", "gpus", "resource", "time_limit")


class Request(Message):
    """A message from a client to the scheduler."""

    id: Token  # the idempotency key: a repeat gets the first reply, and changes nothing
    reply_to: Token | None = None  # the reply goes to client.<user>.<reply_to>


class Submit(Request):
    """Submits a job. The reply is `Submitted`."""

    sparse = True

    type: Literal["submit"] = "submit"
    job: JobSpec


class SubmitMany(Request):
    """Submits several jobs. Each is answered as if it had come alone, with this `reply_to`."""

    sparse = True

    type: Literal["submit_many"] = "submit_many"
    env: Environment | None = None  # the environment of each job that has none of its own
    submits: Annotated[tuple[Submit, ...], Field(min_length=1, max_length=limits.SUBMITS)]

    def each(self) -> Iterator[Submit]:
        """Yields the submits as they would have been sent one by one."""
        for submit in self.submits:
            job = submit.job
            if job.env is None:
                job = job.model_copy(update={"env": self.env})
            yield Submit(id=submit.id, reply_to=self.reply_to, job=job)


class TaskFilter(Model):
    """Narrows an id to those of its tasks that match every field that is given."""

    states: tuple[State, ...] = ()
    node: NodeName | None = None
    cause: Cause | None = None


class Action(Request):
    """A request that acts on jobs or tasks. Each id succeeds or is refused by itself."""

    ids: Annotated[
        tuple[SelectorField, ...], Field(min_length=1, max_length=limits.IDS_PER_REQUEST)
    ]
    only: TaskFilter | None = None
    # If given, whatever is in none of these states when its turn comes is left alone. For a whole
    # job the job's own state counts. For any other id, or with `only`, each task's state does.
    if_state: tuple[State, ...] = ()
    message: Note | None = None
    takes_working: bool = False  # the sender understands the reply `Working`

    @field_validator("ids", mode="before")
    @classmethod
    def _bound_the_pieces(cls, ids: Any) -> Any:
        """Counts as it parses, because a short id can stand for very many pieces."""
        if not isinstance(ids, list | tuple) or len(ids) > limits.IDS_PER_REQUEST:
            return ids
        parsed, pieces = [], 0
        for each in ids:
            selector = Selector.parse(each) if isinstance(each, str) else each
            parsed.append(selector)
            if isinstance(selector, Selector) and selector.indices:
                pieces += len(selector.indices.pieces)
            if pieces > limits.REQUEST_PIECES:
                raise ValueError(
                    f"the ids of one request may have at most {limits.REQUEST_PIECES:,} pieces"
                )
        return parsed


class Cancel(Action):
    """Stops running tasks, and keeps waiting ones from ever starting."""

    type: Literal["cancel"] = "cancel"
    force: bool = False
    grace: Duration | None = None
    let_run: bool = False  # start nothing more, but let running tasks end by themselves

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.force + self.let_run + (self.grace is not None) > 1:
            raise ValueError("force, grace and let_run exclude one another")
        return self


class Finish(Action):
    """Stops tasks, and counts them as finished."""

    type: Literal["finish"] = "finish"
    grace: Duration | None = None


class StepChanges(StepOptions):
    """New options for a step. An option that is null is not changed."""

    command: Command | None = None
    env: Environment | None = None  # added to the step's environment


class Requeue(Action):
    """Makes tasks run again, stopping any that are running."""

    type: Literal["requeue"] = "requeue"
    grace: Duration | None = None
    except_causes: tuple[Cause, ...] = ()
    hold: bool = False  # hold the tasks instead of queueing them
    changes: StepChanges | None = None  # may set only `REQUEUE_OPTIONS`

    @field_validator("changes")
    @classmethod
    def _check_changes(cls, changes: StepChanges | None) -> StepChanges | None:
        for name, value in changes or ():
            if value is not None and name not in REQUEUE_OPTIONS:
                raise ValueError(f"a requeue cannot change {name}; use an update")
        return changes


class HoldTasks(Action):
    """Keeps tasks from starting until they are released."""

    type: Literal["hold"] = "hold"
    admin: bool = False  # only an administrator can lift it; implied for another user's job
    for_owner: bool = False  # place a hold that the owner can lift, replacing any admin hold


class Release(Action):
    """Lifts holds."""

    type: Literal["release"] = "release"


class Signal(Action):
    """Sends a signal to running tasks."""

    type: Literal["signal"] = "signal"
    signal: SignalName


class Changes(StepChanges):
    """What an `Update` sets. Whatever is null is not changed."""

    throttle: Annotated[int, Field(ge=0, lt=10**9, strict=True)] | None = None  # 0 removes it
    # The rest belong to a job as a whole.
    begin: WallTime | None = None
    rename: Name | None = None
    annotation: Annotations | None = None  # added to the job's; an empty value removes its name


class Update(Action):
    """Changes the options of tasks that have been submitted."""

    type: Literal["update"] = "update"
    changes: Changes


class Drain(Request):
    """Keeps new work off a node."""

    type: Literal["drain"] = "drain"
    node: NodeName
    note: Note
    requeue: bool = False


class Resume(Request):
    """Lets a drained node take work again."""

    type: Literal["resume"] = "resume"
    node: NodeName


class RebootNode(Request):
    """Drains a node, and reboots it once it is idle."""

    type: Literal["reboot_node"] = "reboot_node"
    node: NodeName
    note: Note | None = None
    requeue: bool = False


class RemoveNode(Request):
    """Removes a node from the cluster."""

    type: Literal["remove_node"] = "remove_node"
    node: NodeName


class AddReservation(Request):
    """Makes an advance reservation. The reply is `Reserved`."""

    type: Literal["add_reservation"] = "add_reservation"
    name: PolicyName
    # Null means every node.
    nodes: (
        Annotated[tuple[NodeName, ...], Field(min_length=1, max_length=limits.NODES_NAMED)] | None
    )
    begin: WallTime
    duration: Period
    users: Annotated[tuple[PolicyName, ...], Field(max_length=limits.RESERVED_FOR)] = ()
    projects: Annotated[tuple[PolicyName, ...], Field(max_length=limits.RESERVED_FOR)] = ()
    note: Note | None = None


class RemoveReservation(Request):
    """Removes an advance reservation. The reply is `Done`."""

    type: Literal["remove_reservation"] = "remove_reservation"
    name: PolicyName


class Reload(Request):
    """Applies the scheduler's settings file. The reply is `Reloaded`, perhaps after `Working`."""

    type: Literal["reload"] = "reload"
    check: bool = False  # only say what would change


class Ping(Request):
    """Asks who the scheduler is, and who it takes the sender to be. The reply is `Pong`."""

    type: Literal["ping"] = "ping"


class ListJobs(Request):
    """Asks for the jobs that match every filter that is given. The reply is `JobPage`."""

    type: Literal["list_jobs"] = "list_jobs"
    ended: bool = False  # include jobs that have ended; `states` overrides this
    ended_since: WallTime | None = None  # leaves out jobs that ended before this time
    states: tuple[State, ...] = ()
    owner: Name | None = None
    name: Name | None = None
    node: NodeName | None = None
    key: Name | None = None
    partition: Name | None = None  # these two match the fields of `JobInfo`
    project: Name | None = None
    name_has: Name | None = None  # a part of the name; case is ignored
    after: Number = 0
    before: Number | None = None  # only ids below this
    last: Annotated[int, Field(ge=1, le=limits.PAGE_ROWS)] | None = None  # only the newest N jobs


class GetJob(Request):
    """Asks for one job with its steps. The reply is `JobReply`."""

    type: Literal["get_job"] = "get_job"
    job: JobIdField
    after: Number = 0  # how many steps to skip
    step: str | None = None  # only this step
    env_apart: bool = False  # give the reply an `added_env`, instead of adding that to each step


class CheckJob(Request):
    """Gets the warnings or the refusal that a `Submit` would get, but submits nothing."""

    sparse = True

    type: Literal["check_job"] = "check_job"
    job: JobSpec


class ListRanges(Request):
    """Asks for tasks' states, as ranges of consecutive tasks. The reply is `RangePage`."""

    type: Literal["list_ranges"] = "list_ranges"
    of: SelectorField
    after: tuple[Number, Number] = (0, 0)


class ListAttempts(Request):
    """Asks for the attempts of some tasks that have ended. The reply is `AttemptPage`."""

    type: Literal["list_attempts"] = "list_attempts"
    of: SelectorField
    after: tuple[Number, Number, Number] = (0, 0, 0)


class GetOverview(Request):
    """Asks for jobs with their tasks, skipping unknown ids. The reply is `OverviewPage`."""

    type: Literal["get_overview"] = "get_overview"
    of: Annotated[tuple[SelectorField, ...], Field(max_length=limits.IDS_PER_REQUEST)] = ()
    owner: Name | None = None
    name: Name | None = None
    states: tuple[State, ...] = ()  # only tasks in these states
    ended: bool = False  # include jobs that have ended
    since: WallTime | None = None  # leaves out jobs and tasks that ended before this time
    after: tuple[Number, Number, Number] = (0, 0, 0)
    # Of a scattered array, give only the tasks that have a node and the first that wait. This is
    # ignored for jobs in `of`, and unless `states` is given and has no state in which a task ends.
    brief: bool = False
    forecast: bool = False  # give the reasons of waiting tasks their `start`


class GetTimeline(Request):
    """Asks for the attempts that are running or ended after `since`, the latest first."""

    type: Literal["get_timeline"] = "get_timeline"
    since: WallTime
    limit: Annotated[int, Field(ge=1, le=5 * limits.PAGE_ROWS)] = limits.PAGE_ROWS
    # Only these nodes, which share `limit` fairly.
    nodes: Annotated[tuple[NodeName, ...], Field(max_length=100)] = ()


class GetShares(Request):
    """Asks for each user's share of the cluster. The reply is `Shares`."""

    type: Literal["get_shares"] = "get_shares"
    after: Number | None = None  # 0 asks for the first page


class ListPartitions(Request):
    """Asks for the partitions, in the order of the settings. The reply is `PartitionPage`."""

    type: Literal["list_partitions"] = "list_partitions"
    after: Number = 0


class ListProjects(Request):
    """Asks for the projects, in the order of the settings. The reply is `ProjectPage`."""

    type: Literal["list_projects"] = "list_projects"
    after: Number = 0


class ListReservations(Request):
    """Asks for the advance reservations, the earliest first. The reply is `ReservationPage`."""

    type: Literal["list_reservations"] = "list_reservations"
    after: Number = 0


class GetUsage(Request):
    """Asks for the charges of a period that the sender may see. The reply is `UsagePage`."""

    type: Literal["get_usage"] = "get_usage"
    since: WallTime | None = None  # null means the start of the period's last month
    until: WallTime | None = None  # null means now
    by: Annotated[tuple[Grouping, ...], Field(max_length=6)] = ("user",)
    user: Name | None = None  # these three are filters
    project: Name | Literal[""] | None = None  # empty means the work of no project
    partition: Name | Literal[""] | None = None
    after: Annotated[tuple[str, ...], Field(max_length=6)] | None = None


class GetEfficiency(Request):
    """Asks for the steps that wasted most, of those that the sender may see.

    The reply is `EfficiencyReply`.
    """

    type: Literal["get_efficiency"] = "get_efficiency"
    jobs: Annotated[tuple[JobIdField, ...], Field(max_length=limits.IDS_PER_REQUEST)] = ()
    # Unless `jobs` names some, the jobs that ended before this are left out. Null means a week ago.
    since: WallTime | None = None
    user: Name | None = None
    limit: Annotated[int, Field(ge=1, le=limits.PAGE_ROWS)] = 20


class ListTasks(Request):
    """Asks for the tasks that an id names. The reply is `TaskPage`."""

    type: Literal["list_tasks"] = "list_tasks"
    of: SelectorField
    only: TaskFilter | None = None
    # Describe this attempt of the one task that `of` names.
    attempt: Annotated[Number, Field(ge=1)] | None = None
    after: tuple[Number, Number] = (0, 0)


class ListRunning(Request):
    """Asks for the running tasks that match every filter. The reply is `RunningPage`."""

    type: Literal["list_running"] = "list_running"
    of: Annotated[tuple[SelectorField, ...], Field(max_length=limits.IDS_PER_REQUEST)] = ()
    owner: Name | None = None
    node: NodeName | None = None
    after: tuple[NodeName | Literal[""], Number] = ("", 0)


class GetUsageHistory(Request):
    """Asks for one running task's use over time. Its worker replies with `UsageHistoryReply`."""

    type: Literal["get_usage_history"] = "get_usage_history"
    of: SelectorField


class GetProgress(Request):
    """Asks how far a job or some of its tasks have come. The reply is `ProgressReply`."""

    type: Literal["get_progress"] = "get_progress"
    of: SelectorField
    wait: Patience = 0


class ListNodes(Request):
    """Asks for the nodes. The reply is `NodeList`."""

    type: Literal["list_nodes"] = "list_nodes"
    node: NodeName | None = None  # only this node, with its tasks
    tasks: bool = True  # false leaves that node's tasks out
    after: Number | NodeName | None = None  # 0 asks for the first page


class GetHistory(Request):
    """Asks for the events of a job, some tasks or a node. The reply is `EventPage`."""

    type: Literal["get_history"] = "get_history"
    of: SelectorField | None = None
    node: NodeName | None = None
    after: Number = 0
    before: Number | None = None  # only events with a lower `seq`
    last: Annotated[int, Field(ge=1, le=limits.PAGE_ROWS)] | None = None  # only the last N events

    @model_validator(mode="after")
    def _check_one_subject(self) -> Self:
        if (self.of is None) == (self.node is None):
            raise ValueError("give either `of` or `node`")
        return self


class GetEvents(Request):
    """Asks for the events of the whole cluster. The reply is `EventBatch`."""

    type: Literal["get_events"] = "get_events"
    after: Number | None = None  # only events with a higher `seq`
    last: Number = 0  # if `after` is null, begin with the latest N events
    wait: Patience = 0


class FindOutput(Request):
    """Asks where a task's output is stored. The reply is `OutputPlace`."""

    type: Literal["find_output"] = "find_output"
    of: SelectorField
    attempt: Number | None = None  # None means the latest attempt that has started


class ReadOutput(Request):
    """Asks for a chunk of an attempt's output. Its worker replies with `Output`."""

    type: Literal["read_output"] = "read_output"
    of: SelectorField
    attempt: Number
    offsets: dict[StreamName, Number]
    wait: Patience = 0


class Exec(Request):
    """Runs a command beside a running task. Its worker replies with `ExecReply`."""

    type: Literal["exec"] = "exec"
    of: SelectorField
    attempt: Number
    call: ExecCall
    wait: Patience = 0


class GetTicket(Request):
    """Asks for the right to open streams to an attempt. Its worker replies with `TicketReply`."""

    type: Literal["get_ticket"] = "get_ticket"
    of: SelectorField
    attempt: Number
    ticket: TicketId
    is_check: bool = False  # asks only whether a ticket that was granted still holds


class Reply(Message):
    """The answer to a request."""

    for_clients = True

    id: str  # the id of the request


class Refused(Reply):
    """The reply to any request that could not be carried out."""

    type: Literal["refused"] = "refused"
    code: str  # invalid, not_found, forbidden, refused, node_away, not_stored or internal
    reason: str


class Submitted(Reply):
    type: Literal["submitted"] = "submitted"
    job: JobId
    repeated: bool = False  # an earlier submit with the same key created this job
    warnings: tuple[str, ...] = ()


class Done(Reply):
    """The reply to an action on jobs, tasks or a node, with an outcome for each id."""

    type: Literal["done"] = "done"
    outcomes: tuple[Outcome, ...]


class Working(Reply):
    """Answers a repeat of an action that is still being carried out. `Done` follows."""

    type: Literal["working"] = "working"


class Reloaded(Reply):
    type: Literal["reloaded"] = "reloaded"
    report: ReloadReport


class Pong(Reply):
    type: Literal["pong"] = "pong"
    cluster: str
    pid: int
    user: str  # the sender, as the broker knows it
    admin: bool
    dead_letters: int  # how many messages the scheduler has set aside since it started
    metrics_url: str | None = None
    release: str | None = None
    time: float | None = None  # the scheduler's clock, in seconds since 1970
    problems: tuple[Problem, ...] = ()
    level: int = 0  # which features the scheduler understands; see `release`


class JobPage(Reply):
    type: Literal["jobs"] = "jobs"
    jobs: tuple[JobInfo, ...]
    next: int | None = None  # `after` for the next page


class JobReply(Reply):
    sparse = True

    type: Literal["job"] = "job"
    job: JobDetails
    # The variables that updates gave to the whole job. A step's own `env` overrides them.
    added_env: dict[str, str] | None = None
    next: int | None = None  # `after` for more of its steps


class Checked(Reply):
    type: Literal["checked"] = "checked"
    warnings: tuple[str, ...] = ()


class RangePage(Reply):
    type: Literal["ranges"] = "ranges"
    ranges: tuple[TaskRange, ...]
    next: tuple[int, int] | None = None


class AttemptPage(Reply):
    sparse = True

    type: Literal["attempts"] = "attempts"
    attempts: tuple[TaskInfo, ...]  # by step, then by index, then by number
    next: tuple[int, int, int] | None = None


class OverviewPage(Reply):
    sparse = True

    type: Literal["overview"] = "overview"
    jobs: tuple[Overview, ...]  # a large job continues on the next page
    next: tuple[int, int, int] | None = None


class Timeline(Reply):
    type: Literal["timeline"] = "timeline"
    attempts: tuple[Stretch, ...]
    complete: bool  # false if `limit` left some attempts out
    nodes: tuple[str, ...] = ()  # every node that had an attempt in the period, removed ones too
    cut_nodes: tuple[str, ...] = ()  # those of the query's `nodes` with older attempts left out


class Shares(Reply):
    type: Literal["shares"] = "shares"
    users: tuple[Share, ...]
    resources: tuple[ResourceInfo, ...]
    next: int | None = None


class PartitionPage(Reply):
    type: Literal["partitions"] = "partitions"
    partitions: tuple[PartitionInfo, ...]
    next: int | None = None


class ProjectPage(Reply):
    type: Literal["projects"] = "projects"
    projects: tuple[ProjectInfo, ...]
    next: int | None = None


class ReservationPage(Reply):
    type: Literal["reservations"] = "reservations"
    reservations: tuple[ReservationInfo, ...]
    next: int | None = None


class Reserved(Reply):
    """Answers `AddReservation`."""

    type: Literal["reserved"] = "reserved"
    reservation: ReservationInfo
    overlapping: tuple[Overlap, ...]  # the first few thousand, the longest first
    overlapping_count: int


class UsagePage(Reply):
    type: Literal["usage"] = "usage"
    usage: Usage
    next: tuple[str, ...] | None = None


class EfficiencyReply(Reply):
    type: Literal["efficiency"] = "efficiency"
    efficiency: Efficiency


class TaskPage(Reply):
    type: Literal["tasks"] = "tasks"
    tasks: tuple[TaskInfo, ...]
    next: tuple[int, int] | None = None


class RunningPage(Reply):
    type: Literal["running"] = "running"
    tasks: tuple[RunningTask, ...]
    next: tuple[str, int] | None = None


class UsageHistoryReply(Reply):
    type: Literal["usage_history"] = "usage_history"
    history: UsageHistory | None = None
    error: str | None = None  # why there is no history; a client takes no `Refused` from a node


class ProgressReply(Reply):
    type: Literal["progress"] = "progress"
    progress: Progress


class NodeList(Reply):
    type: Literal["nodes"] = "nodes"
    nodes: tuple[NodeInfo, ...]
    tasks: tuple[TaskInfo, ...] = ()
    next: int | str | None = None  # for more nodes, or for more of the one node's tasks


class EventPage(Reply):
    type: Literal["events"] = "events"
    events: tuple[Event, ...]
    next: int | None = None


class EventBatch(Reply):
    type: Literal["event_batch"] = "event_batch"
    events: tuple[Announcement, ...]
    after: int  # the `seq` that these events follow
    latest: int  # the `seq` of the journal's latest event


class OutputPlace(Reply):
    type: Literal["output_place"] = "output_place"
    attempt: AttemptInfo | None  # None if the task has not started
    more: bool  # a later attempt exists or may yet start


class Output(Reply):
    type: Literal["output"] = "output"
    data: dict[StreamName, bytes]
    running: bool  # if false, an empty chunk marks the end of the output
    error: str | None = None


class ExecReply(Reply):
    type: Literal["exec_state"] = "exec_state"
    state: ExecState


class TicketReply(Reply):
    type: Literal["ticket"] = "ticket"
    account: str = ""  # the `user_id` that each of the node's frames must have
    error: str | None = None  # why there is no such ticket
    unsupported: bool = False  # with `error`: the attempt runs, but cannot be reached by streams


JobAction = Cancel | Finish | Requeue | HoldTasks | Release | Signal | Update
NodeAction = Drain | Resume | RebootNode | RemoveNode
ReservationAction = AddReservation | RemoveReservation
Query = (
    Ping | ListJobs | GetJob | ListTasks | GetProgress | ListNodes | GetHistory | FindOutput
    | ReadOutput | CheckJob | ListRanges | GetTimeline | GetShares | Exec | GetEvents | ListAttempts
    | GetOverview | ListPartitions | ListProjects | ListReservations | GetUsage | GetEfficiency
    | GetTicket | ListRunning | GetUsageHistory
)  # fmt: skip
AnyRequest = Submit | SubmitMany | JobAction | NodeAction | ReservationAction | Reload | Query
AnyReply = (
    Refused | Submitted | Done | Pong | JobPage | JobReply | TaskPage | ProgressReply | NodeList
    | EventPage | OutputPlace | Output | Checked | RangePage | Timeline | Shares | ExecReply
    | AttemptPage
    | EventBatch | OverviewPage | Working | PartitionPage | ProjectPage | ReservationPage
    | Reserved | UsagePage | EfficiencyReply | Reloaded | TicketReply
    | RunningPage | UsageHistoryReply
)  # fmt: skip


class Refuse(Exception):
    """The handler of a request raises this to have the request answered with `Refused`."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code

    def reply(self, request_id: str) -> Refused:
        return Refused(id=request_id, code=self.code, reason=str(self))
