"""Every line that a keeper sends, receives or records.

A line is a JSON object on one line of text, and its `op` says which kind it is. There are several
channels, most with a union at the end of their section:

    the worker's connection     `Order` to the keeper, `Reply` from it
    the keeper's record         `RecordLine`
    a task's connection         `AdoptLine` or `SrunLine` to the keeper, `AdoptedLine` from it
    a request for history       `GetUsageHistoryLine` to the keeper, `UsageHistoryLine` from it
    an exec session             `ExecRequest` to the keeper, `ExecOutput` from it
    a ticket's connection       `TicketLine` to the keeper, and then frames in both directions
    `read_as.py`                `ReadRequest` on its stdin
    `remove_folders.py`         `FolderNote`, from a file that the keeper left in the spool

These formats survive upgrades. A keeper may be a release older than its worker, because it outlives
the worker that started it. It may also be a release newer, because a running worker starts keepers
from whatever files are installed. So:

- Never rename a key or a value, or change its meaning.
- Make a new key `NotRequired`, and let its absence mean what happened before.
- Ignore unknown keys and unknown kinds of line.
- If the worker must know that a keeper understands something new, add a word to `HelloLine.can`.

`seq` is always the node's sequence number for an attempt. A `lease` is a time on `system.clock`.
Durations are in seconds, and sizes in bytes.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, Never, NotRequired, TypedDict

CommandLine = str | list[str]  # a string is for the shell
ProcessId = Sequence[int]  # the pid and the start time, which together are never reused
StreamName = Literal["stdout", "stderr"]
ScriptRole = Literal["prolog", "epilog", "on_stop", "on_end"]


def ignore_unknown(line: Never) -> None:
    """Ends a `match` on `op`. mypy checks that it covers every known kind of line.

    Unlike `assert_never` this does not raise, since another release may send other kinds.
    """


# The plan: what all the attempts of a step have in common.


class WantedAccount(TypedDict):
    """The system account that a keeper which is root should run a task as."""

    name: str
    allow_root: bool
    or_own: bool  # with `allow_root`: if there is no such account, use the keeper's own


class TimedScript(TypedDict):
    command: CommandLine
    timeout: float


class WarningSignal(TypedDict):
    signal: str
    before: float  # how long before the time limit it is sent
    target: NotRequired[Literal["all", "command"]]  # absent: all the task's processes


class OutputCaps(TypedDict):
    """Limits on the output that is kept in the spool."""

    stream: int  # for one stream of one attempt
    job: int  # for all the output of a job
    floor: int  # the free space that output must leave on the disk


class RecoveryFacts(TypedDict):
    """What a restarted worker needs to take an attempt back. The keeper only records it."""

    job: int
    generation: int
    cpus: int
    memory: int
    is_cleanup: bool
    always: bool
    resources: Mapping[str, int]
    results: str | None


class PlanLine(TypedDict):
    """Applies to every `run` that follows it, until the next plan."""

    op: Literal["plan"]
    job: int
    command: CommandLine
    cwd: str | None  # None, or a relative path, starts from the account's home
    owner: str
    account: WantedAccount | None  # None: the keeper's own
    public: NotRequired[str]  # with `account`: the folder in which to make the task's socket
    personalize: bool  # whether to add the account's HOME, USER and so on to `env`
    env: NotRequired[dict[str, str]]  # absent: the same as in the previous plan
    # The variables of `env` that name a folder on the submit host. If the account cannot write to
    # that folder here, TMPDIR, TMP and TEMP name the node's own instead, and any other is unset.
    folder_variables: NotRequired[list[str]]
    login: NotRequired[bool]  # whether to add the variables of a login, where `env` lacks them
    scratch: NotRequired[bool]  # whether each attempt gets a scratch folder
    # An interactive step has one of these two. See `attachments`.
    stdin: NotRequired[Literal[True]]
    terminal: NotRequired[Sequence[int] | None]  # its first rows and columns, if they are known
    # Soft resource limits, by names such as "stack" for RLIMIT_STACK. -1 means unlimited.
    limits: NotRequired[Mapping[str, int]]
    umask: int
    grace: float
    stop_signal: str
    warn_signal: WarningSignal | None
    kill_timeout: float
    launch_timeout: NotRequired[float]  # absent: only the worker ends a launch that hangs
    abandon_after: float
    freeze: bool  # whether the attempt is frozen when its lease runs out
    outputs: str  # the spool's folder for output
    caps: OutputCaps
    discard: NotRequired[list[StreamName]]  # the streams that go to the null device
    memory: NotRequired[int]  # the limit
    over_memory: NotRequired[str]  # with `memory`: the error for an attempt that exceeds it
    prolog: NotRequired[TimedScript]
    epilog: NotRequired[TimedScript]
    on_stop: NotRequired[TimedScript]
    # Runs as the task did, once a task that hopq stopped has no process left. The keeper adds this
    # to the plan of a batch script (see `StepContext`).
    on_end: NotRequired[TimedScript]
    holding: RecoveryFacts
    # The longest that a healthy keeper takes over a forced stop, and the step's grace. The keeper
    # only records these, for the worker that must decide whether a keeper is stuck.
    stop_within: list[float]


# Orders, from the worker to a keeper.


class AttachLine(TypedDict):
    """Makes this connection the worker's, in place of any other. The keeper answers `hello`."""

    op: Literal["attach"]


