"""Describes jobs for users."""

import contextlib

from actors.job.selecting import select
from actors.journal.interface import BadRecord, JournalReader
from actors.live_actors import LiveActors
from actors.model.journal_health import SetAside
from actors.model.messages import Now
from actors.model.records import JobRecord, Verdict
from actors.queries.paging import JOBS_PER_PAGE, PageBudget, job_work
from actors.queries.reading import Reading, job_at_hand, search_jobs
from actors.queries.reasons import Reasons
from actors.queries.task_views import TaskViews
from broker.protocol import limits
from broker.protocol.graph import Join
from broker.protocol.ids import Selector, task_id
from broker.protocol.requests import GetJob, JobPage, JobReply, ListJobs
from broker.protocol.specs import StepSpec
from broker.protocol.states import State
from broker.protocol.views import HookInfo, JobDetails, JobInfo, Progress, when

# The state of several tasks is the first of these that any of them has, or else finished.
_PRECEDENCE = State.RUNNING, State.STOPPING, State.QUEUED, State.HELD, State.FAILED, State.CANCELED


class JobViews:
    """Builds the descriptions of jobs for one query."""

    def __init__(self, journal: JournalReader, actors: LiveActors, now: Now) -> None:
        self._journal = journal
        self._actors = actors
        self._now = now

    def page(self, query: ListJobs) -> Reading[JobPage]:
        """Returns the next jobs that match. The newest `last` jobs may take several pages too."""
        found = yield from search_jobs(query, query.last or JOBS_PER_PAGE)
        after = found[-1] if len(found) == JOBS_PER_PAGE and not query.last else None
        state, jobs, budget = self._journal.state, [], PageBudget()
        for job_id in found:
            job = yield from job_at_hand(job_id, state, self._actors, with_tasks=False)
            if job and _still_matches(job, query):
                jobs.append(self.info(job))
                budget.add(jobs[-1], job_work(job))
                if budget.is_full and job_id != found[-1]:
                    after = job_id
                    break
        return JobPage(id=query.id, jobs=tuple(jobs), next=after)

    def info(self, job: JobRecord, full: bool = False) -> JobInfo:
        """Returns a job's summary. With `full`, its reason for waiting names the nodes."""
        waiting, hold = Reasons(self._actors, self._now, full).of_job(job)
        return JobInfo(
            id=job.id,
            name=job.name,
            owner=job.owner,
            state=job.state,
            counts={**dict.fromkeys(State, 0), **job.counts},
            waiting=waiting,
            hold=hold,
            stop=job.stop,
            key=job.key,
            partition=job.partition,
            project=job.project,
            annotations=dict(job.annotations or {}),
            submitted=when(job.submitted),
            begin=when(job.begin) if job.begin else None,
            started=when(job.started) if job.started else None,
            ended=when(job.ended) if job.ended else None,
        )

    def details(self, job: JobRecord, query: GetJob, may_read: bool) -> JobReply:
        """Describes a job with one page of its steps. Specs are included only if `may_read`.

        A job whose steps cannot be read is described without them, if its summary says why.
        """
        try:
            return self._with_steps(job, query, may_read)
        except BadRecord:
            with contextlib.suppress(SetAside):
                self._actors.look_at(job.id)  # this sets the job aside, unless it is in memory
            if not job.discarded and job.id not in self._actors.health.jobs_set_aside:
                raise
            return JobReply(id=query.id, job=JobDetails(**dict(self.info(job)), steps=()))

    def _with_steps(self, job: JobRecord, query: GetJob, may_read: bool) -> JobReply:
        spec = self._journal.state.spec(job.id)
        steps, after = self._page_of_steps(query, None if query.env_apart else spec.added_env)
        records = self._journal.state.steps(job.id, [step.name for step in steps])
        hooks = (
            HookInfo(
                id=task_id(job.id, run.step, run.index),
                hook=run.step,
                node=run.node,
                state=run.state,
                message=run.message,
            )
            for run in job.hooks
        )
        details = JobDetails(
            **dict(self.info(job, full=True)),
            **{join.value: getattr(spec, join) for join in Join},
            once=spec.once,
            steps=steps if may_read else (),
            step_counts={
                name: {state: count for state, count in record.counts.items() if count}
                for name, record in records.items()
            },
            node_setup=spec.node_setup if may_read else None,
            node_cleanup=spec.node_cleanup if may_read else None,
            hooks=tuple(hooks),
            soft_limits=spec.soft_limits if may_read else None,
        )
        is_first = bool(steps) and (query.after == 0 or query.step is not None)
        added_env = spec.added_env if may_read and query.env_apart and is_first else None
        return JobReply(id=query.id, job=details, added_env=added_env, next=after)

    def progress(self, record: JobRecord, selector: Selector) -> Reading[Progress]:
        """Says how far the selected tasks have come, and whether a `wait` for them is over."""
        job, tasks = self.info(record), TaskViews(self._journal, self._actors, self._now)
        state, counts, done = job.state, job.counts, job.state.ended
        if selector.step is not None:
            # The counts are taken last, so that those of a wait that is over are final.
            done = done or self._has_verdict(record, selector.step)
            counts = yield from tasks.count(selector)
            state = next((state for state in _PRECEDENCE if counts[state]), State.FINISHED)
            done = done or state.ended
        return Progress(
            id=str(selector),
            state=state,
            counts=counts,
            done=done,
            job=job,
            stragglers=tasks.worst_stragglers(selector),
        )

    def _has_verdict(self, record: JobRecord, step: str) -> bool:
        """Says whether a step's outcome is settled, as it also is when the step can never run."""
        job = None if record.stop else self._actors.look_at(record.id)
        found = job.steps.get(step) if job else None
        return found is not None and found.verdict is not Verdict.PENDING

    def _page_of_steps(
        self, query: GetJob, env: dict[str, str] | None
    ) -> tuple[tuple[StepSpec, ...], int | None]:
        """Returns the steps that the query asks for, each with `env`, and the next cursor."""
        if query.step is not None:
            chosen = select(
                self._journal.state.step_specs(query.job), Selector(query.job, query.step)
            )
            return (chosen[0][0].with_env(env),), None
        every, steps, budget = self._journal.state.spec(query.job).steps, [], PageBudget()
        for step in every[query.after : query.after + limits.PAGE_ROWS]:
            steps.append(step.with_env(env))
            budget.chars += len(steps[-1].model_dump_json(exclude_none=True))
            if budget.is_full:
                break
        end = query.after + len(steps)
        return tuple(steps), end if end < len(every) else None


def _still_matches(job: JobRecord, query: ListJobs) -> bool:
    """Says whether a job is in a state that the query asks for, as it was during the search."""
    return job.state in query.states if query.states else query.ended or not job.state.ended
