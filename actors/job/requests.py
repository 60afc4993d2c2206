"""Carries out a user's request on one job, such as a cancel, a requeue, a hold or an update.

Each kind of request has a `RequestHandler`. The short ones are in this module.
"""

from dataclasses import replace
from functools import cached_property
from typing import assert_never

from actors.job.controls import Selection, overruling
from actors.job.event_buffer import Details
from actors.job.job import Job
from actors.job.request_handler import RequestHandler, with_note
from actors.job.requeue_handler import HoldRequeued, RequeueHandler
from actors.job.update_handler import UpdateHandler
from actors.model.effects import TellNode
from actors.model.messages import Now, SendSignal
from actors.model.settings import SchedulerSettings
from actors.model.work import Act, Budget
from broker.protocol.requests import (
    Action,
    Cancel,
    Finish,
    HoldTasks,
    Refuse,
    Release,
    Requeue,
    Signal,
    Update,
)
from broker.protocol.states import HoldKind, State, StopKind
from broker.protocol.units import counted
from broker.protocol.views import Hold, Outcome, Stop

_ADMIN_HOLD = "it has an admin hold, which only an administrator can lift"


def go_on(job: Job, act: Act, budget: Budget, settings: SchedulerSettings, now: Now) -> Act:
    """Takes a request as far as the budget goes, and returns how it stands then."""
    try:
        act = _handler(job, act, settings).go_on(budget)
    except Refuse as refusal:
        refused = Outcome(id=str(act.request.ids[0]), error=str(refusal))
        return replace(act, outcome=refused, done=True)
    if act.outcome and act.outcome.changed:
        job.note_change(now.wall)
    return act


def _handler(job: Job, act: Act, settings: SchedulerSettings) -> RequestHandler[Action]:
    match request := act.request:
        case Cancel() | Finish():
            return _Stop(job, act, request, settings)
        case Requeue():
            kind = HoldRequeued if act.outcome else RequeueHandler
            return kind(job, act, request, settings)
        case HoldTasks():
            return _Hold(job, act, request, settings)
        case Release():
            return _Release(job, act, request, settings)
        case Signal():
            return _Signal(job, act, request, settings)
        case Update():
            return UpdateHandler(job, act, request, settings)
        case _:
            assert_never(request)


class _Stop(RequestHandler[Cancel | Finish]):
    @cached_property
    def _stop(self) -> Stop:
        request = self.request
        if isinstance(request, Finish):
            return self.new_stop(StopKind.FINISH, request.grace)
        return self.new_stop(StopKind.CANCEL, request.grace, request.force, request.let_run)

    def begin(self) -> Outcome | None:
        job, record = self.job, self.job.record
        if not self.is_whole_job:
            if self._stop.let_run:
                raise Refuse("invalid", "--let-run is for a whole job")
            return None
        if ruling := None if record.state.ended else overruling(record.stop, self._stop):
            self.count(job.stop(ruling))
            self.act = replace(self.act, changed=True, stopping=job.has_live_tasks())
        return self.outcome(f"is already {record.state}")

    def apply(self, selections: list[Selection]) -> None:
        self.count(sum(selection.stop(self._stop) for selection in selections))
        self.job.halt(selections)
        if self._stop.kind is StopKind.CANCEL:
            self.job.spare_from_requeue(selections)
        if any(selection.affected for selection in selections):
            self.act = replace(self.act, stopping=True)

    def finish(self) -> Outcome:
        return self.outcome("has already ended or is stopping")


class _Hold(RequestHandler[HoldTasks]):
    @cached_property
    def _hold(self) -> tuple[Hold, bool]:
        return self.new_hold(admin=self.request.admin, for_owner=self.request.for_owner)

    def begin(self) -> Outcome | None:
        if self.request.admin and not self.is_admin:
            raise Refuse("forbidden", "only an administrator can place an admin hold")
        if (state := self.job.record.state).ended:
            return self.outcome(f"is in a job that is already {state}")
        self.act = replace(self.act, changed=self.hold_job(*self._hold))
        return None

    def apply(self, selections: list[Selection]) -> None:
        hold, overrules = self._hold
        self.count(sum(selection.hold(hold, overrules=overrules) for selection in selections))
        self.job.halt(selections)

    def finish(self) -> Outcome:
        outcome, (hold, _) = self.outcome("is held already, or is not waiting to run"), self._hold
        if not (self.act.changed and self.job.count(State.RUNNING, State.STOPPING)):
            return outcome
        if not self.act.tasks:  # the history would otherwise not show the hold
            why = Details(
                by=self.by, message=": ".join(filter(None, [f"{hold.kind} hold", hold.message]))
            )
            self.job.events.add_for_job("job.hold_placed", why)
        return with_note(outcome, "running tasks go on, and are held only if they are queued again")


class _Release(RequestHandler[Release]):
    def begin(self) -> None:
        hold = self.job.record.hold
        if hold and hold.kind is HoldKind.ADMIN and not self.is_admin:
            raise Refuse("forbidden", _ADMIN_HOLD)
        if hold and self.is_whole_job:
            self.job.set_hold(None)
            self.act = replace(self.act, changed=True)

    def apply(self, selections: list[Selection]) -> None:
        for selection in selections:
            self.count(selection.release(self.by, self.is_admin, self.request.message))
            self.act = replace(self.act, kept=self.act.kept + selection.kept_by_admin)

    def finish(self) -> Outcome:
        job, kept, outcome = self.job, self.act.kept, self.outcome("is not held")
        if kept and not outcome.changed:
            raise Refuse("forbidden", _ADMIN_HOLD)
        if self.act.changed and not outcome.tasks:
            job.events.add_for_job(
                "job.hold_lifted", Details(by=self.by, message=self.request.message)
            )
        if outcome.tasks:
            job.hooks.forgive_failed_setups()
            if not job.count(State.HELD):  # the whole job has been released, task by task
                job.set_hold(None)
        if kept:
            return with_note(outcome, f"an admin hold keeps {counted(kept, 'task')}")
        return outcome


class _Signal(RequestHandler[Signal]):
    def apply(self, selections: list[Selection]) -> None:
        request = self.request
        why = Details(by=self.by, message=f"SIG{request.signal}")
        for selection in selections:
            self.count(selection.add_event("task.signaled", why, [State.RUNNING, State.STOPPING]))
            for (node, _), attempts in selection.affected.items():
                self.job.emit(TellNode(node, SendSignal(attempts, request.signal, request.id)))

    def finish(self) -> Outcome:
        if not self.act.tasks and not self.is_filtered:
            raise Refuse("refused", "it has no running task to signal")
        return self.outcome("has no running task to signal")