class OutputTarget(TypedDict):
    """A file of the user's that takes one stream."""

    path: str
    name: str  # the same path as the wire writes it, for the result
    truncate: bool


class UpstreamResults(TypedDict):
    """The parts of an attempt's HOPQ_RESULTS."""

    shared: str  # the path of the step's file
    size: int  # of that file, as the worker wrote it
    own: list[str]  # further entries, in JSON, for this task alone


class RunLine(TypedDict):
    """Starts an attempt. The keeper sends `ended` in the end, or else `declined`."""

    op: Literal["run"]
    seq: int
    task: str
    attempt: int
    time_limit: float | None
    lease: float
    variables: dict[str, str]  # added to the plan's `env`
    gpus: NotRequired[Sequence[str]]
    cpu_list: NotRequired[Sequence[int]]  # the system's numbers of the CPUs to pin it to
    stdout: NotRequired[OutputTarget]  # absent: the spool, unless the plan discards the stream
    stderr: NotRequired[OutputTarget]
    results: NotRequired[UpstreamResults]
    needed: NotRequired[int]  # copied to `StartLine.needed`


class RenewLine(TypedDict):
    op: Literal["renew"]
    seq: int
    lease: float
    thaw: bool


class StopLine(TypedDict):
    """Begins the stop sequence."""

    op: Literal["stop"]
    seq: int
    reason: str  # `on_stop` finds this in HOPQ_CAUSE
    force: bool
    grace: float | None  # in place of the plan's
    # The plan's warning signal comes first, and the task has its `before` seconds in which to end.
    # A later stop without this key cuts that period short.
    warn: NotRequired[bool]
    # From now on, the warning period, `on_stop` and the grace period may each take this long.
    stage_limit: NotRequired[float]


class DiscardLine(TypedDict):
    """Kills an attempt at once, as lost."""

    op: Literal["discard"]
    seq: int
    why: str


class EvictLine(TypedDict):
    """Kills an attempt at once, because the node is out of memory."""

    op: Literal["evict"]
    seq: int
    why: str


class SignalLine(TypedDict):
    op: Literal["signal"]
    seq: int
    signal: str  # its name, without SIG


class LimitLine(TypedDict):
    op: Literal["limit"]
    seq: int
    time_limit: float


class RetireLine(TypedDict):
    """Tells the keeper to exit as soon as it has no attempt."""

    op: Literal["retire"]


# A keeper ignores these unless `seq` is its current attempt's.
AttemptOrder = RenewLine | StopLine | DiscardLine | EvictLine | SignalLine | LimitLine
Order = AttachLine | PlanLine | RunLine | RetireLine | AttemptOrder


# Replies, from a keeper to the worker. The facts have the keys of the wire's `Stream`, `Start`
# and `Result`, which describe them.


