"""Describes tasks for users, a bounded page at a time."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from actors.job import stragglers
from actors.job.controls import matches
from actors.journal import stored_tasks
from actors.journal.interface import JournalReader
from actors.live_actors import LiveActors
from actors.model.messages import Now
from actors.model.records import AttemptRecord, JobRecord
from actors.model.task import TaskStatus
from actors.node import sampling
from actors.queries.own_options import OwnOptions
from actors.queries.paging import PAGE_CHARS, PAGE_WORK, PageBudget
from actors.queries.reading import Chosen, Reading, in_background, select_tasks
from actors.queries.reasons import Reasons
from broker.protocol import limits
from broker.protocol.attempts import Result, Stream
from broker.protocol.ids import JobId, Selector
from broker.protocol.requests import (
    AttemptPage,
    ListAttempts,
    ListRanges,
    ListTasks,
    RangePage,
    Refuse,
    TaskPage,
)
from broker.protocol.samples import TaskUsage
from broker.protocol.specs import StepSpec
from broker.protocol.states import Cause, State, StopKind
from broker.protocol.views import SrunStepInfo, Stop, Straggler, TaskInfo, TaskRange, when

_RUNS_PER_PAGE = 5_000
_STEPS_PER_PAGE = 1_000
_WORST_STRAGGLERS = 10
_CHARS_PER_SRUN_STEP = 300
# The work of describing an attempt, or of searching for some. PAGE_ROWS attempts fill a page.
_ATTEMPT_WORK = -(-PAGE_WORK // limits.PAGE_ROWS)


class TaskViews:
    """Builds the descriptions of tasks for one query.

    A page's cursor is the number of a step among the selected steps, and a position in that step.
    """

    def __init__(self, journal: JournalReader, actors: LiveActors, now: Now) -> None:
        self._journal = journal
        self._actors = actors
        self._now = now

    def page(self, job: JobRecord, chosen: Chosen, query: ListTasks, may_read: bool) -> TaskPage:
        """Describes the next tasks that match. Items and output are included only if `may_read`."""
        tasks: list[TaskInfo] = []
        is_one = _is_one(chosen)
        reasons = Reasons(self._actors, self._now, full=is_one)
        options = OwnOptions(self._journal, whole=is_one)
        only, examined, size = query.only, 0, 0
        late: dict[int, Straggler] = {}  # the stragglers of `late_step`, by position
        late_step = None
        for seen, (number, step, span, status) in enumerate(
            self._walk(job.id, chosen, query.after)
        ):
            is_full = examined >= limits.PAGE_ROWS or size > PAGE_CHARS
            if is_full or _has_walked_enough(seen, number - query.after[0]):
                return TaskPage(id=query.id, tasks=tuple(tasks), next=(number, span.start))
            # A task's node may be known only from its attempt, so the node is tested further down.
            if only and not matches(only, status, only.node):
                continue
            if status.state is State.RUNNING and late_step is not step:
                late_step, late = step, self._stragglers_of(job.id, step)
            part = span[: limits.PAGE_ROWS - examined]
            examined += len(part)
            found = stored_tasks.with_attempts(self._journal, job.id, step, part, status)
            for position, (index, record) in zip(part, found, strict=True):
                item = (
                    stored_tasks.item_of(self._journal, job.id, step, index) if may_read else None
                )
                task = TaskInfo(
                    id=step.task_id(job.id, index),
                    item=item,
                    options=options.of(job, step, status, may_read),
                    waiting=reasons.of_task(job, step, index, status),
                    straggler=late.get(position) if status.state is State.RUNNING else None,
                    usage=present_usage(self._actors, record, self._now),
                    srun_steps=srun_steps(record, may_read),
                    **status_fields(status) | (attempt_fields(record, may_read) if record else {}),
                    **_file_fields(record) if record and is_one and may_read else {},
                )
                if not only or matches(only, status, task.node):
                    tasks.append(task)
                    size += free_text_chars(task)
                if size > PAGE_CHARS:
                    part = range(part.start, position + 1)
                    break
            if part.stop < span.stop:
                return TaskPage(id=query.id, tasks=tuple(tasks), next=(number, part.stop))
        return TaskPage(id=query.id, tasks=tuple(tasks))

    def attempt(self, job: JobRecord, chosen: Chosen, query: ListTasks, may_read: bool) -> TaskPage:
        """Describes one task as one of its attempts left it, whatever has happened since."""
        assert query.attempt is not None
        if not _is_one(chosen):
            raise Refuse("invalid", f"{query.of} has several tasks; name one to see its attempt")
        ((step, (span,)),) = chosen
        index = step.indices.at(span.start)
        found = self._journal.history.attempts_numbered(job.id, step.name, [index], query.attempt)
        if not found:
            raise Refuse("not_found", f"{query.of} has no attempt {query.attempt} that started")
        (record,), result = found, stored_tasks.result_of(found[0])
        if result is None:  # it is the task's present attempt
            return self.page(job, chosen, query, may_read)
        state, cause = _outcome(result, record.terms.stop)
        task = TaskInfo(
            id=record.attempt.task,
            state=state,
            cause=cause,
            attempt=query.attempt,
            stop=record.terms.stop,
            item=stored_tasks.item_of(self._journal, job.id, step, index) if may_read else None,
            options=OwnOptions(self._journal, whole=True).of_attempt(job, step, record, may_read),
            srun_steps=srun_steps(record, may_read),
            **attempt_fields(record, may_read) | (_file_fields(record) if may_read else {}),
        )
        return TaskPage(id=query.id, tasks=(task,))

    def attempts(
        self, job: JobRecord, chosen: Chosen, query: ListAttempts, may_read: bool
    ) -> AttemptPage:
        """Describes the next attempts that have ended, each as it left its task.

        The cursor has a third part: the number of the last attempt that was seen at its position.
        """
        found: list[TaskInfo] = []
        options, budget = OwnOptions(self._journal), PageBudget()
        for cursor, step, record in self._walk_attempts(job.id, chosen, query.after):
            budget.work += _ATTEMPT_WORK
            if record and (result := stored_tasks.result_of(record)):
                state, cause = _outcome(result, record.terms.stop)
                task = TaskInfo(
                    id=record.attempt.task,
                    state=state,
                    cause=cause,
                    attempt=record.attempt.number,
                    stop=record.terms.stop,
                    options=options.of_attempt(job, step, record, may_read),
                    srun_steps=srun_steps(record, may_read),
                    **attempt_fields(record, with_output=False),
                )
                found.append(task)
                budget.chars += free_text_chars(task)
            if budget.is_full:
                return AttemptPage(id=query.id, attempts=tuple(found), next=cursor)
        return AttemptPage(id=query.id, attempts=tuple(found))

    def ranges(self, record: JobRecord, chosen: Chosen, query: ListRanges) -> RangePage:
        """Returns the next tasks' states, with consecutive tasks in one state as one range."""
        job, after = record.id, None
        found: list[tuple[str, range, State]] = []
        for seen, (number, step, span, status) in enumerate(self._walk(job, chosen, query.after)):
            if _has_walked_enough(seen, number - query.after[0]):
                after = number, span.start
                break
            name, last, state = found[-1] if found else (None, span, None)
            if (name, last.stop, state) == (step.name, span.start, status.state):
                found[-1] = step.name, range(last.start, span.stop), status.state
            else:
                found.append((step.name, span, status.state))
        ranges = (TaskRange(step=n, start=s.start, count=len(s), state=t) for n, s, t in found)
        return RangePage(id=query.id, ranges=tuple(ranges), next=after)

    def count(self, selector: Selector) -> Reading[dict[State, int]]:
        """Counts the selected tasks by state. The selector must name a step."""
        job, none = selector.job, dict.fromkeys(State, 0)
        ((step, spans),) = yield from select_tasks(selector, self._journal.state, self._actors)
        if selector.indices is None:
            return {**none, **self._journal.state.steps(job, [step.name])[step.name].counts}

        def read(journal: JournalReader) -> dict[State, int]:
            counts = none.copy()
            for span, status in stored_tasks.runs(journal, job, step, spans):
                counts[status.state] += len(span)
            return counts

        if sum(map(len, spans)) <= limits.PAGE_ROWS:
            return read(self._journal)
        return (yield from in_background(read))

    def worst_stragglers(self, selector: Selector) -> tuple[Straggler, ...]:
        """Returns the selected tasks that run far longer than their siblings, the longest first."""
        actor = self._actors.live_job(selector.job)
        found = [
            straggler
            for step in (actor.job.steps.values() if actor and actor.job else ())
            if step.table.placed and selector.step in (None, step.spec.name)
            for position, straggler in stragglers.find(step, self._now.steady).items()
            if selector.indices is None or step.spec.indices.at(position) in selector.indices
        ]
        return tuple(sorted(found, key=lambda each: -each.run_time)[:_WORST_STRAGGLERS])

    def _stragglers_of(self, job: JobId, step: StepSpec) -> dict[int, Straggler]:
        actor = self._actors.live_job(job)
        if actor is None or actor.job is None:
            return {}
        return stragglers.find(actor.job.steps[step.name], self._now.steady)

    def _walk(
        self, job: JobId, chosen: Chosen, after: tuple[int, int]
    ) -> Iterator[tuple[int, StepSpec, range, TaskStatus]]:
        """Yields the selected runs from the cursor on, each after its step's number and spec."""
        for number, (step, spans) in islice(enumerate(chosen), after[0], None):
            start = after[1] if number == after[0] else 0
            for span, status in stored_tasks.runs(self._journal, job, step, spans, start):
                yield number, step, span, status

    def _walk_attempts(
        self, job: JobId, chosen: Chosen, after: tuple[int, int, int]
    ) -> Iterator[tuple[tuple[int, int, int], StepSpec, AttemptRecord | None]]:
        """Yields each selected attempt with the cursor that follows it, and None after each span.

        It reads at most a page's worth of a span, so the caller must stop when its page is full.
        """
        for number, (step, spans) in islice(enumerate(chosen), after[0], None):
            start = after[1:] if number == after[0] else (0, 0)
            for span in spans:
                position, seen = max(start, (span.start, 0))
                if position >= span.stop:
                    continue
                first, last = step.indices.at(position), step.indices.at(span[-1])
                for record in self._journal.history.attempts_after(
                    job, step.name, (first, seen), last, limits.PAGE_ROWS
                ):
                    at = step.indices.position(record.attempt.array_index)
                    yield (number, at, record.attempt.number), step, record
                yield (number, span.stop, 0), step, None


