"""What a stop, a hold or another request does to the tasks that it names."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

from actors.job import endings
from actors.job.event_buffer import Details
from actors.job.scatter import Span
from actors.job.step import Step
from actors.model.records import Attempt
from actors.model.task import Dispatched, Ended, Queued, Running, Stopping, TaskStatus, queued
from actors.model.transitions import Trigger
from broker.protocol.node_messages import StopOrder
from broker.protocol.requests import TaskFilter
from broker.protocol.states import Cause, HoldKind, State, StopKind
from broker.protocol.views import Hold, Stop


def order_for(stop: Stop) -> StopOrder | None:
    """Returns what workers are told for this stop. With `let_run` they stop nothing."""
    return None if stop.let_run else StopOrder(kind=stop.kind, force=stop.force, grace=stop.grace)


def overruling(old: Stop | None, new: Stop) -> Stop | None:
    """Returns the stop that is in force after `new`, or None if `new` adds nothing to `old`."""
    if old is None or (old.let_run and not new.let_run):
        return new
    if old.kind is StopKind.REQUEUE and new.kind is not StopKind.REQUEUE:
        # The order that is already on its way to the node cannot be softened.
        return new.model_copy(update={"force": new.force or old.force, "let_run": False})
    if new.force and not old.force:
        return new.model_copy(
            update={"whole_job": (old.whole_job or old.whole_step) and new.whole_job}
        )
    return None


def describe_stop(stop: Stop) -> str:
    how = f"{'forced ' * stop.force}{stop.kind}{', letting tasks run' * stop.let_run}"
    return f"{how}: {stop.message}" if stop.message else how


@dataclass
class Selection:
    """Some of one step's tasks: those at the positions in `spans` that match the filter `only`.

    The methods that change the tasks return how many they changed. They send no message. Instead
    they add to `affected`, and the caller tells the nodes.
    """

    step: Step
    spans: list[range]
    only: TaskFilter | None = None
    # The attempts that their nodes must be told about, by node and by the stop that now applies.
    affected: dict[tuple[str, Stop | None], list[Attempt]] = field(
        default_factory=lambda: defaultdict(list)
    )
    kept_by_admin: int = 0  # how many tasks `release` had to leave under an administrator's hold

    def runs(self) -> Iterator[tuple[range, TaskStatus]]:
        """Yields the selected tasks, as runs with their status."""
        runs = (run for whole in self.spans for run in self.step.table.runs(whole))
        return (run for run in runs if self._matches(run[1]))

    def count(self) -> int:
        return sum(len(span) for span, _ in self.runs())

    def pinned(self, wanted: Callable[[TaskStatus], bool] = lambda _: True) -> "Selection":
        """Returns a selection of the tasks that match now, which keeps them when they change."""
        return Selection(self.step, [span for span, status in self.runs() if wanted(status)])

    def stop(self, stop: Stop, *, placed_only: bool = False) -> int:
        """Begins to stop the tasks that are on nodes. Unless `placed_only`, it ends queued ones."""
        step = self.step

        def change(span: Span, status: TaskStatus) -> TaskStatus:
            phase = status.visible_phase
            if isinstance(phase, Ended):
                return status
            if isinstance(phase, Queued):
                if placed_only or stop.kind is StopKind.REQUEUE:
                    return status
                return endings.complete_stop(step, span, status, stop, ran=False)
            ruling = overruling(status.stop, stop)
            if ruling is None:
                return status
            self._affect(span, status, ruling)
            why = Details(status.attempt, phase.node, ruling.by, message=describe_stop(ruling))
            if ruling.preempted_for:
                why = why._replace(cause=Cause.PREEMPTED, message=ruling.message)
            step.add_event("task.stopping", span, why)
            straggling = None if isinstance(phase, Dispatched) else phase.straggling
            return replace(status, phase=Stopping(phase.node, ruling, phase.hold, straggling))

        return self._apply(Trigger.STOP, change)

    def requeue(self, stop: Stop, states: Collection[State], but: Collection[Cause]) -> int:
        """Queues the tasks that have ended in one of `states`, unless their cause is in `but`."""

        def change(span: Span, status: TaskStatus) -> TaskStatus:
            if status.state not in states or status.cause in but:
                return status
            if status.hold and status.hold.kind is not HoldKind.ADMIN:
                status = status.with_hold(None)
            status = replace(
                status, cause=None, failures=0, losses=0, launch_failures=0, auto_releases=0
            )
            why = Details(by=stop.by, message=stop.message or "requeued")
            return endings.back_to_queue(self.step, span, status, why)

        return self._apply(Trigger.REQUEUE, change)

    def hold(self, hold: Hold, *, overrules: bool = False, returning: bool = False) -> int:
        """Holds the tasks that have not started.

        With `overrules`, the hold replaces a hold of another kind. With `returning`, it also
        applies to the tasks that a requeue is stopping, once they are back in the queue.
        """

        def change(span: Span, status: TaskStatus) -> TaskStatus:
            phase = status.visible_phase
            if returning and isinstance(phase, Stopping) and phase.stop.kind is StopKind.REQUEUE:
                return status.with_hold(phase.hold or hold)
            if not isinstance(phase, Queued | Dispatched):
                return status
            if status.hold and not (overrules and hold.kind != status.hold.kind):
                return status
            if isinstance(phase, Dispatched):
                self._affect(span, status, None)
            endings.add_hold_event(self.step, span, status, hold)
            return status.with_hold(hold)

        return self._apply(Trigger.HOLD, change)

    def release(self, by: str, admin: bool, message: str | None) -> int:
        def change(span: Span, status: TaskStatus) -> TaskStatus:
            hold = status.hold
            if hold is None or status.state.ended:
                return status
            if hold.kind is HoldKind.ADMIN and not admin:
                self.kept_by_admin += len(span)
                return status
            if hold.cause is Cause.LAUNCH_FAILED:
                self.step.clear_exclusions()
            self.step.add_event("task.released", span, Details(by=by, message=message))
            if status.state is State.HELD:  # a task that had started keeps its count of losses
                status = replace(status, losses=0)
            return status.with_hold(None)

        return self._apply(Trigger.RELEASE, change)

    def defer(self, until: float) -> int:
        """Keeps the tasks of a new job from starting before this date."""
        return self._apply(
            Trigger.DEFER, lambda _, status: status.off_node(queued(None, status.awaits, until))
        )

    def set_time_limit(self, seconds: float | None) -> int:
        """Gives the tasks a time limit of their own. None puts them under their step's limit."""

        def change(span: Span, status: TaskStatus) -> TaskStatus:
            if status.state is State.FINISHED:
                return status
            if status.node:
                self._affect(span, status, None)
            phase = status.phase
            if isinstance(phase, Running | Stopping):
                phase = replace(phase, straggling=None)
            ran_limit: float | None
            if status.state.ended:  # the new limit is for a requeue
                ran_limit = status.own_limit or 0
            else:  # an attempt gets its step's new limit, but none of the other new options
                ran_limit = self.step.spec.time_limit if status.node and not seconds else None
            return replace(status, phase=phase, time_limit=seconds, ran_limit=ran_limit)

        self.step.note_own_limit(seconds)
        return self._apply(Trigger.AMEND, change)

    def set_next_time_limit(self, seconds: float | None) -> int:
        """Does what `set_time_limit` does, but an attempt that has begun keeps the limit it has."""

        def change(_: Span, status: TaskStatus) -> TaskStatus:
            return replace(status, time_limit=seconds, ran_limit=status.own_limit or 0)

        self.step.note_own_limit(seconds)
        return self._apply(Trigger.AMEND, change)

    def add_event(self, kind: str, details: Details, states: Collection[State]) -> int:
        """Records an event about the tasks in `states`, and returns how many there are.

        The attempts of these tasks that are on nodes are added to `affected`.
        """
        count = 0
        for span, status in self.runs():
            if status.state in states:
                self.step.add_event(kind, span, details)
                count += len(span)
                if status.node:
                    self._affect(span, status, None)
        return count

    def _affect(self, span: Span, status: TaskStatus, stop: Stop | None) -> None:
        assert status.node is not None
        self.affected[status.node, stop].extend(self.step.attempts(span, status))

    def _apply(self, trigger: Trigger, change: Callable[[Span, TaskStatus], TaskStatus]) -> int:
        def filtered(span: Span, status: TaskStatus) -> TaskStatus:
            return change(span, status) if self._matches(status) else status

        return self.step.table.apply_grouped(trigger, self.spans, filtered)

    def _matches(self, status: TaskStatus) -> bool:
        return self.only is None or matches(self.only, status, status.node or status.failed_on)


def matches(only: TaskFilter, status: TaskStatus, node: str | None) -> bool:
    """Says whether a task on `node` passes a filter. A held task has its hold's node and cause."""
    state = status.state
    cause = status.cause if state.ended else None
    if state is State.HELD and status.hold:
        node, cause = status.hold.node, status.hold.cause
    return (
        (not only.states or state in only.states)
        and only.node in (None, node)
        and only.cause in (None, cause)
    )
