"""What the handlers of all requests on a job share: finding the tasks, a slice at a time.

Each kind of request has three parts. `begin` deals with the job as a whole, `apply` changes one
slice of the tasks, and `finish` says what was done. All that one part leaves for the next is in the
`Act`, so a request goes on after a restart.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Generic, TypeVar

from actors.job import selecting
from actors.job.controls import Selection
from actors.job.job import Job
from actors.job.next_tasks import every_task, next_tasks
from actors.job.step import Step
from actors.model.settings import SchedulerSettings
from actors.model.work import Act, Budget, Cursor
from broker.protocol.requests import Action
from broker.protocol.states import HoldKind, State, StopKind
from broker.protocol.units import counted
from broker.protocol.views import Hold, Outcome, Stop, when

R = TypeVar("R", bound=Action, covariant=True)


class RequestHandler(Generic[R]):
    """One slice of one request for one id. Its methods may raise Refuse."""

    def __init__(self, job: Job, act: Act, request: R, settings: SchedulerSettings) -> None:
        self.job = job
        self.act = act
        self.request = request
        self.settings = settings
        (self.selector,) = request.ids
        self.by, self.is_admin = act.caller
        self.is_whole_job = self.selector.is_job and request.only is None
        # The states that each task must be in. A request on a whole job asks that of the job.
        self._task_states = () if self.is_whole_job else request.if_state
        self.is_filtered = request.only is not None or bool(self._task_states)

    @cached_property
    def steps(self) -> list[Step]:
        job = self.job
        if self.selector.is_job:
            return job.graph.steps
        return [job.steps[selecting.step_of(job.step_specs, self.selector).name]]

    def begin(self) -> Outcome | None:
        """Returns the outcome if no task needs to be looked at."""
        return None

    def apply(self, selections: list[Selection]) -> None:
        raise NotImplementedError

    def finish(self) -> Outcome:
        raise NotImplementedError

    def go_on(self, budget: Budget) -> Act:
        selector, steps = self.selector, self.steps
        if self.act.cursor is None:
            selecting.check_indices(selector)
            if outcome := self._check_job_state() or self.begin():
                return self.conclude(outcome)
        parts, rest = next_tasks(steps, self._wanted, self.act.cursor or Cursor(), budget)
        if parts:
            self.apply([self._select(step, spans) for step, spans in parts])
        self.act = replace(self.act, cursor=rest or Cursor(), found=self.act.found or bool(parts))
        if rest:
            return self.act
        if not self.act.found:
            raise selecting.no_such_task(steps[0].spec, selector)
        return self.conclude(self.finish())

    def conclude(self, outcome: Outcome) -> Act:
        return replace(self.act, outcome=outcome, done=True)

    def count(self, tasks: int) -> None:
        self.act = replace(self.act, tasks=self.act.tasks + tasks)

    def outcome(self, unchanged: str | None = None) -> Outcome:
        """`unchanged` is what the user is told about the id if the request changed nothing."""
        act = self.act
        changed = act.changed or act.tasks > 0
        note = None if changed else unchanged
        if act.skipped:
            tasks = f"{counted(act.skipped, 'task')} no longer {_either(self._task_states)}"
            note = f"left alone: {tasks}" if changed else f"was left alone, with {tasks}"
        return Outcome(
            id=str(self.selector),
            changed=changed,
            tasks=act.tasks,
            stopping=act.stopping,
            note=note,
        )

    def new_stop(
        self, kind: StopKind, grace: float | None, force: bool = False, let_run: bool = False
    ) -> Stop:
        return Stop(
            kind=kind,
            by=self.by,
            at=when(self.act.at),
            message=self.request.message,
            force=force,
            grace=grace,
            let_run=let_run,
            whole_job=self.is_whole_job,
        )

    def new_hold(self, *, admin: bool = False, for_owner: bool = False) -> tuple[Hold, bool]:
        """Returns the hold to place, and whether it replaces a hold of another kind."""
        on_anothers_job = self.by != self.job.record.owner and not for_owner
        kind = HoldKind.ADMIN if admin or on_anothers_job else HoldKind.USER
        hold = Hold(kind=kind, by=self.by, at=when(self.act.at), message=self.request.message)
        return hold, kind is HoldKind.ADMIN or (for_owner and self.is_admin)

    def hold_job(self, hold: Hold, overrules: bool) -> bool:
        """Gives the job itself the hold if the request is for all of it, and says if it did."""
        old = self.job.record.hold
        holds = self.is_whole_job and (not old or (overrules and hold.kind != old.kind))
        if holds:
            self.job.set_hold(hold)
        return holds

    def _check_job_state(self) -> Outcome | None:
        """Returns the outcome if the request is for a whole job that has left the wanted states."""
        wanted, state = self.request.if_state, self.job.present_state()
        if not (self.is_whole_job and wanted) or state in wanted:
            return None
        return self.outcome(f"is {state} and not {_either(wanted)}, so it was left alone")

    def _select(self, step: Step, spans: list[range]) -> Selection:
        named = Selection(step, spans, self.request.only)
        if not self._task_states:
            return named
        chosen = named.pinned(lambda status: status.state in self._task_states)
        self.act = replace(self.act, skipped=self.act.skipped + named.count() - chosen.count())
        return chosen

    def _wanted(self, step: Step, index: int) -> Iterable[range]:
        indices = self.selector.indices
        return every_task(step, index) if indices is None else indices.stretches(index)


def _either(states: Iterable[State]) -> str:
    return " or ".join(dict.fromkeys(states))


def with_note(outcome: Outcome, note: str) -> Outcome:
    """Returns the outcome of a request that changed something, with one more remark."""
    return outcome.model_copy(update={"note": "; ".join(filter(None, [outcome.note, note]))})