def _is_one(chosen: Chosen) -> bool:
    return len(chosen) == 1 and sum(map(len, chosen[0][1])) == 1


def _outcome(result: Result, stop: Stop | None) -> tuple[State, Cause | None]:
    """Returns the state and the cause that a task has if this attempt is its last."""
    if stop is None:
        return State.FAILED if result.cause else State.FINISHED, result.cause
    if stop.kind is StopKind.FINISH:
        return State.FINISHED, None
    return State.FAILED, Cause.PREEMPTED if stop.preempted_for else Cause.CANCELED


def _file_fields(record: AttemptRecord) -> dict[str, Any]:
    streams = {"stdout_file": record.facts.stdout, "stderr_file": record.facts.stderr}
    return {name: stream.path for name, stream in streams.items() if stream}


def _has_walked_enough(runs: int, steps: int) -> bool:
    """Says whether a page has taken its share of work, however few tasks have matched."""
    return runs >= _RUNS_PER_PAGE or steps >= _STEPS_PER_PAGE


def status_fields(status: TaskStatus) -> dict[str, Any]:
    """Returns the fields of a `TaskInfo` that come from the task's status."""
    names = ("state", "node", "stop", "failures", "losses", "launch_failures")
    return {name: getattr(status, name) for name in names} | {
        "attempt": status.attempt or None,
        "hold": status.hold if status.state is State.HELD else None,
        "cause": status.cause if status.state.ended else None,
    }


