"""One job in memory, and its life as a whole: from queued to an end, or to a new generation."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from actors.job import notices, outcomes, updates
from actors.job.context import JobContext
from actors.job.controls import Selection, describe_stop, order_for
from actors.job.dependents import Dependents
from actors.job.event_buffer import Details, EventBuffer
from actors.job.graph import StepGraph, has_failed
from actors.job.hooks import HookLaunch, Hooks
from actors.job.step import Step
from actors.job.work_list import WorkList
from actors.model.effects import Effect, Publish, SaveSpec, SaveWork, TellNode
from actors.model.messages import SYSTEM, Assign, Halt, Now
from actors.model.records import Attempt, JobRecord, StepRecord
from actors.model.task import TaskStatus
from actors.model.transitions import JOB_TRANSITIONS, check_transition, event_name
from actors.model.work import (
    Begin,
    Budget,
    Defer,
    HoldAll,
    HoldUnlaunchable,
    JobWork,
    MassChange,
    ReleaseAlways,
    RequeueFailed,
)
from broker.protocol import addresses
from broker.protocol.conditions import Condition
from broker.protocol.ids import SETUP_STEP, JobId, task_id
from broker.protocol.node_messages import CancelJob
from broker.protocol.requests import StepChanges
from broker.protocol.specs import JobSpec, StepSpec
from broker.protocol.states import Cause, State, StopKind
from broker.protocol.views import Hold, Stop, when

_NO_WORK = JobWork()


class StoredJob(NamedTuple):
    """What the journal holds of a job besides its record and its spec."""

    steps: Mapping[str, StepRecord]
    runs: Mapping[str, Iterable[tuple[int, TaskStatus]]]
    dependents: dict[JobId, bool]  # the jobs that wait for it, and whether index by index
    watchers: Mapping[JobId, Sequence[Condition]]  # the dependents that wait through `--once`
    work: JobWork | None


class Job:
    """A job's steps, graph, hooks and dependents, and the only code that changes its record.

    `stored` is None for a job that has just been submitted.
    """

    def __init__(
        self, cluster: str, record: JobRecord, spec: JobSpec, stored: StoredJob | None = None
    ) -> None:
        self._cluster = cluster
        self._saved_work = stored.work if stored else None
        work = self._saved_work or (_NO_WORK if stored else first_work(record, spec))
        todo = WorkList(work.linked, list(work.mass_changes), work.cursor, list(work.acts))
        self._saved = record if stored else None
        if record.begin is None and spec.begin is not None:  # release 0.1.0 kept it in the spec
            record = replace(record, begin=spec.begin)
        self._context = context = JobContext(record, EventBuffer(record.id), todo)
        # The spec's steps are as of the last commit, and `step_specs` are up to date. Its name,
        # annotations and `begin` stay as they were submitted, and the record has the present ones.
        self.spec = self._saved_spec = spec
        self.step_specs = {step.name: step for step in spec.steps}
        self.steps: dict[str, Step] = {}
        for order, (name, step) in enumerate(self.step_specs.items()):
            if stored:
                self.steps[name] = Step(
                    context, step, order, record=stored.steps[name], runs=stored.runs[name]
                )
            else:
                self.steps[name] = Step(context, step, order, awaits=spec.awaited_by(step))
        self.graph = StepGraph(context, spec, self.steps)
        self.hooks = Hooks(context, spec, self.step_specs)
        dependents, watchers = (stored.dependents, stored.watchers) if stored else ({}, {})
        self.dependents = Dependents(context, self.steps, dependents, watchers, work.fan_out)
        # These two are ordered sets of the steps that the graph has updated.
        self._unannounced: dict[Step, None] = {}  # since `take_changed_steps`
        self._unflushed: dict[Step, None] = {}  # since `flush`
        self._effects: list[Effect] = []
        self._is_news_late = False  # an outage has delayed the message that is being handled
        if not stored:
            context.changed_steps.update(range(len(self.steps)))
        elif work.unsettled:
            self.graph.resume()

    # Reading.

    @property
    def record(self) -> JobRecord:
        """The fields that `flush` collects from the job's parts are as of the last commit."""
        return self._context.record

    @property
    def events(self) -> EventBuffer:
        return self._context.events

    def count(self, *states: State) -> int:
        """Returns how many of the job's tasks are in these states."""
        return sum(self._context.totals.counts[state] for state in states)

    def has_live_tasks(self) -> bool:
        """Says whether any task is dispatched, running or stopping."""
        return self._context.totals.live > 0

    @property
    def work(self) -> WorkList:
        return self._context.work

    @property
    def is_settled(self) -> bool:
        """All that follows from the job's changes so far has been done to its own tasks."""
        return self.work.linked is None and not self.work.mass_changes and self.graph.is_settled

    @property
    def is_bound(self) -> bool:
        """The job is being changed, so none of its tasks may be given a node."""
        return bool(self.work.acts) or not self.is_settled

    @property
    def has_work(self) -> bool:
        return self.is_bound or self.dependents.next_to_tell() is not None

    def present_state(self) -> State:
        """Returns the state that a commit would record now. `record.state` may be a batch old."""
        old = self.record.state
        if old.ended or old is State.STOPPING:
            return old
        between_tasks = old is State.RUNNING and self.has_live_tasks() and self.count(State.QUEUED)
        if self.count(State.RUNNING, State.STOPPING) or between_tasks:
            return State.RUNNING
        return State.HELD if self.count(State.HELD) and not self.graph.active else State.QUEUED

    def first_hold(self) -> Hold | None:
        """Returns the job's own hold, or else the hold of its first held task."""
        held = (
            status.hold
            for step in (self.steps.values() if self.count(State.HELD) else ())
            if step.table.counts[State.HELD]
            for _, status in step.table.waiting_runs(State.HELD)
        )
        return self.record.hold or next(held, None)

    # Messages to the nodes.

    def emit(self, *effects: Effect) -> None:
        self._effects += effects

    def take_effects(self, now: Now) -> list[Effect]:
        """Returns the effects and the events since the last call."""
        effects, self._effects, self._is_news_late = self._effects, [], False
        return [*effects, *self.events.take(now.wall)]

    def use_grant(self, step: Step, node: str, count: int, now: Now) -> None:
        """Launches up to `count` of a step's tasks on `node`, or first the job's set-up there."""
        if not step.takes_nodes:
            return
        if why := self._why_undeliverable(step):
            hold = outcomes.system_hold(Cause.LAUNCH_FAILED, node, why, when(now.wall))
            self.work.add(HoldUnlaunchable(step.spec.name, hold))
        elif self.hooks.needs_setup(node):
            if setup := self.hooks.begin_setup(node, step.spec, count):
                self._assign_hook(setup)
        elif attempts := step.dispatch(node, count):
            has_upstream = not step.spec.is_root or bool(self.graph.parent_verdicts)
            gets_results = has_upstream and step.spec.results is not False
            self._assign(node, step.spec, attempts, step.record.openings if gets_results else None)

    def halt(self, selections: list[Selection], *, broadcast: bool = False) -> None:
        """Tells the node actors about the attempts that a stop or a hold has affected."""
        for selection in selections:
            for (node, stop), attempts in selection.affected.items():
                order = order_for(stop) if stop else None
                self.emit(TellNode(node, Halt(attempts, order, broadcast)))

    def _assign(
        self,
        node: str,
        step: StepSpec,
        attempts: list[tuple[Attempt, float | None]],
        results: int | None = None,
    ) -> None:
        job, umask, step = self.record, self.spec.umask, step.with_env(self.spec.added_env)
        assign = Assign(
            step, attempts, job.owner, umask, job.generation, job.revision, results,
            self.spec.soft_limits,
        )  # fmt: skip
        self.emit(TellNode(node, assign))

    def _why_undeliverable(self, step: Step) -> str | None:
        return updates.why_undeliverable(self.spec, self.record.size, step.spec)

    def _assign_hook(self, launch: HookLaunch) -> None:
        self._assign(launch.node, launch.spec, [(launch.attempt, None)])

    # Holds and changes of options.

    def set_hold(self, hold: Hold | None) -> None:
        """Sets the job's own hold, which a task gets whenever it goes back to the queue."""
        self._context.record = replace(self.record, hold=hold)

    def hold_everything(self, hold: Hold) -> None:
        """Holds the job and its tasks. A hold that is already there stays."""
        self.set_hold(self.record.hold or hold)
        self.work.add(HoldAll(hold))

    def set_begin(self, begin: float, wall: float) -> None:
        """Sets the date before which no task starts. If that date has come, it lets them go."""
        self._context.record = replace(self.record, begin=begin, postponed=begin > wall)
        if self.record.postponed:
            self.graph.revisit_all()
        else:
            self.work.add(Begin())

    def relabel(self, name: str, annotations: Mapping[str, str] | None) -> None:
        self._context.record = replace(self.record, name=name, annotations=annotations)
        self.graph.revisit_all()  # the name is part of `Step.family`

    def next_revision(self) -> int:
        self._context.record = replace(self.record, revision=self.record.revision + 1)
        return self.record.revision

    def change_step(self, spec: StepSpec) -> None:
        """Gives a step new options, unless nothing will ever run with them."""
        step = self.steps[spec.name]
        if self._takes_changes(step):
            self.step_specs[spec.name] = spec
            step.change_spec(spec)

    def begin_update(
        self, steps: Iterable[Step], changes: StepChanges, *, shared_env: bool = False
    ) -> None:
        """Raises Refuse if the update makes the job too large, or else stores what is job-wide."""
        specs = [step.spec for step in steps if self._takes_changes(step)]
        added_env, size = updates.check(
            self.spec, self.record.size, specs, changes, shared_env=shared_env
        )
        self._context.record = replace(self.record, size=size)
        if added_env is not self.spec.added_env:
            self.spec = self.spec.model_copy(update={"added_env": added_env})

    def _takes_changes(self, step: Step) -> bool:
        lends_to_cleanup = step.order == 0 and self.spec.node_cleanup is not None
        return step.table.counts[State.FINISHED] < step.table.size or lends_to_cleanup

    # Stopping and requeuing the whole job.

    def stop(self, stop: Stop) -> int:
        """Begins to stop the job, and returns how many tasks on nodes that reaches.

        The workers hear of it in one broadcast, whatever the size of the job. The node actors are
        told too, so that they can repeat the order to a worker that missed the broadcast. Queued
        tasks are left as they are: they cannot start while the job has a stop.
        """
        self._context.record = replace(self.record, stop=stop)
        self.graph.revisit_all()
        why = Details(by=stop.by, message=describe_stop(stop))
        if self.record.state is State.STOPPING:
            self.events.add_for_job("job.stopping", why)
        else:
            self._become(State.STOPPING, why)

        selections = [
            Selection(step, step.placed())
            for step in self.steps.values()
            if step.table.placed and (stop.force or not step.spec.always)
        ]
        # By node, the attempts that the broadcast reaches without a change to any task's phase:
        # hooks, and with `let_run`, tasks that are only to be recalled if they have not started.
        others: dict[str, list[Attempt]] = defaultdict(list)
        for run in self.hooks.running():
            if stop.force or run.step == SETUP_STEP:
                others[run.node].append(self.hooks.attempt(run))
        reached = 0
        for selection in selections:
            if stop.let_run:
                for at, status in selection.step.table.placed.items():
                    assert status.node is not None
                    others[status.node].extend(selection.step.attempts(range(at, at + 1), status))
            else:
                reached += selection.stop(stop, placed_only=True)

        job, order = self.record, order_for(stop)
        self.halt(selections, broadcast=True)
        for node, attempts in others.items():
            self.emit(TellNode(node, Halt(attempts, order, broadcast=True)))
        if reached or others:
            cancel = CancelJob(
                cluster=self._cluster, job=job.id, generation=job.generation, order=order
            )
            self.emit(Publish(addresses.ALL_WORKERS, cancel))
        return reached if stop.force else reached + self._apply_to_always_steps(stop)

    def _apply_to_always_steps(self, stop: Stop) -> int:
        """Deals with the `always` steps, which the broadcast of an unforced stop spares.

        A requeue stops them separately. After any other stop they are to run, even if held.
        """
        reached = 0
        if stop.kind is StopKind.REQUEUE:
            for step in (step for step in self.graph.always_steps if step.table.placed):
                selection = Selection(step, step.placed())
                reached += selection.stop(stop, placed_only=True)
                self.halt([selection])
        elif self.record.started and self.record.hold and self.graph.always_steps:
            self.work.add(ReleaseAlways(stop.by))
        return reached

    def stop_and_requeue(self, stop: Stop, except_causes: tuple[Cause, ...]) -> int:
        """Does what `stop` does. When its tasks have stopped, `advance` queues the job again."""
        self._context.record = replace(self.record, except_causes=except_causes)
        return self.stop(stop)

    def requeue_once_stopped(self, stop: Stop, except_causes: tuple[Cause, ...]) -> None:
        """Turns the stop that is under way into a requeue. The nodes need no new order."""
        job = self.record
        stop = stop.model_copy(update={"force": bool(job.stop and job.stop.force)})
        self._context.record = replace(job, stop=stop, except_causes=except_causes, spared={})
        self.graph.revisit_all()
        self.events.add_for_job("job.stopping", Details(by=stop.by, message="requeue"))

    def spare_from_requeue(self, canceled: list[Selection]) -> None:
        """Keeps a requeue of the job that is under way from undoing a later cancel of tasks."""
        job = self.record
        if not job.stop or job.stop.kind is not StopKind.REQUEUE:
            return
        spared = dict(job.spared)
        for selection in (each for each in canceled if each.affected):
            step = selection.step
            attempts = (attempt for each in selection.affected.values() for attempt in each)
            positions = (step.span_of(attempt).start for attempt in attempts)
            spared[step.spec.name] = (*spared.get(step.spec.name, ()), *positions)
        self._context.record = replace(job, spared=spared)

    def reopen(self, requeue: Stop) -> None:
        """Queues a job that has ended or stopped, as a new generation."""
        self._context.record = replace(
            self.record,
            generation=self.record.generation + 1,
            stop=None,
            ended=None,
            except_causes=(),
            spared={},
            failing=False,
        )
        self.hooks.forget_setups()
        self.graph.revisit_all()
        for step in self.steps.values():
            step.clear_exclusions()
        self._become(State.QUEUED, Details(by=requeue.by, message=requeue.message or "requeued"))

    # What follows from a change.

    def mark_started(self, now: Now) -> None:
        """Notes that a task has started. After an outage, starts arrive in any order."""
        if self.record.started is None or now.wall < self.record.started:
            self._context.record = replace(self.record, started=now.wall)
            if self.record.stop:  # its `always` steps have something to tidy after all
                self.graph.revisit_all()
        if self.record.state in (State.QUEUED, State.HELD):
            self._become(State.RUNNING, Details())

    def note_change(self, wall: float) -> None:
        """Notes a date before which the job cannot be said to have ended."""
        if wall > self.record.last_change:
            self._context.record = replace(self.record, last_change=wall)

    def backdate(self, wall: float) -> None:
        """Dates the events so far, because they come of news that an outage has delayed.

        If that news ends the job, the job has ended at its last change, and not now.
        """
        self.emit(*self.events.take(wall))
        self._is_news_late = True

    def _refresh_graph(self, budget: Budget) -> list[Step]:
        """Brings the graph up to date, and returns the steps that it updated."""
        updated = self.graph.refresh(budget)
        self._unannounced |= dict.fromkeys(updated)
        self._unflushed |= dict.fromkeys(updated)
        return updated

    def take_changed_steps(self) -> Iterable[Step]:
        """Returns the steps whose demand may have changed since the last call."""
        changed, self._unannounced = self._unannounced, {}
        return changed

    def advance(self, budget: Budget, now: Now) -> None:
        """Applies failure limits. Once every step is over, it cleans up, then ends or requeues."""
        while updated := self._refresh_graph(budget):
            for step in updated:
                self._apply_failure_limits(step, now)
        job = self.record
        is_mid_request = self.work.acts and self.work.acts[0].cursor and not self.work.acts[0].done
        if job.state.ended or self.graph.pending or is_mid_request or not self.is_settled:
            return
        self.events.start_group()
        if job.stop and job.stop.force:
            self.hooks.skip_cleanups("the job was stopped with --force")
        elif why := self._why_undeliverable(next(iter(self.steps.values()))):
            self.hooks.skip_cleanups(why)  # they would run in the first step's environment
        if not any(run.step == SETUP_STEP for run in self.hooks.running()):
            for cleanup in self.hooks.begin_cleanups():
                self._assign_hook(cleanup)
        if self.hooks.running():
            if job.state is not State.STOPPING:
                self._become(State.STOPPING, Details(message="cleaning up"))
        elif job.stop and job.stop.kind is StopKind.REQUEUE:
            self.reopen(job.stop)
            self.work.add(RequeueFailed(job.stop, job.except_causes, dict(job.spared)))
        else:
            self._end(now)

    def _apply_failure_limits(self, step: Step, now: Now) -> None:
        """Stops the job if a critical step has failed, or the step if it has reached its limit."""
        job, failures, is_new = self.record, step.table.own_failures, step.has_new_failures()
        if not failures or job.state.ended or (job.stop and not step.spec.always):
            return
        name = task_id(job.id, step.spec.name, None)
        if is_new and step.spec.critical and failures > step.tolerance and not job.stop:
            self.events.start_group()
            self._context.record = replace(job, failing=True)
            self.stop(system_cancel(f"{name} is critical, and has failed", now, whole_job=True))
        elif step.reached_max_failures:
            going = [at for at, s in step.table.placed.items() if not (s.stop or s.abandoned)]
            if going:
                self.events.start_group()
                why = f"{name} has reached max_failures, which is {step.spec.max_failures}"
                selection = Selection(step, [range(at, at + 1) for at in sorted(going)])
                selection.stop(system_cancel(why, now, whole_step=True), placed_only=True)
                self.halt([selection])

    def _end(self, now: Now) -> None:
        ended = min(self.record.last_change, now.wall) if self._is_news_late else now.wall
        job = self._context.record = replace(self.record, ended=ended)
        if job.stop:
            asked_for = State.CANCELED if job.stop.kind is StopKind.CANCEL else State.FINISHED
            why = Details(by=job.stop.by, message=job.stop.message)
            self._become(State.FAILED if job.failing else asked_for, why)
        else:
            failed = has_failed(self.steps.values())
            self._become(State.FAILED if failed else State.FINISHED, Details())
        self.emit(*self.events.take(ended))

    def _become(self, state: State, why: Details) -> None:
        check_transition(JOB_TRANSITIONS, self.record.state, state)
        self._context.record = replace(self.record, state=state)
        self.events.add_for_job(f"job.{event_name(state)}", why)
        self.events.start_group()

    # Saving.

    def flush(self, now: Now) -> None:
        """Emits the writes for all that has changed since the last flush."""
        self._update_state()
        hooks = self.hooks
        self._context.record = replace(
            self.record,
            counts=self._context.totals.counts.copy(),
            parents=self.graph.parent_verdicts.copy(),
            hooks=tuple(hooks.runs),
            setups=hooks.setups.copy(),
            lost_setups=hooks.lost_setups,
            to_clean=tuple(hooks.to_clean),
        )
        steps, self._unflushed = self._unflushed, {}
        if any(step.spec is not self.spec.steps[step.order] for step in steps):
            self.spec = self.spec.model_copy(update={"steps": tuple(self.step_specs.values())})
            self._context.record = with_shared_options(self.record, self.spec)
        self.emit(*self._new_notices(now))
        if self.record != self._saved:
            self._saved = self.record
            self.emit(self.record)
        if self.spec is not self._saved_spec:
            self._saved_spec = self.spec
            self.emit(SaveSpec(self.record.id, self.spec))
        for step in steps:
            self.emit(*step.flush())
        if (work := self._unfinished_work()) != self._saved_work:
            self._saved_work = work
            self.emit(SaveWork(self.record.id, work))

    def _unfinished_work(self) -> JobWork | None:
        if not self.has_work:
            return None
        todo, unsettled = self.work, not self.graph.is_settled
        mass_changes, acts = tuple(todo.mass_changes), tuple(todo.acts)
        return JobWork(
            todo.linked, mass_changes, todo.cursor, acts, unsettled, self.dependents.fan_out
        )

    def _update_state(self) -> None:
        """Chooses among `queued`, `held` and `running`, once a batch so that it does not flap."""
        if (state := self.present_state()) is not self.record.state:
            self._become(state, Details())

    def _new_notices(self, now: Now) -> Iterator[Effect]:
        if not self.spec.notify:
            return
        told, true = self.record.told, notices.true_occasions(self.record, self.spec.notify)
        self._context.record = replace(self.record, told=true)
        for occasion in true:
            if occasion not in told:
                steps, hold = self.graph.steps, self.first_hold()
                yield notices.compose(self.record, steps, occasion, hold, now.wall)


def with_shared_options(record: JobRecord, spec: JobSpec) -> JobRecord:
    """Returns the record with the partition and the project that all of the job's steps share."""
    partitions = {step.partition for step in spec.steps}
    projects = {step.project for step in spec.steps}
    partition = partitions.pop() if len(partitions) == 1 else None
    project = projects.pop() if len(projects) == 1 else None
    if (partition, project) == (record.partition, record.project):
        return record
    return replace(record, partition=partition, project=project)


def first_work(record: JobRecord, spec: JobSpec) -> JobWork:
    """Returns what a job has to do when it has been submitted."""
    mass_changes: list[MassChange] = []
    if spec.begin is not None and spec.begin > record.submitted:
        mass_changes.append(Defer())
    if record.hold:
        mass_changes.append(HoldAll(record.hold))
    return JobWork(0 if spec.joins() or spec.once else None, tuple(mass_changes))


def system_cancel(
    message: str, now: Now, *, whole_job: bool = False, whole_step: bool = False
) -> Stop:
    """Returns a cancel that hopq makes by itself."""
    return Stop(
        kind=StopKind.CANCEL,
        by=SYSTEM,
        at=when(now.wall),
        message=message,
        whole_job=whole_job,
        whole_step=whole_step,
    )
