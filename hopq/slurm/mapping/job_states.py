"""Slurm's names for the states of jobs, and for the reasons behind them."""

from collections.abc import Callable, Iterable

from broker.protocol.conditions import Milestone
from broker.protocol.states import Cause, HoldKind, Reason, State, StopKind
from broker.protocol.views import Hold, JobInfo, TaskInfo, Waiting
from hopq.slurm.errors import SlurmError, quoted

PENDING = "PENDING"
RUNNING = "RUNNING"
COMPLETING = "COMPLETING"
COMPLETED = "COMPLETED"
CANCELLED = "CANCELLED"
FAILED = "FAILED"
REQUEUED = "REQUEUED"
LIVE = frozenset({PENDING, RUNNING, COMPLETING})

# Only an earlier attempt is REQUEUED, or PREEMPTED unless it is interactive. No job here is ever in
# the other states from SUSPENDED on, but a filter may name them.
CODES = {
    PENDING: "PD", RUNNING: "R", COMPLETING: "CG", COMPLETED: "CD", CANCELLED: "CA", FAILED: "F",
    "TIMEOUT": "TO", "NODE_FAIL": "NF", "OUT_OF_MEMORY": "OOM",
    "SUSPENDED": "S", "PREEMPTED": "PR", "BOOT_FAIL": "BF", "DEADLINE": "DL", "CONFIGURING": "CF",
    "RESIZING": "RS", "RESV_DEL_HOLD": "RD", "REQUEUED": "RQ", "REQUEUE_FED": "RF",
    "REQUEUE_HOLD": "RH", "REVOKED": "RV", "SIGNALING": "SI", "SPECIAL_EXIT": "SE",
    "STAGE_OUT": "SO", "STOPPED": "ST",
}  # fmt: skip

# The kinds of `--dependency`, and what each one waits for.
MILESTONES = {
    "after": Milestone.STARTED,
    "afterok": Milestone.SUCCEEDED,
    "afternotok": Milestone.FAILED,
    "afterany": Milestone.ENDED,
}

REQUEUED_HELD = "job requeued in held state"  # also the message of such a hold

_ENDINGS = {
    Cause.EXIT_CODE: (FAILED, "NonZeroExitCode"),
    Cause.SIGNAL: (FAILED, "RaisedSignal"),
    Cause.LAUNCH_FAILED: (FAILED, "JobLaunchFailure"),
    Cause.CANCELED: (CANCELLED, "None"),
    Cause.TIME_LIMIT: ("TIMEOUT", "TimeLimit"),
    Cause.OUT_OF_MEMORY: ("OUT_OF_MEMORY", "OutOfMemory"),
    Cause.NODE_LOST: ("NODE_FAIL", "NodeDown"),
    Cause.PREEMPTED: ("PREEMPTED", "None"),
}
_REASONS = {
    Reason.RESOURCES: "Resources",
    Reason.PRIORITY: "Priority",
    Reason.DEPENDENCY: "Dependency",
    Reason.DEPENDENCY_FAILED: "DependencyNeverSatisfied",
    Reason.HELD: "JobHeldAdmin",
    Reason.THROTTLE: "JobArrayTaskLimit",
    Reason.USER_LIMIT: "AssociationResourceLimit",
    Reason.BACKOFF: "BeginTime",
    Reason.NODES_UNAVAILABLE: "ReqNodeNotAvail",
    Reason.IMPOSSIBLE: "BadConstraints",
}
# The reasons for the site's rules, by the table of the settings and the end of the rule's key.
_RULES = {
    "partitions": {
        ".per_user.max_tasks": "QOSMaxJobsPerUserLimit",
        ".per_user.max_cpus": "QOSMaxCpuPerUserLimit",
        ".per_user.max_gpus": "QOSMaxGRESPerUser",
        ".per_user.max_memory": "QOSMaxMemoryPerUser",
        ".total.max_tasks": "QOSGrpJobsLimit",
        ".total.max_cpus": "QOSGrpCpuLimit",
        ".total.max_gpus": "QOSGrpGRES",
        ".total.max_memory": "QOSGrpMemLimit",
        ".users": "AccountNotAllowed",
        ".projects": "AccountNotAllowed",
        "": "PartitionConfig",
    },
    "projects": {
        ".max_tasks": "AssocGrpJobsLimit",
        ".max_cpus": "AssocGrpCpuLimit",
        ".max_gpus": "AssocGrpGRES",
        ".max_memory": "AssocGrpMemLimit",
        ".cpu_hours": "AssocGrpCPUMinutesLimit",
        ".gpu_hours": "AssocGrpGRESMinutes",
        "": "InvalidAccount",
    },
}
_SOURCES = {
    PENDING: (State.QUEUED, State.HELD),
    RUNNING: (State.RUNNING,),
    COMPLETING: (State.STOPPING,),
    COMPLETED: (State.FINISHED,),
    CANCELLED: (State.QUEUED, State.HELD, State.FAILED, State.CANCELED),
}