def attempt_fields(record: AttemptRecord, with_output: bool) -> dict[str, Any]:
    """Returns the fields of a `TaskInfo` that come from an attempt."""
    facts = record.facts
    fields: dict[str, Any] = {"node": record.node}
    if not isinstance(facts, Result):
        return fields | {"started": when(facts.started)}
    if facts.cause is Cause.LAUNCH_FAILED:
        return fields | {"exit_code": facts.exit_code, "error": facts.error}
    names = ("exit_code", "signal", "cpu_time", "peak_memory", "error")
    fields |= {name: getattr(facts, name) for name in names}
    fields["run_time"] = facts.measured_run_time
    if with_output:
        fields |= {"stdout_tail": _tail(facts.stdout), "stderr_tail": _tail(facts.stderr)}
    return fields | {"started": when(facts.started), "ended": when(facts.ended)}


def present_usage(actors: LiveActors, record: AttemptRecord | None, now: Now) -> TaskUsage | None:
    """Returns what an attempt uses now, if it runs and its figures are current."""
    if record is None or isinstance(record.facts, Result):
        return None
    node = actors.node(record.node)
    if node is None or not (found := node.find([record.attempt])):
        return None
    return sampling.usage_of(node, found[0], actors.settings.liveness, now)


def srun_steps(record: AttemptRecord | None, may_read: bool) -> tuple[SrunStepInfo, ...] | None:
    """Returns the steps of an attempt that has ended. Their names are its commands, so private."""
    result = stored_tasks.result_of(record) if may_read else None
    return tuple(map(SrunStepInfo.of, result.srun_steps)) if result and result.srun_steps else None


def _tail(stream: Stream | None) -> str | None:
    return stream.tail.decode(errors="replace") if stream and stream.tail else None


def free_text_chars(task: TaskInfo) -> int:
    """Returns about how many characters of free text a task adds to a page."""
    notes = (each.message for each in (task.hold, task.stop) if each)
    waiting = (task.waiting.detail, task.waiting.advice) if task.waiting else ()
    texts = (task.stdout_tail, task.stderr_tail, task.error, task.item, *waiting, *notes)
    steps = _CHARS_PER_SRUN_STEP * len(task.srun_steps or ())
    return sum(len(text) for text in texts if text) + len(str(task.options or "")) + steps