class StreamFacts(TypedDict, total=False):
    path: str
    start: int
    size: int
    dropped: int
    tail: str  # in URL-safe base64


class StartFacts(TypedDict):
    seq: int
    task: str
    attempt: int
    started: float
    stdout: NotRequired[StreamFacts | None]
    stderr: NotRequired[StreamFacts | None]


class EndFacts(TypedDict, total=False):
    """How an attempt ended. Without a `cause` it succeeded."""

    exit_code: int | None
    signal: int | None
    cause: str
    error: str
    node_fault: str | None
    shortage: bool  # the launch failed, and `node_fault` may pass by itself; not on the wire
    stopped: Literal["within_grace", "killed", "unkillable"]
    run_time: float
    overtime: float


class SrunFacts(TypedDict):
    """One step of `srun`. It has the keys of the wire's `SrunStepFacts`."""

    number: int
    name: str
    cpus: int
    ranks: int
    started: float
    ended: NotRequired[float]
    exit_code: NotRequired[int]
    signal: NotRequired[int]
    cpu_time: float
    memory: NotRequired[int]
    peak_memory: int


class UsageFacts(TypedDict, total=False):
    cpu_time: float
    peak_memory: int
    srun_steps: list[SrunFacts]


class ResultFacts(StartFacts, EndFacts, UsageFacts):
    ended: float


class StartedLine(TypedDict):
    """The task's command has started. An attempt that ends at once sends only `ended`."""

    op: Literal["started"]
    facts: StartFacts


class EndedLine(TypedDict):
    """An attempt's result. The keeper writes the same line to its record."""

    op: Literal["ended"]
    facts: ResultFacts
    retiring: NotRequired[bool]  # whether the keeper will now exit


class DeclinedLine(TypedDict):
    """The keeper has not started the attempt, and never will."""

    op: Literal["declined"]
    seq: int


class FrozenLine(TypedDict):
    op: Literal["frozen"]
    seq: int
    at: NotRequired[float | None]  # on the clock of leases; a keeper of 0.1.0 does not say


class ClientLine(TypedDict):
    """Says whether an interactive attempt lacks a client: at a change, and to each new worker."""

    op: Literal["client"]
    seq: int
    is_detached: bool


class MeasuredLine(TypedDict):
    op: Literal["measured"]
    seq: int
    memory: int


class SampledLine(TypedDict):
    """What the attempt uses, with the keys of the wire's `TaskUsage`. It is sent every 2 s."""

    op: Literal["sampled"]
    seq: int
    at: float  # on the clock of leases
    cpu_time: float
    cpus: float
    memory: int
    peak_memory: int


class HelloLine(TypedDict):
    """Answers `attach`. `seq` and the keys after it are there only if the keeper has an attempt."""

    op: Literal["hello"]
    can: list[str]  # the optional features that this keeper has
    unrecorded: EndedLine | None  # its latest result, if that could not be written to the record
    has_tickets: NotRequired[bool]  # its streams may have bytes to deliver, even if it is idle
    seq: NotRequired[int]
    start: NotRequired[StartFacts | None]  # None: the task's command has not started
    frozen: NotRequired[bool]
    frozen_at: NotRequired[float | None]  # as in `FrozenLine`
    stopping: NotRequired[bool]
    forced: NotRequired[bool]


AttemptReply = (
    StartedLine | EndedLine | DeclinedLine | FrozenLine | ClientLine | MeasuredLine | SampledLine
)
Reply = HelloLine | AttemptReply


# The record. The worker writes `born` and `guard`, and the keeper writes the rest.


class BornLine(TypedDict):
    op: Literal["born"]
    boot: str  # the pids in the record mean nothing in another boot


class GuardLine(TypedDict):
    """Names the process that the worker started. On Windows that is the keeper itself."""

    op: Literal["guard"]
    process: ProcessId | None


class KeeperLine(TypedDict):
    op: Literal["keeper"]
    process: ProcessId | None


