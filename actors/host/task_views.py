"""Describes tasks for users, with the reason that each waits worked out on the spot."""

from collections.abc import Iterator
from itertools import chain, islice, pairwise
from typing import Any

from actors.host.system import ActorSystem
from actors.job.controls import matches
from actors.job.selecting import select
from actors.journal.interface import Journal
from actors.messages import Now
from actors.records import AttemptRecord, JobRecord, Status
from broker.protocol import limits
from broker.protocol.attempts import Result, Stream
from broker.protocol.ids import Selector, TaskId
from broker.protocol.requests import ListTasks, TaskPage
from broker.protocol.specs import StepSpec
from broker.protocol.states import Cause, NodeState, Reason, State
from broker.protocol.units import counted
from broker.protocol.views import Hold, TaskInfo, Waiting, when

_RUNS_PER_PAGE = 5_000
_PAGE_BYTES = limits.MESSAGE_BYTES // 8


class TaskViews:
    def __init__(self, journal: Journal, system: ActorSystem, now: Now) -> None:
        self._now = now
        self._journal = journal
        self._system = system

    def page(self, job: JobRecord, query: ListTasks, with_output: bool) -> TaskPage:
        """A bounded stretch of the tasks. A page may be empty and still have a next one."""
        tasks: list[TaskInfo] = []
        chosen = select(self._journal.spec(job.id), query.of)
        only, examined, size = query.only, 0, 0
        for number, (step, spans) in islice(enumerate(chosen), query.after[0], None):
            start = query.after[1] if number == query.after[0] else 0
            in_line = self._in_line(job, step.name)
            for seen, (span, status) in enumerate(self._runs(job, step, spans, start)):
                if seen >= _RUNS_PER_PAGE or examined >= limits.PAGE_ROWS or size > _PAGE_BYTES:
                    return TaskPage(id=query.id, tasks=tuple(tasks), next=(number, span.start))
                if only and not matches(only, status, only.node):
                    continue
                part = span[: limits.PAGE_ROWS - examined]
                examined += len(part)
                for position, record in self._latest_attempts(job, step, part, status):
                    task_id = step.task_id(job.id, step.indices.at(position))
                    task = self._info(job, task_id, status, record, in_line, with_output)
                    if not only or matches(only, status, task.node):
                        tasks.append(task)
                        size += _weight(task)
                    if size > _PAGE_BYTES:
                        part = range(part.start, position + 1)
                        break
                if part.stop < span.stop:
                    return TaskPage(id=query.id, tasks=tuple(tasks), next=(number, part.stop))
        return TaskPage(id=query.id, tasks=tuple(tasks))

    def count(self, job: JobRecord, selector: Selector) -> dict[State, int]:
        counts = dict.fromkeys(State, 0)
        for step, spans in select(self._journal.spec(job.id), selector):
            if selector.indices is None:
                return counts | job.steps[step.name].counts
            for span, status in self._runs(job, step, spans, 0):
                counts[status.state] += len(span)
        return counts

    def of_job(self, job: JobRecord) -> tuple[Waiting | None, Hold | None]:
        """What the job's tasks wait for, and a hold that some of them are under."""
        actor = self._system.live_job(job.id)
        if actor is None or actor.job is None:
            return None, None
        steps = actor.job.steps.values()
        held = (
            status.hold
            for step in steps
            if step.table.counts[State.HELD]
            for _, status in step.table.runs(step.everything)
            if status.state is State.HELD
        )
        hold = job.hold or next(held, None)
        placed = [status for step in steps for status in step.table.placed.values()]
        reasons = chain(
            (self._in_line(job, step.spec.name) for step in steps if step.table.ready),
            [_held(hold) if hold and job.counts[State.HELD] and not job.stop else None],
            (self._unreachable(s) for s in placed if not s.state.ended),
            (self._on_its_way(s) for s in placed if job.state is State.QUEUED),
        )
        return next(filter(None, reasons), None), hold

    def _runs(
        self, job: JobRecord, step: StepSpec, spans: list[range], start: int
    ) -> Iterator[tuple[range, Status]]:
        for span in spans:
            low = max(span.start, start)
            if low >= span.stop:
                continue
            stored = chain(self._journal.runs(job.id, step.name, low), [(span.stop, Status())])
            for (first, status), (after, _) in pairwise(stored):
                yield range(max(first, low), min(after, span.stop)), status
                if after >= span.stop:
                    break

    def _latest_attempts(
        self, job: JobRecord, step: StepSpec, span: range, status: Status
    ) -> Iterator[tuple[int, AttemptRecord | None]]:
        at, found = step.indices.at, {}
        if status.attempt:
            records = self._journal.attempts(job.id, step.name, at(span[0]), at(span[-1]))
            found = {
                r.attempt.array_index: r for r in records if r.attempt.number == status.attempt
            }
        return ((position, found.get(at(position))) for position in span)

    def _info(
        self,
        job: JobRecord,
        task: TaskId,
        status: Status,
        record: AttemptRecord | None,
        in_line: Waiting | None,
        with_output: bool,
    ) -> TaskInfo:
        state = status.state
        hold = status.hold if state is State.HELD else None
        fields: dict[str, Any] = {"node": status.node, "hold": hold}
        failed_to_launch = hold is not None and hold.cause is Cause.LAUNCH_FAILED
        if record and (state not in (State.QUEUED, State.HELD, State.CANCELED) or failed_to_launch):
            fields |= {"node": record.node, **_facts(record, with_output)}
        if state.ended:
            fields["cause"] = status.cause
        elif hold:
            fields["waiting"] = _held(hold)
        elif not job.state.ended:
            waiting = self._unreachable(status)
            if state is State.QUEUED and not job.stop:
                waiting = waiting or self._on_its_way(status) or in_line
            fields["waiting"] = waiting
        return TaskInfo(
            id=task, state=state, attempt=status.attempt or None, stop=status.stop, **fields
        )

    def _in_line(self, job: JobRecord, name: str) -> Waiting | None:
        actor = self._system.live_job(job.id)
        if actor is None or actor.job is None or job.stop:
            return None
        step = actor.job.steps[name]
        if not step.table.ready:
            return None
        if not step.throttle_room:
            at_once = counted(len(step.table.placed), "task")
            return Waiting(
                reason=Reason.THROTTLE, detail=f"the array may run only {at_once} at once"
            )
        return self._system.scheduler.explain(actor.demand(actor.job, step), self._now)

    def _unreachable(self, status: Status) -> Waiting | None:
        node = self._system.node(status.node) if status.node else None
        if node is None or node.record.state is NodeState.UP:
            return None
        if status.abandoned:
            then = "its last attempt may still be alive there, so it waits until the node is down"
        elif status.state is State.STOPPING:
            then = "it ends when the node is back or down, or at once with `cancel --force`"
        else:
            then = "it goes on if the node comes back soon, and is lost if not"
        detail = f"{status.node} is {node.record.state}: {then}"
        return Waiting(reason=Reason.NODES_UNAVAILABLE, detail=detail)

    @staticmethod
    def _on_its_way(status: Status) -> Waiting | None:
        if status.node is None:
            return None
        return Waiting(reason=Reason.RESOURCES, detail=f"it is about to start on {status.node}")


