"""Describes many jobs with their tasks, a bounded page at a time, as `squeue` and `sacct` need.

Tasks are returned in *groups*. Consecutive tasks that have the same status, and no attempt to show,
are one group, so a waiting array costs the same at any size. A task with an attempt is a group by
itself. A *brief* overview leaves out most waiting tasks of a scattered array (`scattered.py`).

A page's cursor has three parts: the job's place in the listing, the number of a step among that
job's selected steps, and a position in that step. The place is the job's id or, if the query lists
ids, the offset in that list.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from actors.access.validation import may_read
from actors.journal import stored_tasks
from actors.journal.interface import BadRecord, JournalReader
from actors.live_actors import LiveActors
from actors.model.messages import Now
from actors.model.records import AttemptRecord, Caller, JobRecord
from actors.model.task import TaskStatus
from actors.queries import scattered
from actors.queries.job_views import JobViews
from actors.queries.own_options import OwnOptions, abridged, listed_options
from actors.queries.paging import JOBS_PER_PAGE, PAGE_WORK, PageBudget, job_work
from actors.queries.reading import Reading, job_at_hand, search_jobs, select_tasks
from actors.queries.reasons import Reasons
from actors.queries.task_views import (
    attempt_fields,
    free_text_chars,
    present_usage,
    srun_steps,
    status_fields,
)
from broker.protocol import limits
from broker.protocol.graph import Join
from broker.protocol.ids import Selector, task_id
from broker.protocol.indices import IndexSet
from broker.protocol.overview import Overview, StepOutline, TaskGroup
from broker.protocol.requests import GetOverview, ListJobs, OverviewPage, Refuse
from broker.protocol.specs import StepSpec
from broker.protocol.states import State
from broker.protocol.views import JobInfo, TaskInfo

# Looking at one run of tasks is one unit of a page's work. Building a group or beginning a step
# costs several, and the journal skips several old attempts for one.
_GROUP_WORK = PAGE_WORK // limits.PAGE_ROWS
_STEP_WORK = 5
_SKIPPED_PER_WORK = 20
_CHARS_PER_PIECE = 24  # of a group's indices, for each range in them
_WITHOUT_ATTEMPT = (State.QUEUED, State.HELD, State.CANCELED)


class _Part(NamedTuple):
    """Consecutive tasks of one run. They make one group, unless they ended too long ago."""

    span: range
    attempt: AttemptRecord | None = None
    is_shown: bool = True


class OverviewBuilder:
    """Builds one page of an overview, and keeps count of the page's work and size."""

    def __init__(
        self,
        journal: JournalReader,
        actors: LiveActors,
        now: Now,
        query: GetOverview,
        caller: Caller,
    ) -> None:
        self._journal = journal
        self._actors = actors
        self._now = now
        self._jobs = JobViews(journal, actors, now)
        self._reasons = Reasons(actors, now, forecast=query.forecast)
        self._query = query
        self._caller = caller
        self._options = OwnOptions(journal)
        self._budget = PageBudget()

    def page(self) -> Reading[OverviewPage]:
        query, found = self._query, []
        chosen, more = yield from self._next_jobs()
        after = None if more is None else (more, 0, 0)
        for place, selector in chosen:
            if self._budget.is_full:
                after = place, 0, 0
                break
            job = self._journal.state.job(selector.job)
            if job and self._is_wanted(job):
                job = yield from job_at_hand(job.id, self._journal.state, self._actors)
            if job is None or not self._is_wanted(job):
                self._budget.work += job_work(job) if job else 0
                continue
            # A commit may have come meanwhile.
            self._reasons = Reasons(self._actors, self._now, forecast=self._query.forecast)
            self._options = OwnOptions(self._journal)
            start = query.after[1:] if place == query.after[0] else (0, 0)
            try:
                if job.discarded:  # its tasks' stored states are no longer true
                    raise BadRecord("the job's summary")
                overview, rest = yield from self._of_job(job, selector, start)
            except BadRecord as error:
                overview, rest = self._of_unreadable_job(job, error), None
            self._budget.work += job_work(job, reads_spec=True)
            found += [overview] if overview else []
            if rest:
                after = place, *rest
                break
        return OverviewPage(id=query.id, jobs=tuple(found), next=after)

    def _next_jobs(self) -> Reading[tuple[list[tuple[int, Selector]], int | None]]:
        """Returns the next jobs, each after its place, and the place where more may follow."""
        query, first = self._query, self._query.after[0]
        if not query.of:
            listing = ListJobs(
                id=query.id,
                after=max(first - 1, 0),
                owner=query.owner,
                name=query.name,
                ended=query.ended,
                ended_since=query.since,
            )
            jobs = yield from search_jobs(listing, JOBS_PER_PAGE)
            more = jobs[-1] + 1 if len(jobs) == JOBS_PER_PAGE else None
            return [(job, Selector(job)) for job in jobs], more
        end = first + JOBS_PER_PAGE
        return list(enumerate(query.of[first:end], first)), end if end < len(query.of) else None

    def _is_wanted(self, job: JobRecord) -> bool:
        query = self._query
        in_time = job.ended is None or (query.ended and job.ended >= (query.since or 0))
        return in_time and query.owner in (None, job.owner) and query.name in (None, job.name)

    def _of_job(
        self, job: JobRecord, selector: Selector, start: tuple[int, int]
    ) -> Reading[tuple[Overview | None, tuple[int, int] | None]]:
        """Describes a job from `start` on, as far as the page has room.

        Returns the overview, if any task matched, and the step and position at which the rest of
        the job begins, if the page became full.
        """
        try:
            chosen = yield from select_tasks(selector, self._journal.state, self._actors)
        except Refuse as refusal:
            if refusal.code != "not_found":
                raise
            return None, None
        if selector.indices:  # finding the tasks may have let a commit in
            job = self._journal.state.job(job.id) or job
        info, rest = self._jobs.info(job), None
        steps: list[StepOutline] = []
        groups: list[TaskGroup] = []
        for number, (step, spans) in islice(enumerate(chosen), start[0], None):
            before = len(groups)
            shown, unlisted = self._sample(job, step) or (spans, 0)
            left = self._add_step(
                groups, job, info, step, shown, start[1] if number == start[0] else 0
            )
            if len(groups) > before:
                steps.append(self._outline(job, step, unlisted))
            self._budget.work += _STEP_WORK
            if left is not None:
                rest = number, left
                break
        if not groups:
            return None, rest
        spec = self._journal.state.spec(job.id)
        parents = {join.value: getattr(spec, join) for join in Join}
        overview = Overview(
            job=info, steps=tuple(steps), groups=tuple(groups), once=spec.once, **parents
        )
        self._budget.chars += len(
            overview.model_dump_json(exclude={"steps", "groups"}, exclude_none=True)
        )
        return overview, rest

    def _sample(self, job: JobRecord, step: StepSpec) -> tuple[list[range], int] | None:
        """Returns what `scattered.sample` does, or None if the step is to be shown in full."""
        query = self._query
        wants_ended = not query.states or any(state.ended for state in query.states)
        if not query.brief or query.of or wants_ended or step.array is None:
            return None
        actor = self._actors.live_job(job.id)
        table = actor.job.steps[step.name].table if actor and actor.job else None
        return scattered.sample(table) if table and scattered.is_scattered(table) else None

    def _of_unreadable_job(self, job: JobRecord, error: BadRecord) -> Overview | None:
        """Describes a job whose tasks cannot be read as one task, so that it is still listed."""
        if self._query.states and job.state not in self._query.states:
            return None
        info = self._jobs.info(job)
        task = TaskInfo(
            id=task_id(job.id, "", 0),
            state=job.state,
            waiting=info.waiting,
            stop=job.stop,
            error=job.unreadable or str(error),
        )
        group = TaskGroup(step="", indices=IndexSet.parse("0"), first=task)
        return Overview(job=info, steps=(StepOutline(name="", is_array=False),), groups=(group,))

    def _add_step(
        self,
        groups: list[TaskGroup],
        job: JobRecord,
        info: JobInfo,
        step: StepSpec,
        spans: list[range],
        start: int,
    ) -> int | None:
        """Appends a step's groups. If the page fills up, returns the position to go on from."""
        wanted = self._query.states
        for span, status in stored_tasks.runs(self._journal, job.id, step, spans, start):
            if self._budget.is_full:
                return span.start
            self._budget.work += 1
            if wanted and status.state not in wanted:
                continue
            for part, record, is_shown in self._parts(job, step, span, status):
                if self._budget.is_full:
                    return part.start
                if is_shown:
                    groups.append(self._group(job, info, step, part, status, record))
                else:
                    self._budget.work += 1 + len(part) // _SKIPPED_PER_WORK
        return None

    def _parts(
        self, job: JobRecord, step: StepSpec, span: range, status: TaskStatus
    ) -> Iterator[_Part]:
        """Cuts a run into the parts that are shown as groups and the parts that are skipped."""
        since = self._query.since if status.state.ended else None
        if not status.attempt or status.state in _WITHOUT_ATTEMPT:
            is_old = since and status.stop and status.stop.at.timestamp() < since
            yield _Part(span, is_shown=not is_old)
        elif since is None:
            for at in range(span.start, span.stop, limits.PAGE_ROWS):
                part = range(at, min(at + limits.PAGE_ROWS, span.stop))
                found = stored_tasks.with_attempts(self._journal, job.id, step, part, status)
                for position, (_, record) in zip(part, found, strict=True):
                    yield _Part(range(position, position + 1), record)
        else:
            yield from self._ended_since(since, job, step, span, status)

    def _ended_since(
        self, since: float, job: JobRecord, step: StepSpec, span: range, status: TaskStatus
    ) -> Iterator[_Part]:
        """Cuts a run of ended tasks by `since`. The journal passes over the older attempts."""
        indices, at = step.indices, span.start
        while at < span.stop:
            stop = min(at + PAGE_WORK * _SKIPPED_PER_WORK, span.stop)
            among = range(indices.at(at), indices.at(stop - 1) + 1)
            records = self._journal.history.attempts_ended(
                job.id, step.name, among, status.attempt, since, limits.PAGE_ROWS
            )
            for record in records:
                position = indices.position(record.attempt.array_index)
                if at < position:
                    yield _Part(range(at, position), is_shown=False)
                yield _Part(range(position, position + 1), record)
                at = position + 1
            if len(records) < limits.PAGE_ROWS and at < stop:
                yield _Part(range(at, stop), is_shown=False)
                at = stop

    def _group(
        self,
        job: JobRecord,
        info: JobInfo,
        step: StepSpec,
        span: range,
        status: TaskStatus,
        record: AttemptRecord | None,
    ) -> TaskGroup:
        indices = IndexSet(step.indices.indices(span))
        index = indices.at(0)
        options = self._options.of(job, step, status, may_read(job, self._caller))
        # A live job of one task waits for whatever that task does, and `info` already has that,
        # though without a forecast.
        is_whole_job = sum(job.counts.values()) == 1 and not (
            job.state.ended or self._query.forecast
        )
        task = TaskInfo(
            id=step.task_id(job.id, index),
            options=options,
            usage=present_usage(self._actors, record, self._now),
            srun_steps=srun_steps(record, may_read(job, self._caller)),
            waiting=info.waiting
            if is_whole_job
            else self._reasons.of_task(job, step, index, status),
            **status_fields(status) | (attempt_fields(record, with_output=False) if record else {}),
        )
        self._budget.work += _GROUP_WORK + len(indices.pieces) // 4 + len(task.srun_steps or ())
        self._budget.chars += free_text_chars(task) + _CHARS_PER_PIECE * len(indices.pieces)
        limit = (options or {}).get("time_limit")  # a client of 0.1.0 reads only this
        return TaskGroup(step=step.name, indices=indices, first=task, time_limit=limit)

    def _outline(self, job: JobRecord, step: StepSpec, unlisted: int) -> StepOutline:
        shown = listed_options(may_read(job, self._caller))
        outline = StepOutline(
            is_array=step.array is not None,
            throttle=step.array.throttle if step.array else None,
            unlisted=unlisted or None,
            **{name: abridged(getattr(step, name)) for name in shown},
        )
        self._budget.chars += len(outline.model_dump_json(exclude_none=True))
        return outline