class StartLine(TypedDict):
    """Written before any process of the attempt is started."""

    op: Literal["start"]
    facts: StartFacts
    # How many of the latest attempts, this one included, a restarted worker must read. The
    # scheduler has stored the results of all earlier ones. None: read them all.
    needed: int | None
    gpus: NotRequired[Sequence[str]]
    cpu_list: NotRequired[Sequence[int]]
    holding: RecoveryFacts
    stop_within: list[float]


class AdoptionLine(TypedDict):
    """Names a process that the latest attempt adopted, for the worker to kill if the keeper dies.

    A third number in `process` is a user id: only that user's processes may be killed.
    """

    op: Literal["adopted"]
    process: ProcessId


RecordLine = BornLine | GuardLine | KeeperLine | StartLine | AdoptionLine | EndedLine


# `hopq adopt`, on the socket that a task finds in HOPQ_KEEPER.


class AdoptLine(TypedDict):
    op: Literal["adopt"]
    pid: int


class AdoptedLine(TypedDict):
    op: Literal["adopted"]
    error: str | None


# `srun`, on that same socket. The keeper answers nothing, and hangs up when `srun` has.


class SrunLine(TypedDict):
    """Tells of a step: its start with the first group of keys, and its end with the second."""

    op: Literal["srun"]
    pid: int  # of `srun`, whose children are the ranks
    number: NotRequired[int]
    name: NotRequired[str]
    cpus: NotRequired[int]
    ranks: NotRequired[int]

    exit_code: NotRequired[int]
    signal: NotRequired[int]
    cpu_time: NotRequired[float]
    peak_memory: NotRequired[int]


# An attempt's use over time. The worker opens a connection for each request.


class GetUsageHistoryLine(TypedDict):
    op: Literal["get_usage_history"]
    seq: int


class UsageHistoryLine(TypedDict):
    op: Literal["usage_history"]
    points: Sequence[tuple[float, float, int]]  # the fields of the wire's `UsagePoint`
    srun_steps: list[SrunFacts]


# `hopq exec`. The worker opens a connection for each session, and closing it kills the command.


class ExecLine(TypedDict):
    """Starts a command beside the attempt `seq`. A keeper starts no `session` twice."""

    op: Literal["exec"]
    seq: int
    session: str
    command: CommandLine


class InputLine(TypedDict):
    op: Literal["input"]
    data: str  # in base64; empty data marks the end of the input


class OutputLine(TypedDict):
    op: StreamName
    data: str  # in base64


class TakenLine(TypedDict):
    """The command's stdin has taken `size` more bytes, so the worker may send as many more."""

    op: Literal["taken"]
    size: int


class ExitedLine(TypedDict):
    """The last line of a session."""

    op: Literal["exited"]
    exit_code: int | None
    signal: NotRequired[int | None]
    error: str | None  # why the command did not start, or was killed


ExecRequest = ExecLine | InputLine
ExecOutput = OutputLine | TakenLine | ExitedLine


# Streams. The worker opens a connection for each ticket, and again after any outage.


class TicketLine(TypedDict):
    """Makes this the connection of a ticket for the attempt `seq`.

    The keeper answers with an empty frame, or ends the ticket. The worker sends nothing until then.
    """

    op: Literal["ticket"]
    seq: int
    id: str


# `read_as.py`.


class ReadRequest(TypedDict):
    """Asks for part of a file. The script writes the bytes to its stdout.

    If it cannot, it writes `[errno, reason]` in JSON, and exits with the status `failure`.
    """

    account: WantedAccount | None  # None: the script's own
    path: str
    offset: int
    size: int
    failure: int


# `remove_folders.py`.


class FolderNote(TypedDict):
    """Says where an attempt's private folders may be, and whose they are."""

    account: WantedAccount | None  # None: the worker's own
    wrappers: list[str]  # see `task_folders`


# All that can arrive on the control socket.
ToKeeper = Order | AdoptLine | SrunLine | GetUsageHistoryLine | ExecRequest | TicketLine
AnyLine = ToKeeper | Reply | RecordLine | AdoptedLine | UsageHistoryLine | ExecOutput
