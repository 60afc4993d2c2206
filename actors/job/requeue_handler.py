"""Carries out a requeue, which may also give the tasks new resources, or hold them."""

from dataclasses import replace
from functools import cached_property

from actors.job import updates
from actors.job.controls import Selection
from actors.job.event_buffer import Details
from actors.job.request_handler import RequestHandler, with_note
from actors.job.rules import check_rules
from actors.model.task import WAITING_STATES, TaskStatus
from actors.model.work import Act, Cursor
from broker.protocol.requests import Refuse, Requeue, StepChanges
from broker.protocol.states import State, StopKind
from broker.protocol.units import counted
from broker.protocol.views import Outcome, Stop


class RequeueHandler(RequestHandler[Requeue]):
    @cached_property
    def _stop(self) -> Stop:
        return self.new_stop(StopKind.REQUEUE, self.request.grace)

    @property
    def _stops_job(self) -> bool:
        """The job is stopped as a whole, and queues its tasks by itself when they have stopped."""
        return self.is_whole_job and not self.job.record.state.ended

    def begin(self) -> Outcome | None:
        if not self.is_whole_job:
            self._check_job_takes_single_tasks()
        if self.request.changes:
            job = self.job
            check_rules(self.steps, self.request.changes, self.is_admin, self.settings)
            job.begin_update(self.steps, self.request.changes)
            if self.is_whole_job and job.record.stop:
                none_ran = not (job.count(State.FAILED) or job.has_live_tasks())
                self.act = replace(self.act, for_waiting=none_ran)
        elif self._stops_job:
            return self._requeue_live_job()
        return None

    def _check_job_takes_single_tasks(self) -> None:
        job, record = self.job, self.job.record
        if record.state is State.STOPPING:
            raise Refuse("refused", f"job {record.id} is stopping; try again when it has ended")
        if record.state.ended and record.stop and job.count(State.QUEUED, State.HELD):
            raise Refuse(
                "refused",
                f"job {record.id} is {record.state} with tasks that never ran; "
                f"`hopq requeue {record.id}` runs them all",
            )

    def _requeue_live_job(self) -> Outcome:
        job, record, but = self.job, self.job.record, self.request.except_causes
        if record.stop and record.stop.kind is StopKind.REQUEUE:
            return self.outcome("is already being requeued")
        placed = any(step.table.placed for step in job.steps.values())
        if record.state is State.STOPPING and not (record.stop and record.stop.let_run):
            job.requeue_once_stopped(self._stop, but)
        elif placed or job.count(State.FAILED) or record.stop:
            self.count(job.stop_and_requeue(self._stop, but))
        elif self.request.changes:
            update = f"`hopq update {record.id}` changes its resources"
            return self.outcome(f"is already {record.state}, and was not changed; {update}")
        else:
            return self.outcome(f"is already {record.state}")
        self.act = replace(self.act, changed=True)
        return self.outcome()

    def apply(self, selections: list[Selection]) -> None:
        job, request = self.job, self.request
        if request.changes:
            for selection in selections:
                self._change_options(selection.pinned(self._gets_new_options), request.changes)
        if self._stops_job:
            return
        # Once requeued, the tasks no longer match the filter, so they cannot be held later.
        holds_now = request.hold and self.is_filtered
        if holds_now:
            selections = [selection.pinned() for selection in selections]
        for selection in selections:
            self.count(selection.requeue(self._stop, self._states, request.except_causes))
            self.count(0 if job.record.state.ended else selection.stop(self._stop))
        job.halt(selections)
        if holds_now and self.act.tasks:
            _hold_requeued(self, selections)

    @property
    def _states(self) -> list[State]:
        """The states from which a task that has ended is queued again."""
        return [State.FAILED] if self.is_whole_job else [State.FAILED, State.CANCELED]

    def _gets_new_options(self, status: TaskStatus) -> bool:
        if status.state.ended:
            return status.state in self._states and status.cause not in self.request.except_causes
        if status.node is None or status.abandoned:
            return self.act.for_waiting
        return self.is_whole_job or status.stop is None or status.stop.kind is StopKind.REQUEUE

    def _change_options(self, tasks: Selection, changes: StepChanges) -> None:
        """Gives new options to tasks that are about to be requeued.

        Only a time limit can differ within an array, so the other options go to the whole step.
        An attempt that is still running keeps what it has.
        """
        if not tasks.spans:
            return
        job, step, limit = self.job, tasks.step, changes.time_limit
        job.next_revision()
        why = Details(by=self.by, message=updates.describe(changes))
        tasks.add_event("task.updated", why, tuple(State))
        is_array = step.table.size > 1
        if limit:
            tasks.set_next_time_limit(limit if is_array else None)
        if is_array:
            changes = changes.model_copy(update={"time_limit": None})
        if (spec := updates.changed(step.spec, changes, shared_env=False)) != step.spec:
            job.change_step(spec)
            if not self.act.for_waiting:
                waiting = sum(step.table.counts[state] for state in WAITING_STATES)
                waiting -= tasks.pinned(lambda status: status.state in WAITING_STATES).count()
                self.act = replace(self.act, shared_with=self.act.shared_with + waiting)
        self.act = replace(self.act, changed=True)

    def finish(self) -> Outcome:
        outcome = self._requeue_live_job() if self._stops_job else self._reopen_job()
        if waiting := self.act.shared_with:
            others = counted(waiting, "task")
            return with_note(outcome, f"the new resources also go to {others} still waiting")
        return outcome

    def _reopen_job(self) -> Outcome:
        job = self.job
        # In a job that ended by itself with nothing to requeue, no queued task could run.
        if self.is_whole_job and (self.act.tasks or job.record.stop or job.graph.pending):
            self.act = replace(self.act, tasks=job.count(State.QUEUED, State.HELD))
        if self.act.tasks and job.record.state.ended:
            job.reopen(self._stop)
        if self.is_whole_job:
            return self.outcome("has nothing left to run")
        return self.outcome("has no running, failed or canceled task")

    def conclude(self, outcome: Outcome) -> Act:
        if not (self.request.hold and outcome.changed and not self.is_filtered):
            return super().conclude(outcome)
        self.hold_job(*self.new_hold())
        return replace(self.act, outcome=outcome, cursor=Cursor())


class HoldRequeued(RequestHandler[Requeue]):
    """The second round of a requeue that is to hold its tasks."""

    def apply(self, selections: list[Selection]) -> None:
        _hold_requeued(self, selections)

    def finish(self) -> Outcome:
        assert self.act.outcome is not None
        return self.act.outcome


def _hold_requeued(handler: RequestHandler[Requeue], selections: list[Selection]) -> None:
    hold, overrules = handler.new_hold()
    for selection in selections:
        selection.affected.clear()  # their nodes have been told of the requeue
        selection.hold(hold, overrules=overrules, returning=True)
    handler.job.halt(selections)
