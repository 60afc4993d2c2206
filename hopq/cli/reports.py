"""The tables and fact sheets that the commands print for people."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from broker.protocol.base import Model
from broker.protocol.specs import StepSpec
from broker.protocol.states import State
from broker.protocol.units import format_signal, format_size
from broker.protocol.views import Event, JobDetails, JobInfo, NodeInfo, TaskInfo, Waiting
from hopq.cli import show, words

Facts = Iterator[tuple[str, object]]


class _Why(Model):
    id: int | str
    state: State
    waiting: Waiting | None
    remedy: str | None


def job_table(jobs: Iterable[JobInfo], empty: str) -> None:
    rows = (
        (
            job.id,
            job.name,
            job.owner,
            job.state,
            words.counts(job.counts),
            _elapsed(job.started, job.ended),
            job.waiting and job.waiting.reason,
        )
        for job in jobs
    )
    show.table(["ID", "NAME", "OWNER", "STATE", "TASKS", "TIME", "WAITING"], rows, empty)


def task_table(tasks: Iterable[TaskInfo], empty: str) -> None:
    rows = (
        (
            task.id,
            task.state,
            task.attempt,
            task.node,
            _elapsed(task.started, task.ended),
            words.waiting(task.waiting) or words.ending(task) or "",
        )
        for task in tasks
    )
    show.table(["ID", "STATE", "ATTEMPT", "NODE", "TIME", "DETAIL"], rows, empty)


def node_table(nodes: Iterable[NodeInfo]) -> None:
    rows = (
        (
            node.name,
            words.node_state(node),
            f"{node.cpus_allocated}/{node.cpus}",
            f"{format_size(node.memory_allocated)}/{format_size(node.memory)}",
            node.running,
            node.note or "",
        )
        for node in nodes
    )
    show.table(["NAME", "STATE", "CPUS", "MEMORY", "RUNNING", "NOTE"], rows, "no nodes")


def event_table(events: Iterable[Event]) -> None:
    rows = (
        (
            event.at,
            event.subject if len(event.subject) <= 40 else event.subject[:36] + "...]",
            event.kind,
            event.attempt,
            event.node,
            event.by,
            ": ".join(filter(None, [event.cause, event.message])),
        )
        for event in events
    )
    show.table(["TIME", "ID", "EVENT", "ATTEMPT", "NODE", "BY", "DETAIL"], rows, "no events")


def details(job: JobDetails, task: TaskInfo | None, about_job: bool) -> None:
    """A job of one task shows that task's facts as well."""
    facts: dict[str, object] = {}
    if about_job:
        facts |= _job_facts(job)
    if task:
        of_task = {name: value for name, value in _task_facts(task) if value is not None}
        facts |= {name: value for name, value in of_task.items() if facts.get(name) is None}
    for step in job.steps:
        prefix = f"{step.name}: " if len(job.steps) > 1 else ""
        facts |= {prefix + name: value for name, value in _step_facts(step)}
    if about_job:
        facts["node_setup"] = words.command(job.node_setup)
        facts["node_cleanup"] = words.command(job.node_cleanup)
        facts["hooks"] = [
            f"{hook.id} on {hook.node}: {hook.state}"
            + (f" ({hook.message})" if hook.message else "")
            for hook in job.hooks
        ]
    if task:
        facts["last stdout"] = task.stdout_tail and task.stdout_tail.splitlines()
        facts["last stderr"] = task.stderr_tail and task.stderr_tail.splitlines()
    show.facts(facts.items())


def node_details(node: NodeInfo) -> None:
    drained = (
        node.drained_at
        and f"by {node.drained_by} at {node.drained_at.astimezone():%Y-%m-%d %H:%M:%S}"
    )
    show.facts(
        [
            ("name", node.name),
            ("state", words.node_state(node)),
            ("drained", drained),
            ("note", node.note and node.note.splitlines()),
            ("cpus", f"{node.cpus_allocated} of {node.cpus} allocated"),
            (
                "memory",
                f"{format_size(node.memory_allocated)} of {format_size(node.memory)} allocated",
            ),
            ("labels", " ".join(f"{key}={value}" for key, value in node.labels.items())),
        ]
    )


def why(subject: JobInfo | TaskInfo, job: JobInfo, as_json: bool) -> None:
    remedy = words.remedy(subject, job)
    if as_json:
        show.as_json(
            _Why(id=subject.id, state=subject.state, waiting=subject.waiting, remedy=remedy)
        )
        return
    reason = words.waiting(subject.waiting)
    if reason is None and isinstance(subject, TaskInfo):
        reason = words.ending(subject)
        if not subject.state.ended and subject.stop is None and job.stop:
            reason = f"its job is {job.state}: {words.stop(job.stop)}"
    reason = reason or words.stop(subject.stop)
    show.say(f"{subject.id} is {subject.state}" + (f"; {reason}" if reason else ""))
    if remedy:
        show.say(remedy)


def _elapsed(started: datetime | None, ended: datetime | None) -> str | None:
    if started is None:
        return None
    return words.duration(max(((ended or datetime.now(UTC)) - started).total_seconds(), 0))


def _job_facts(job: JobDetails) -> Facts:
    yield from (("id", job.id), ("name", job.name), ("owner", job.owner), ("state", job.state))
    yield "tasks", words.counts(job.counts)
    yield "waiting", words.waiting(job.waiting)
    yield "hold", words.hold(job.hold)
    yield "stop", words.stop(job.stop)
    yield from (("submitted", job.submitted), ("started", job.started), ("ended", job.ended))


def _task_facts(task: TaskInfo) -> Facts:
    yield from (("id", task.id), ("state", task.state), ("cause", task.cause))
    yield "exit code", task.exit_code
    yield "signal", format_signal(task.signal) if task.signal else None
    yield "error", task.error
    yield "waiting", words.waiting(task.waiting)
    yield "hold", words.hold(task.hold)
    yield "stop", words.stop(task.stop)
    yield from (("attempt", task.attempt), ("node", task.node))
    yield from (("started", task.started), ("ended", task.ended))
    yield "run time", words.duration(task.run_time)
    yield "cpu time", words.duration(task.cpu_time)
    yield "peak memory", format_size(task.peak_memory) if task.peak_memory else None


def _step_facts(step: StepSpec) -> Facts:
    yield "command", words.command(step.command)
    yield from (("array", step.array), ("folder", step.cwd), ("cpus", step.cpus))
    yield "memory", format_size(step.memory) if step.memory else None
    yield "time limit", words.duration(step.time_limit)
    yield from (("output", step.output), ("error file", step.error))
    yield "on_stop", words.command(step.on_stop)
