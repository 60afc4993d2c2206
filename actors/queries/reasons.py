"""Works out why a job or a task is not running, for `hopq why` and for every listing.

A queued task is given the first of these reasons that applies:

1. Its node cannot be reached, or it is about to start there.
2. Its step depends on other steps or jobs, or the task on others with its index (`dependencies`).
3. Its job's `--begin` time, or the time of its retry, has not come.
4. Its array already has as many tasks placed as its throttle allows.
5. No node has been found for it, which the scheduler actor explains.
"""

from collections.abc import Iterator
from itertools import chain

from actors.job.job import Job
from actors.job.step import Step
from actors.live_actors import LiveActors
from actors.model.demand import Demand
from actors.model.journal_health import MAKE_ROOM, SetAside, job_set_aside
from actors.model.messages import Now
from actors.model.records import DrainKind, JobRecord, Verdict
from actors.model.task import TaskStatus
from actors.queries import dependencies
from broker.protocol.specs import StepSpec
from broker.protocol.states import NodeState, Reason, State
from broker.protocol.units import counted, format_duration
from broker.protocol.views import Hold, Waiting

_BEING_UPDATED = Waiting(
    reason=Reason.DEPENDENCY,
    detail="the scheduler is still working through a change to this job or one that it waits for",
    advice="ask again in a moment",
)


