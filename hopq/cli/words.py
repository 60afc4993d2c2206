"""Jobs, tasks and nodes in plain words."""

import shlex
from collections.abc import Mapping

from broker.protocol.states import Cause, Reason, State
from broker.protocol.text import from_wire
from broker.protocol.units import format_duration, format_signal
from broker.protocol.views import Hold, JobInfo, NodeInfo, Stop, TaskInfo, Waiting

_REMEDIES = {
    Reason.HELD: "`hopq release {id}` lets it run",
    Reason.THROTTLE: "it starts when another task of the array ends",
    Reason.RESOURCES: "it starts when running tasks end; asking for less would start it sooner",
    Reason.PRIORITY: "it starts after the jobs that were submitted before it",
    Reason.IMPOSSIBLE: "change what it asks for with `hopq update {id}`, or add such a node",
    Reason.NODES_UNAVAILABLE: "see `hopq nodes`; it needs one of them up and not drained",
}


def counts(numbers: Mapping[State, int]) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in numbers.items() if number)


def command(words: tuple[str, ...] | str | None) -> str | None:
    if words is None or isinstance(words, str):
        return words and f"{from_wire(words)}  (in the shell)"
    return shlex.join(map(from_wire, words))


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


def waiting(reason: Waiting | None) -> str | None:
    if reason is None:
        return None
    return reason.detail if reason.reason is Reason.HELD else f"{reason.reason}: {reason.detail}"


def hold(held: Hold | None) -> str | None:
    if held is None:
        return None
    origin = f"{held.cause} on {held.node}" if held.cause else f"by {held.by}"
    when = f"{held.at.astimezone():%Y-%m-%d %H:%M:%S}"
    return f"{held.kind}, {origin}, at {when}" + (f": {held.message}" if held.message else "")


def stop(request: Stop | None) -> str | None:
    if request is None:
        return None
    how = f"{request.kind}{' --force' * request.force}{' --let-run' * request.let_run}"
    when = f"{request.at.astimezone():%Y-%m-%d %H:%M:%S}"
    return f"{how} by {request.by} at {when}" + (f": {request.message}" if request.message else "")


def ending(task: TaskInfo) -> str | None:
    """Why a task ended as it did."""
    if task.cause is Cause.EXIT_CODE:
        return f"exit code {task.exit_code}"
    if task.cause is Cause.SIGNAL and task.signal:
        return format_signal(task.signal)
    if task.stop and task.state.ended:
        verb = "canceled" if task.cause else "finished"
        return f"{verb} by {task.stop.by}" + (f": {task.stop.message}" if task.stop.message else "")
    return f"{task.cause}: {task.error}" if task.cause and task.error else task.cause


def node_state(node: NodeInfo) -> str:
    return f"{node.state}{', rebooting' if node.rebooting else ', drained' * node.drained}"


def remedy(subject: JobInfo | TaskInfo, job: JobInfo) -> str | None:
    """What would get it running, or ended."""
    if subject.state is State.STOPPING:
        forced = subject.stop is not None and subject.stop.force
        return None if forced else f"`hopq cancel --force {subject.id}` ends it without waiting"
    if job.state.ended and subject.state is not State.FINISHED:
        again = f"`hopq requeue {job.id}` runs what did not finish"
        failed = subject is job and job.state is State.FAILED
        return f"`hopq tasks {job.id} --state failed` says why, and {again}" if failed else again
    if subject.waiting is None:
        return None
    if subject.waiting.reason is Reason.HELD and subject.hold:
        if subject.hold.kind == "admin":
            return f"an administrator must run `hopq release {subject.id}`"
        if subject.hold.cause is Cause.LAUNCH_FAILED:
            mend = f"if the job is at fault, mend it with `hopq update {job.id}`"
            return f"{mend}; then `hopq release {subject.id}`"
    text = _REMEDIES.get(subject.waiting.reason)
    return text and text.format(id=subject.id if subject.waiting.reason is Reason.HELD else job.id)
