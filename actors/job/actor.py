"""The job actor: takes a job's messages, and hands over what they changed."""

from collections.abc import Iterable
from dataclasses import replace

from actors.effects import Effect, SaveRuns, SaveSpec, Tell
from actors.job import outcomes
from actors.job.chronicle import Fact
from actors.job.controls import Selection
from actors.job.requests import Handling
from actors.job.state import Job
from actors.job.step import Step
from actors.market import Demand
from actors.messages import (
    Act,
    Acted,
    Announce,
    Blame,
    Create,
    Evict,
    Flush,
    Grant,
    News,
    Now,
    NowhereLeft,
    Reclaim,
    Reclaimed,
    Withdraw,
)
from actors.records import AttemptRecord, JobRecord
from actors.settings import SchedulerSettings
from broker.protocol import addresses
from broker.protocol.attempts import Result
from broker.protocol.ids import HOOK_STEPS, JobId
from broker.protocol.states import Cause, HoldKind, StopKind
from broker.protocol.views import Hold, Outcome, Stop, when


class JobActor:
    """`job` is None before `Create`, and for an id that names no job."""

    def __init__(
        self, job_id: JobId, cluster: str, settings: SchedulerSettings, job: Job | None = None
    ) -> None:
        self._id = job_id
        self._cluster = cluster
        self._settings = settings
        self.job = job
        self._announced: dict[str, Demand] = {}
        self._dirty = False

    @property
    def idle(self) -> bool:
        return self.job is None or self.job.record.state.ended

    def handle(self, message: object, now: Now) -> list[Effect]:
        if isinstance(message, Create):
            self.job = self._create(message, now)
        job = self.job
        if job is None:
            return self._handle_without_job(message)
        match message:
            case Flush():
                return self._flush(job, now)
            case Announce():
                self._announced.clear()
                job.out.append(Tell(addresses.SCHEDULER, Withdraw(job=self._id)))
            case Act():
                job.out.append(Tell(addresses.SCHEDULER, Acted(Handling(job, message, now).run())))
            case Grant():
                self._grant(job, message)
            case News():
                self._take_news(job, message, now)
            case NowhereLeft():
                self._hold_if_hopeless(job, job.steps[message.step], now)
            case Reclaim():
                self._reclaim(job, message)
            case Evict():
                self._evict(job, message, now)
        if not isinstance(message, Announce):
            self._dirty = True
            job.advance(now)
        if isinstance(message, Grant) and job.spec.node_setup is None:
            self._announce(job, [message.step])
        else:
            self._announce(job, job.steps)
        out, job.out = job.out, []
        return [*out, *job.chronicle.take(now.wall)]

    def demand(self, job: Job, step: Step) -> Demand:
        demand, hooks = step.demand(), job.hooks
        if job.spec.node_setup is None:
            return demand
        return replace(
            demand,
            count=max(demand.count - hooks.reserved(step.spec.name), 0),
            barred=demand.barred | hooks.nodes_where_setup("failed"),
            preparing=hooks.nodes_where_setup("running"),
            prepared=hooks.nodes_where_setup("finished"),
        )

    def _handle_without_job(self, message: object) -> list[Effect]:
        if isinstance(message, Act):
            outcome = Outcome(id=str(message.selector), error=f"there is no job {self._id}")
            return [Tell(addresses.SCHEDULER, Acted(outcome))]
        if isinstance(message, Announce):
            return [Tell(addresses.SCHEDULER, Withdraw(job=self._id))]
        return []

    def _create(self, create: Create, now: Now) -> Job:
        spec, owner = create.spec, create.caller.user
        assert spec.name is not None
        record = JobRecord(self._id, spec.name, owner, create.key, now.wall)
        # The environment stays on disk.
        job = Job(self._cluster, record, spec.model_copy(update={"env": None}))
        job.out.append(SaveSpec(self._id, spec))
        job.chronicle.about_job(Fact("job.submitted", by=owner))
        if spec.hold:
            record.hold = Hold(kind=HoldKind.USER, by=owner, at=when(now.wall))
            for selection in job.whole():
                selection.hold(record.hold)
        return job

    def _grant(self, job: Job, grant: Grant) -> None:
        step = job.steps[grant.step]
        if not job.hooks.needs_setup(grant.node):
            if attempts := step.take(grant.node, grant.count):
                job.assign(grant.node, step.spec, attempts)
        elif setup := job.hooks.begin_setup(grant.node, step.spec, grant.count):
            job.assign(grant.node, setup[0], [(setup[1], None)])

    def _take_news(self, job: Job, news: News, now: Now) -> None:
        node, at, hooks, settings = news.node, when(now.wall), job.hooks, self._settings
        over = {attempt for attempt, _ in news.ended}
        for attempt, start in news.started:
            if attempt not in over:
                job.out.append(AttemptRecord(attempt, node, start))
            if attempt.step in HOOK_STEPS:
                hooks.started(node, attempt)
            else:
                job.mark_started(now)
                if not job.record.state.ended:
                    hooks.visited(node)
                outcomes.started(job.steps[attempt.step], node, attempt)
        job.chronicle.turn_page()
        redeemed: dict[str, set[str]] = {}
        for attempt, result in news.ended:
            job.out.append(AttemptRecord(attempt, node, result))
            if attempt.step not in HOOK_STEPS:
                step = job.steps[attempt.step]
                failed_on = step.table[step.span_of(attempt).start].failed_on
                cleared = redeemed.setdefault(attempt.step, set())
                if failed_on and result.cause is None and step.experience.has_failed_on(failed_on):
                    cleared.add(failed_on)
                outcomes.ended(step, node, attempt, result, settings, at)
            elif result.cause is Cause.NODE_LOST:
                hooks.interrupted(node, attempt, result.error)
            else:
                hooks.ended(attempt, result)
        for attempt in news.returned:
            if attempt.step in HOOK_STEPS:
                hooks.interrupted(node, attempt, None)
            else:
                outcomes.returned(job.steps[attempt.step], node, attempt)
        for loss in news.lost:
            if loss.start:
                end = {"ended": now.wall, "cause": Cause.NODE_LOST, "error": loss.why}
                result = Result.model_validate(dict(loss.start) | end)
                job.out.append(AttemptRecord(loss.attempt, node, result))
            if loss.attempt.step in HOOK_STEPS:
                hooks.interrupted(node, loss.attempt, loss.why)
            else:
                outcomes.lost(job.steps[loss.attempt.step], node, loss, settings, at)
        for loss in news.abandoned:
            if loss.attempt.step in HOOK_STEPS:
                hooks.interrupted(node, loss.attempt, loss.why)
            else:
                outcomes.abandoned(job.steps[loss.attempt.step], loss.attempt, bool(loss.start))
        if job.record.lost_setups > settings.liveness.max_losses and not job.record.stop:
            why = "its node_setup keeps being lost, and may be what brings nodes down"
            for step in job.steps.values():
                outcomes.hold_the_rest(step, Cause.NODE_LOST, node, why, at)
        for name, cleared in redeemed.items():
            step = job.steps[name]
            for culprit in step.experience.newly_to_blame(cleared):
                step.record.avoided.add(culprit)
                message = "its tasks fail there, and succeed on other nodes"
                job.chronicle.about_job(Fact("job.node_avoided", node=culprit, message=message))
                job.out.append(
                    Tell(addresses.SCHEDULER, Blame(culprit, self._id, job.record.owner))
                )
            if len(step.record.barred) >= 2 and not step.record.launched_on:
                self._hold_if_hopeless(job, step, now)

    def _hold_if_hopeless(self, job: Job, step: Step, now: Now) -> None:
        if step.table.placed and not step.record.launched_on:
            return  # those may yet start, and show that a node is fine
        reasons = dict(step.record.barred)
        for node in sorted(job.hooks.nodes_where_setup("failed")):
            run = job.record.hooks[job.record.setups[node]]
            log = job.hooks.attempt(run).task
            reasons[node] = f"node_setup failed ({run.message}); see `hopq logs --stderr {log}`"
        if reasons and not job.record.stop:
            job.chronicle.turn_page()
            node, why = reasons.popitem()
            outcomes.hold_the_rest(step, Cause.LAUNCH_FAILED, node, why, when(now.wall))

    def _reclaim(self, job: Job, reclaim: Reclaim) -> None:
        attempts = [
            attempt
            for attempt, generation in reclaim.attempts
            if attempt.step not in HOOK_STEPS
            and generation == job.record.generation  # or a cancel for it may be on its way
            and outcomes.reclaim(job.steps[attempt.step], reclaim.node, attempt)
        ]
        job.out.append(Tell(addresses.node(reclaim.node), Reclaimed(attempts)))

    def _evict(self, job: Job, evict: Evict, now: Now) -> None:
        stop = Stop(kind=StopKind.REQUEUE, by=evict.by, at=when(now.wall), message=evict.message)
        for name, step in job.steps.items():
            spans = [step.span_of(attempt) for attempt in evict.attempts if attempt.step == name]
            # In a job that is letting its last tasks run, a moved task would never start again.
            if not step.spec.no_rerun and not job.record.stop:
                selection = Selection(step, spans)
                selection.stop(stop)
                job.halt([selection])

    def _announce(self, job: Job, steps: Iterable[str]) -> None:
        for name in steps:
            demand = self.demand(job, job.steps[name])
            if demand.count:
                if self._announced.get(name) != demand:
                    self._announced[name] = demand
                    job.out.append(Tell(addresses.SCHEDULER, demand))
            elif self._announced.pop(name, None):
                job.out.append(Tell(addresses.SCHEDULER, demand))

    def _flush(self, job: Job, now: Now) -> list[Effect]:
        if not self._dirty:
            return []
        self._dirty = False
        job.settle()
        runs = [
            SaveRuns(self._id, name, changes)
            for name, step in job.steps.items()
            if (changes := step.table.take_changes())
        ]
        return [job.record, *runs, *job.chronicle.take(now.wall)]