def _held(hold: Hold) -> Waiting:
    who = f" by {hold.by}" if hold.cause is None else f" after {hold.cause} on {hold.node}"
    detail = f"{hold.kind} hold{who}" + (f": {hold.message}" if hold.message else "")
    return Waiting(reason=Reason.HELD, detail=detail)


def _facts(record: AttemptRecord, with_output: bool) -> dict[str, Any]:
    facts = record.facts
    if not isinstance(facts, Result):
        return {"started": when(facts.started)}
    if facts.cause is Cause.LAUNCH_FAILED:
        return {"exit_code": facts.exit_code, "error": facts.error}
    names = ("exit_code", "signal", "run_time", "cpu_time", "peak_memory", "error")
    fields = {name: getattr(facts, name) for name in names}
    if with_output:
        fields |= {"stdout_tail": _tail(facts.stdout), "stderr_tail": _tail(facts.stderr)}
    return fields | {"started": when(facts.started), "ended": when(facts.ended)}


def _tail(stream: Stream | None) -> str | None:
    return stream.tail.decode(errors="replace") if stream and stream.tail else None


def _weight(task: TaskInfo) -> int:
    """About how many characters of free text it adds to a page."""
    notes = (each.message for each in (task.hold, task.stop) if each)
    detail = task.waiting.detail if task.waiting else None
    texts = (task.stdout_tail, task.stderr_tail, task.error, detail, *notes)
    return sum(len(text) for text in texts if text)