def state_and_reason(
    job: JobInfo, task: TaskInfo, reservation: str | None, is_maintenance: Callable[[str], bool]
) -> tuple[str, str]:
    """Returns Slurm's state and reason for a task, which asks to run in `reservation`."""
    is_requeued = job.stop is not None and job.stop.kind is StopKind.REQUEUE
    match task.state:
        case State.RUNNING:
            return RUNNING, "None"
        case State.STOPPING:
            return COMPLETING, "None"
        case State.FINISHED:
            return COMPLETED, "None"
        case State.CANCELED:
            return CANCELLED, "None"
        case State.FAILED if is_requeued:  # tools would treat FAILED as final
            return PENDING, "None"
        case State.FAILED:
            return _ENDINGS.get(task.cause or Cause.EXIT_CODE, (FAILED, "None"))
    # When a job is stopped, its waiting tasks stay queued in hopq, but only those of `always` steps
    # will still run. Slurm would call the others cancelled.
    is_dropped = job.stop and not is_requeued and (task.hold or not task.waiting)
    if job.state.ended or is_dropped:
        return CANCELLED, "None"
    if task.hold:
        return PENDING, _held(task.hold)
    return PENDING, _waiting(task.waiting, reservation, is_maintenance) if task.waiting else "None"


def of_earlier_attempt(attempt: TaskInfo) -> tuple[str, str]:
    """Returns Slurm's state and reason for an attempt after which its task was queued again."""
    if attempt.cause is Cause.CANCELED and attempt.stop and attempt.stop.kind is StopKind.REQUEUE:
        return REQUEUED, "None"
    return _ENDINGS[attempt.cause] if attempt.cause else (COMPLETED, "None")


def _waiting(waiting: Waiting, own: str | None, is_maintenance: Callable[[str], bool]) -> str:
    table, _, rest = (waiting.rule or "").partition(".")
    if table in _RULES:
        return next(reason for end, reason in _RULES[table].items() if rest.endswith(end))
    if table != "reservation":
        return _REASONS[waiting.reason]
    if rest == own:
        return "Reservation"
    why = "Reserved for maintenance" if is_maintenance(rest) else "May be reserved for other job"
    return f"ReqNodeNotAvail, {why}"


def _held(hold: Hold) -> str:
    if hold.cause is Cause.LAUNCH_FAILED:
        return "launch failed requeued held"
    if hold.cause is Cause.NODE_LOST:
        return "JobHoldMaxRequeue"
    if hold.message == REQUEUED_HELD:
        return REQUEUED_HELD
    return "JobHeldUser" if hold.kind is HoldKind.USER else "JobHeldAdmin"


def parse(words: Iterable[str]) -> frozenset[str]:
    """Returns the states that the words name. A word is a name, a code or `all`, in any case."""
    names = {code: name for name, code in CODES.items()}
    found: set[str] = set()
    for word in words:
        name = names.get(word.upper(), word.upper())
        if name not in CODES and name != "ALL":
            raise SlurmError(
                f"Invalid job state specified: {quoted(word)}\n"
                f"Valid job states include: {','.join(CODES)}"
            )
        found |= CODES.keys() if name == "ALL" else {name}
    return frozenset(found)


def sources(states: Iterable[str]) -> list[State]:
    """Returns the hopq states in which a task may be shown as one of these Slurm states."""
    return sorted({each for state in states for each in _SOURCES.get(state, (State.FAILED,))})