class Reasons:
    """Finds the reasons for one query. With `full`, a reason also lists the nodes ruled out.

    With `full` or `forecast`, it has a `start` if the time limits allow one.

    All the tasks of a step mostly share one reason, so it is cached by step. The caches are never
    invalidated, and an instance must therefore not outlive its query.
    """

    def __init__(
        self, actors: LiveActors, now: Now, full: bool = False, forecast: bool = False
    ) -> None:
        self._actors = actors
        self._now = now
        self._full = full
        self._forecast = forecast or full
        self._dependency_reasons: dict[Step, Waiting | None] = {}
        self._placement_reasons: dict[Step, Waiting] = {}

    def of_job(self, record: JobRecord) -> tuple[Waiting | None, Hold | None]:
        """Returns one reason for the job's waiting, and a hold that some of its tasks are under.

        Its tasks may wait for different things. Those that lack only a node are looked at first,
        then held tasks, tasks that have a node, and last the tasks that cannot start yet.
        """
        try:
            return self._of_job(record)
        except SetAside as error:
            return _set_aside(error), None

    def _of_job(self, record: JobRecord) -> tuple[Waiting | None, Hold | None]:
        if why := self._actors.health.jobs_set_aside.get(record.id):
            raise SetAside(job_set_aside(record.id, why))
        if not record.state.ended and self._actors.is_being_updated(record):
            return _BEING_UPDATED, record.hold
        if self._actors.is_resting(record.id) and (waiting := self._of_resting(record)):
            return waiting, record.hold
        job = None if record.state.ended else self._actors.look_at(record.id)
        if job is None:
            return None, None
        steps = job.steps.values()
        hold = job.first_hold()

        def placed() -> Iterator[TaskStatus]:  # a large workflow seldom gets as far as this
            for step in steps:
                yield from step.table.placed.values()

        ready = (step for step in steps if step.may_start and step.table.ready)
        reasons = chain(
            (self._of_ready_step(job, step) for step in ready),
            [_held(hold) if hold and job.count(State.HELD) and not record.stop else None],
            (self._unreachable(s) for s in placed() if not s.state.ended),
            (_dispatched(s) for s in placed() if record.state is State.QUEUED),
            self._of_blocked_steps(job),
        )
        return next(filter(None, reasons), None), hold

    def of_task(
        self, record: JobRecord, spec: StepSpec, index: int, status: TaskStatus
    ) -> Waiting | None:
        """Returns why a task waits, or None if it runs, has ended or will never be started."""
        if status.state is State.HELD and status.hold:
            return _held(status.hold)
        waiting = None if record.state.ended else self._unreachable(status)
        if waiting or status.state is not State.QUEUED:
            return waiting
        if record.stop and (record.state.ended or not spec.always):
            return None
        if status.node and not status.abandoned:
            return _dispatched(status)
        if self._actors.is_being_updated(record):
            return _BEING_UPDATED
        try:
            job = self._actors.look_at(record.id)
        except SetAside as error:
            return _set_aside(error)
        return self._of_queued(job, job.steps[spec.name], index, status) if job else None

    def _of_resting(self, record: JobRecord) -> Waiting | None:
        """Returns a resting job's reason if that can be found without loading the job.

        A long listing would otherwise load every job in it from the journal.
        """
        scheduler, held = self._actors.scheduler, record.counts[State.HELD]
        if record.stop or (held and not record.hold):
            return None
        if demands := scheduler.placer.queue.demands(record.id).values():
            return self._explain(min(demands, key=lambda demand: demand.order))
        return _held(record.hold) if held and record.hold else None

    def _of_queued(self, job: Job, step: Step, index: int, status: TaskStatus) -> Waiting | None:
        if step not in self._dependency_reasons:
            self._dependency_reasons[step] = dependencies.of_step(job, step)
        if blocked := self._dependency_reasons[step]:
            return blocked
        if status.awaits:
            try:
                return dependencies.of_task(self._actors, job, step, index)
            except SetAside as error:  # the job that it follows
                return _set_aside(error, Reason.DEPENDENCY)
        if job.record.state.ended:  # its dependencies were met only after the job had ended
            detail = f"job {job.record.id} ended before it could run"
            advice = f"`hopq requeue {job.record.id}` runs it"
            return Waiting(reason=Reason.DEPENDENCY_FAILED, detail=detail, advice=advice)
        if not step.may_start:
            return None
        if status.waits_to_begin:
            return self._yet_to_begin(step)
        if status.not_before is not None:
            left = format_duration(max(status.not_before - self._now.steady, 0))
            retry = f"retry {status.failures} of {step.spec.retries}"
            detail = f"it failed on {status.failed_on} ({status.cause}); {retry} is due in {left}"
            return Waiting(reason=Reason.BACKOFF, detail=detail)
        return _dispatched(status) or self._of_ready_step(job, step)

    def _of_blocked_steps(self, job: Job) -> Iterator[Waiting]:
        """Yields a reason for each pending step, from its first queued task that has no node."""
        pending = [s for s in job.steps.values() if s.verdict is Verdict.PENDING and not s.stopped]
        # A failed dependency of one branch is not the job's reason while other branches may run.
        is_blocked = (
            job.graph.parents.verdict is not Verdict.PASSED or self._after_each_is_exhausted(job)
        )
        for step in sorted(pending, key=lambda step: step.rank):  # upstream steps first
            waiting = (
                self._of_queued(job, step, step.spec.indices.at(span.start), status)
                for span, status in step.table.waiting_runs(State.QUEUED)
                if not status.node
            )
            first = next(waiting, None) if step.table.counts[State.QUEUED] else None
            if first and (is_blocked or first.reason is not Reason.DEPENDENCY_FAILED):
                yield first

    def _after_each_is_exhausted(self, job: Job) -> bool:
        """Says whether an `after_each` parent is over, and has left it nothing to run."""
        followed = job.spec.after_each or ()
        verdicts = {job.record.parents[parent] for parent in followed}
        over = Verdict.PENDING not in verdicts or Verdict.FAILED in verdicts
        return bool(followed) and over and not job.has_live_tasks() and not job.graph.active

    def _yet_to_begin(self, step: Step) -> Waiting:
        left = format_duration(max((step.begin or 0) - self._now.wall, 0))
        detail, advice = f"it is to begin in {left}", "it starts by itself at that time"
        return Waiting(reason=Reason.BACKOFF, detail=detail, advice=advice)

    def _of_ready_step(self, job: Job, step: Step) -> Waiting:
        """Returns why a step's tasks have no node, though nothing of their own holds them back."""
        if step.is_postponed:
            return self._yet_to_begin(step)
        if not step.throttle_room:
            at_once = counted(len(step.table.placed), "task")
            return Waiting(
                reason=Reason.THROTTLE, detail=f"the array may run only {at_once} at once"
            )
        if step not in self._placement_reasons:
            actor = self._actors.live_job(job.record.id)
            assert actor is not None
            self._placement_reasons[step] = self._explain(actor.demand(job, step))
        return self._placement_reasons[step]

    def _explain(self, demand: Demand) -> Waiting:
        """Returns the scheduler actor's explanation, unless all placement is paused."""
        scheduler = self._actors.scheduler
        if lull := scheduler.placement_pause:
            detail = (
                f"the journal was restored, so nothing starts for {format_duration(lull)}: "
                "until then, tasks that the backup does not know of may still run"
            )
            advice = "it can start by itself after that"
            return Waiting(reason=Reason.NODES_UNAVAILABLE, detail=detail, advice=advice)
        waiting = scheduler.explain(demand, self._now, full=self._full, drain_kind=self._drain_kind)
        if self._actors.health.stops_placement and waiting.reason is not Reason.IMPOSSIBLE:
            detail = "the journal's disk is full, so no task starts until it has room again"
            advice = f"an administrator must {MAKE_ROOM}"
            return Waiting(reason=Reason.NODES_UNAVAILABLE, detail=detail, advice=advice)
        if self._actors.unread and waiting.reason in (Reason.RESOURCES, Reason.PRIORITY):
            detail = (
                "the scheduler has just started or reloaded, and places nothing until it has read "
                f"{counted(self._actors.unread, 'more job')}"
            )
            return Waiting(reason=Reason.PRIORITY, detail=detail)
        if self._forecast and (start := scheduler.placer.forecast_start(demand, self._now)):
            return waiting.model_copy(update={"start": start})
        return waiting

    def _drain_kind(self, name: str) -> DrainKind | None:
        node = self._actors.node(name)
        return node.record.drain.kind if node and node.record.drain else None

    def _unreachable(self, status: TaskStatus) -> Waiting | None:
        """Returns a reason if the task has an attempt on a node that is not up."""
        node = self._actors.node(status.node) if status.node else None
        if node is None or node.record.state is NodeState.UP:
            return None
        if status.abandoned:
            then = "its last attempt may still be alive there, so it waits until the node is down"
        elif status.state is State.STOPPING:
            then = "it ends when the node is back or down, or at once with `cancel --force`"
        else:
            then = "the attempt there goes on if the node comes back soon, and is lost if not"
        detail = f"{status.node} is {node.record.state}: {then}"
        advice = f"wait, or bring {status.node} back; see `hopq node show {status.node}`"
        return Waiting(reason=Reason.NODES_UNAVAILABLE, detail=detail, advice=advice)


def _set_aside(error: SetAside, reason: Reason = Reason.HELD) -> Waiting:
    return Waiting(reason=reason, detail=error.problem.detail, advice=error.problem.advice)


def _dispatched(status: TaskStatus) -> Waiting | None:
    if status.node is None:
        return None
    detail = f"it is about to start on {status.node}"
    advice = (
        f"it has been sent to {status.node}, which launches it as soon as it has room; "
        "a launch waits if the task's folder, program or output is on a dead mount, or if an "
        "earlier task may still have its GPU"
    )
    return Waiting(reason=Reason.RESOURCES, detail=detail, advice=advice)


def _held(hold: Hold) -> Waiting:
    who = f" by {hold.by}" if hold.cause is None else f" after {hold.cause} on {hold.node}"
    detail = f"{hold.kind} hold{who}" + (f": {hold.message}" if hold.message else "")
    return Waiting(reason=Reason.HELD, detail=detail)
