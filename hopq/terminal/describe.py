"""Short phrases that describe jobs, tasks and nodes to people."""

import shlex
from collections.abc import Mapping
from datetime import datetime

from broker.protocol.samples import TaskUsage
from broker.protocol.states import Cause, Reason, State
from broker.protocol.text import from_wire, printable
from broker.protocol.units import format_duration, format_signal, format_size
from broker.protocol.views import Hold, JobInfo, NodeInfo, Stop, Straggler, TaskInfo, Waiting


def subject(id: str) -> str:
    """Names an id at the start of a sentence. A job's bare number would read as a count."""
    return f"job {id}" if id.isdigit() else id


def counts(numbers: Mapping[State, int]) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in numbers.items() if number)


def command(words: tuple[str, ...] | str | None, how: bool = True) -> str | None:
    if words is None or isinstance(words, str):
        return words and from_wire(words) + "  (in the shell)" * how
    return shlex.join(map(from_wire, words))


def duration(seconds: float | None) -> str | None:
    return None if seconds is None else format_duration(seconds)


def moment(when: datetime) -> str:
    return f"{when.astimezone():%Y-%m-%d %H:%M:%S}"


def waiting(reason: Waiting | None) -> str | None:
    if reason is None:
        return None
    return reason.detail if reason.reason is Reason.HELD else f"{reason.reason}: {reason.detail}"


def forecast(reason: Waiting | None) -> str | None:
    if reason is None or reason.start is None:
        return None
    return f"it should start at about {moment(reason.start)}, going by time limits"


def hold(held: Hold | None) -> str | None:
    if held is None:
        return None
    origin = f"{held.cause} on {held.node}" if held.cause else f"by {held.by}"
    when = moment(held.at)
    return f"{held.kind}, {origin}, at {when}" + (f": {held.message}" if held.message else "")


def stop(request: Stop | None) -> str | None:
    if request is None:
        return None
    if request.preempted_for:
        return f"preempted at {moment(request.at)}, {request.message}"
    how = f"{request.kind}{' --force' * request.force}{' --let-run' * request.let_run}"
    when = moment(request.at)
    return f"{how} by {request.by} at {when}" + (f": {request.message}" if request.message else "")


def ending(task: TaskInfo) -> str | None:
    """Says why a task ended as it did."""
    if task.cause is Cause.EXIT_CODE:
        return f"exit code {task.exit_code}"
    if task.cause is Cause.SIGNAL and task.signal:
        return format_signal(task.signal)
    if task.stop and task.stop.preempted_for and task.state.ended:
        return f"preempted {task.stop.message}"
    if task.stop and task.state.ended:
        verb = "canceled" if task.cause else "finished"
        return f"{verb} by {task.stop.by}" + (f": {task.stop.message}" if task.stop.message else "")
    return f"{task.cause}: {task.error}" if task.cause and task.error else task.cause


def cpus_in_use(usage: TaskUsage, asked: int) -> str:
    return f"{usage.cpus:.1f}/{asked}"


def memory_in_use(usage: TaskUsage, asked: int | None) -> str:
    return format_size(usage.memory) + (f"/{format_size(asked)}" if asked else "")


def has_pending_hold(job: JobInfo) -> bool:
    """Says whether the job has a hold that none of its tasks is under yet."""
    return bool(job.hold and not job.state.ended and not job.counts.get(State.HELD))


def job_state(job: JobInfo) -> str:
    return f"{job.state}, on hold" if has_pending_hold(job) else job.state


def node_state(node: NodeInfo) -> str:
    return f"{node.state}{', rebooting' if node.rebooting else ', drained' * node.drained}"


def pairs(table: Mapping[str, object] | None) -> str:
    return " ".join(f"{name}={value}" for name, value in (table or {}).items())


def shortened(text: str | None, width: int, keep_end: bool = False) -> str | None:
    if text is None or len(text := printable(text)) <= width:
        return text
    return f"...{text[3 - width :]}" if keep_end else f"{text[: width - 3]}..."


def against_siblings(task: Straggler) -> str:
    return f"{duration(task.run_time)} so far, where its siblings took {duration(task.typical)}"


def straggler(task: Straggler) -> str:
    return f"{task.id} on {task.node} is a straggler: {against_siblings(task)}"


def straggler_remedy(task: Straggler) -> str:
    return (
        f"`hopq exec {task.id} -- COMMAND` looks into it, "
        f"and `hopq cancel {task.id}` stops it alone"
    )
