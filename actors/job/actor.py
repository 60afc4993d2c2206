"""The job actor: takes one job's messages, and tells the scheduler actor what the job needs."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import assert_never

from actors.job import node_reports, outcomes, preemption, slices, stragglers
from actors.job.controls import Selection
from actors.job.event_buffer import Details, EventBuffer
from actors.job.job import Job, first_work, with_shared_options
from actors.job.step import Step
from actors.model import work
from actors.model.demand import Demand
from actors.model.effects import (
    CountStep,
    Effect,
    SaveSpec,
    SaveWork,
    SetTimer,
    TellJob,
    TellNode,
    TellScheduler,
)
from actors.model.messages import (
    SYSTEM,
    ActionApplied,
    AddDependent,
    Announce,
    ApplyAction,
    AttemptUpdates,
    Continue,
    Create,
    DetachTimedOut,
    Evict,
    Flush,
    Grant,
    GrantWithheld,
    JobChange,
    JobMessage,
    Now,
    NowhereLeft,
    ParentUpdate,
    Preempted,
    Reclaim,
    Reclaimed,
    RefreshDemands,
    Restored,
    SetTimeLimit,
    TimerFired,
    WithdrawJob,
)
from actors.model.records import JobRecord, Verdict
from actors.model.settings import CurrentSettings, SchedulerSettings
from actors.model.work import Act, Budget
from broker.protocol.graph import Join
from broker.protocol.ids import HOOK_STEPS, JobId
from broker.protocol.states import HoldKind, State, StopKind
from broker.protocol.units import format_duration
from broker.protocol.views import Hold, Outcome, Stop, when

# A job is quick to read from the journal if it has at most this many runs of tasks, pieces of
# arrays, parents and dependents in all.
_MAX_SIZE_TO_REST = 64


class JobActor:
    """The actor of one job id. `job` is None before `Create`, and for an id that names no job.

    `announced` has, by step, the demands that the scheduler actor holds for this job.
    """

    def __init__(
        self,
        job_id: JobId,
        cluster: str,
        settings: CurrentSettings,
        job: Job | None,
        announced: dict[str, Demand],
        budget: Budget,
    ) -> None:
        self._id = job_id
        self._cluster = cluster
        self._current_settings = settings
        self.job = job
        self._announced = announced
        self._budget = budget
        # The owner of a large job that has just been stored, and whose `job` is therefore None.
        self.unloaded_for: str | None = None
        self._links: list[TellJob] | None = None
        # An ordered set of the steps whose demands were withdrawn because of a declined grant.
        self._declined: dict[Step, None] = {}
        # All and only the steps that have something to do at a later time, with that time.
        steps = job.steps.values() if job and not job.record.state.ended else ()
        self._due = {step: due for step in steps if (due := _next_due(step)) < math.inf}
        # An ordered set of all and only the steps with tasks that wait for the time to begin.
        self._yet_to_begin = {step: None for step in steps if step.waits_to_begin}
        # The set-up of one node changes the demand of every step. So that many nodes cost one
        # announcement, it is put off until `RefreshDemands` or `Flush`.
        self.owes_demands = False

    @property
    def _settings(self) -> SchedulerSettings:
        return self._current_settings()

    @property
    def idle(self) -> bool:
        """The job has no live work, so it can be dropped from memory until its next message."""
        return self.job is None or (self.job.record.state.ended and not self.job.has_work)

    @property
    def busy_for(self) -> str | None:
        """The job's owner if the job has work left, and so needs `Continue`."""
        return self.job.record.owner if self.job and self.job.has_work else self.unloaded_for

    @property
    def weight(self) -> int:
        """Roughly what it costs to read the job from the journal."""
        job = self.job
        if job is None:
            return work.MESSAGE_COST
        few_steps = islice(job.steps.values(), work.SLICE)
        rows = len(job.dependents) + len(job.record.parents)
        rows += sum(step.table.run_count for step in few_steps)
        return work.MESSAGE_COST + work.cost_to_load(job.record.size.spec, rows)

    @property
    def next_recipient(self) -> JobId | None:
        """The other job that the next `Continue` sends a message to, if there is one."""
        assert self.job is not None
        dependent, linked = self.job.dependents.next_to_tell(), self.job.work.linked
        if dependent is None and linked is not None:
            return self._links_of(self.job)[linked].job
        return dependent

    @property
    def can_rest(self) -> bool:
        """The job only waits, and could quickly be read from the journal as it is now."""
        job = self.job
        if job is None or job.hooks.runs or job.has_live_tasks() or job.has_work or self._declined:
            return False
        size = len(job.dependents) + len(job.graph.parent_verdicts)
        for step in job.steps.values():
            size += step.table.run_count + len(step.spec.indices.pieces)
            if size > _MAX_SIZE_TO_REST or step.table.placed or not step.stats.is_empty:
                return False
        return True

    def handle(self, message: JobMessage, now: Now) -> list[Effect]:
        effects = self._create(message, now) if isinstance(message, Create) else []
        job = self.job
        if job is None:
            return effects + self._handle_without_job(message)
        match message:
            case Create():
                self._follow_up(job, self._budget, now)
            case Announce():
                self._announced.clear()
                job.emit(TellScheduler(WithdrawJob(self._id)))
                self._announce(job, job.steps.values())
            case RefreshDemands():
                self._announce_owed(job)
            case Flush():
                self._announce_owed(job)
                job.flush(now)
            case _:
                # Work that is left from earlier waits for its turn.
                must_wait = job.is_bound and not isinstance(message, Continue)
                setup_changes = job.hooks.setup_changes
                self._change(job, message, now)
                self.owes_demands |= job.hooks.setup_changes != setup_changes
                if not isinstance(message, GrantWithheld):
                    self._follow_up(job, Budget(0) if must_wait else self._budget, now)
        return effects + job.take_effects(now)

    def demand(self, job: Job, step: Step) -> Demand:
        """Returns the step's demand, with the state of the job's set-up on each node."""
        demand, hooks = step.demand(), job.hooks
        if job.graph.parent_verdicts:
            demand = replace(demand, needs=demand.needs._replace(in_workflow=True))
        if job.spec.node_setup is None:
            return demand
        setup_duration = (job.spec.hook_timeout or 0) + (step.spec.grace or 0)
        return replace(
            demand,
            needs=demand.needs._replace(setup_duration=setup_duration),
            count=max(demand.count - hooks.reserved(step.spec.name), 0),
            excluded=demand.excluded | hooks.nodes_where_setup("failed"),
            preparing=hooks.nodes_where_setup("running"),
            prepared=hooks.nodes_where_setup("finished"),
        )

    def _change(self, job: Job, message: JobChange, now: Now) -> None:
        match message:
            case ApplyAction():
                self._take_request(job, message, now)
            case Continue():
                self._tell_another_job(job)
            case Grant(step) if job.is_bound:
                self._decline(job, job.steps[step])
            case GrantWithheld(step):
                self._decline(job, job.steps[step])
            case Grant(step, node, count):
                job.use_grant(job.steps[step], node, count, now)
            case AttemptUpdates():
                node_reports.apply(job, message, self._settings, now)
            case NowhereLeft(step):
                node_reports.hold_if_unlaunchable(job, job.steps[step], now)
            case Reclaim():
                self._reclaim(job, message)
            case Evict():
                self._evict(job, message, now)
            case Preempted():
                preemption.give_way(job, message, self._settings.scheduling.preempt_grace, now)
            case DetachTimedOut():
                self._cancel_detached(job, message, now)
            case AddDependent():
                job.emit(*job.dependents.add(message))
            case ParentUpdate(parent, verdict, finished):
                job.graph.update_parent(parent, verdict, finished)
            case Restored(note):
                at = when(now.wall)
                job.hold_everything(Hold(kind=HoldKind.SYSTEM, by=SYSTEM, at=at, message=note))
            case TimerFired():
                self._do_what_is_due(job, now)
            case _:
                assert_never(message)

    def _follow_up(self, job: Job, budget: Budget, now: Now) -> None:
        """Does what may follow from any change, and tells the actors that it concerns."""
        slices.work(job, budget, self._settings, now)
        self._announce(job, job.take_changed_steps())
        if self._declined and not job.is_bound:
            declined, self._declined = self._declined, {}
            self._announce(job, declined)
        job.dependents.note_changes(job.graph.take_finished())

    def _handle_without_job(self, message: JobMessage) -> list[Effect]:
        """A user may name any id. Other messages may be for a job that has been purged."""
        if isinstance(message, ApplyAction):
            return [_refusal(message, f"there is no job {self._id}")]
        if isinstance(message, AddDependent):  # it was purged after the dependent was accepted
            return [TellJob(message.job, ParentUpdate(self._id, Verdict.FAILED, ()))]
        if isinstance(message, Announce):
            return [TellScheduler(WithdrawJob(self._id))]
        return []

    def _create(self, create: Create, now: Now) -> list[Effect]:
        """Returns the writes of a new job. A large job is only stored, and is loaded later."""
        (spec, bulk, size, _), owner = create.job, create.caller.user
        assert spec.name is not None
        record = JobRecord(
            self._id,
            spec.name,
            owner,
            create.key,
            now.wall,
            begin=spec.begin,
            hold=Hold(kind=HoldKind.USER, by=owner, at=when(now.wall)) if spec.hold else None,
            annotations=spec.annotation,
            size=size,
        )
        record = with_shared_options(record, spec)
        events = EventBuffer(self._id)
        events.add_for_job("job.submitted", Details(by=owner))
        effects: list[Effect] = [SaveSpec(self._id, spec, bulk), *events.take(now.wall)]
        if not work.is_large(record.size.spec):
            self.job = Job(self._cluster, record, spec)
            return effects
        self.unloaded_for = owner
        tasks = sum(len(step.indices) for step in spec.steps)
        record = replace(record, counts=dict.fromkeys(State, 0) | {State.QUEUED: tasks})
        todo = replace(first_work(record, spec), unsettled=True)
        return [*effects, record, SaveWork(self._id, todo)]

    def _take_request(self, job: Job, asked: ApplyAction, now: Now) -> None:
        owner = job.record.owner
        if asked.caller.admin or asked.caller.user == owner:
            job.work.acts.append(Act(asked.number, asked.request, asked.caller, now.wall))
        else:
            job.emit(_refusal(asked, f"job {self._id} belongs to {owner}"))

    def _tell_another_job(self, job: Job) -> None:
        """Sends the message for `next_recipient`. The runtime charges the budget for it."""
        if job.dependents.next_to_tell() is not None:
            job.emit(job.dependents.tell_next())
        elif (linked := job.work.linked) is not None:
            job.emit(self._links_of(job)[linked])
            job.work.linked = linked + 1 if linked + 1 < len(self._links_of(job)) else None

    def _links_of(self, job: Job) -> list[TellJob]:
        """Returns the messages by which a new job makes itself known to its parents."""
        if self._links is None:
            self._links = [
                TellJob(parent, AddDependent(self._id, join is Join.EACH))
                for join, parent in job.spec.joins()
            ] + [
                TellJob(parent, AddDependent(self._id, False, tuple(conditions)))
                for parent, conditions in job.spec.conditions().items()
            ]
        return self._links

    def _decline(self, job: Job, step: Step) -> None:
        """Withdraws a step's demand until the job has settled, so that others get the room."""
        self._declined[step] = None
        if old := self._announced.pop(step.spec.name, None):
            job.emit(TellScheduler(replace(old, count=0)))

    def _reclaim(self, job: Job, reclaim: Reclaim) -> None:
        attempts = [
            attempt
            for attempt, generation in reclaim.attempts
            if attempt.step not in HOOK_STEPS
            and not job.is_bound
            and generation == job.record.generation  # a cancel may be on its way to an older one
            and outcomes.reclaim(job.steps[attempt.step], reclaim.node, attempt)
        ]
        job.emit(TellNode(reclaim.node, Reclaimed(attempts)))

    def _evict(self, job: Job, evict: Evict, now: Now) -> None:
        stop = Stop(kind=StopKind.REQUEUE, by=evict.by, at=when(now.wall), message=evict.message)
        for attempt in evict.attempts:
            step = job.steps.get(attempt.step)
            # In a job that is letting its last tasks run, a requeued task would never start again.
            if step and not step.spec.starts_once and not step.stopped:
                selection = Selection(step, [step.span_of(attempt)])
                selection.stop(stop)
                job.halt([selection])

    def _cancel_detached(self, job: Job, timed_out: DetachTimedOut, now: Now) -> None:
        why = f"no client was attached for {format_duration(timed_out.seconds)} (--detach-timeout)"
        step = job.steps[timed_out.attempt.step]
        selection = Selection(step, [step.span_of(timed_out.attempt)])
        stop = Stop(kind=StopKind.CANCEL, by=SYSTEM, at=when(now.wall), message=why)
        selection.stop(stop, placed_only=True)
        job.halt([selection])

    def _do_what_is_due(self, job: Job, now: Now) -> None:
        """Wakes deferred tasks, and cuts short the time limit of stragglers."""
        if self._yet_to_begin and (begin := job.record.begin) is not None:
            if begin > now.wall:
                job.emit(SetTimer(begin, on_wall=True))
            else:
                job.set_begin(begin, now.wall)
        for step, at in self._due.items():
            if at <= now.steady:
                step.mark_changed()
                step.table.wake(now.steady)
                if limit := stragglers.limit_of(step):
                    revision = job.next_revision()
                    for node, late in stragglers.mark_overdue(step, limit, now.steady).items():
                        job.emit(TellNode(node, SetTimeLimit(late, limit, revision)))
        if later := [at for at in self._due.values() if at > now.steady]:
            job.emit(SetTimer(min(later)))

    def _announce_owed(self, job: Job) -> None:
        if self.owes_demands:
            self.owes_demands = False
            if work.exceeds_a_slice(len(job.graph.active) * work.STEP_COST):
                job.graph.revisit(job.graph.active)
                return
            steps = sorted(job.graph.active, key=lambda step: step.order)
            self._announce(job, steps)
            job.emit(*(CountStep(self._id, step.spec.name, None) for step in steps))

    def _announce(self, job: Job, steps: Iterable[Step]) -> None:
        """Sends the scheduler actor each of these steps' demands that differs, and sets timers."""
        for step in steps:
            name = step.spec.name
            if step.takes_nodes and step.table.ready and (demand := self.demand(job, step)).count:
                if self._announced.get(name) != demand:
                    self._announced[name] = demand
                    job.emit(TellScheduler(demand))
            elif old := self._announced.pop(name, None):
                job.emit(TellScheduler(replace(old, count=0)))
            if (due := _next_due(step)) < math.inf and not job.record.state.ended:
                self._due[step] = due
                job.emit(SetTimer(due))
            else:
                self._due.pop(step, None)
            if step.waits_to_begin and step.begin is not None and not job.record.state.ended:
                self._yet_to_begin[step] = None
                job.emit(SetTimer(step.begin, on_wall=True))
            else:
                self._yet_to_begin.pop(step, None)


def _next_due(step: Step) -> float:
    return min(step.table.next_wake(), stragglers.next_overdue(step))


def _refusal(asked: ApplyAction, why: str) -> TellScheduler:
    outcome = Outcome(id=str(asked.request.ids[0]), error=why)
    return TellScheduler(ActionApplied(asked.number, outcome))
