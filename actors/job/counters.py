"""Counts, as a step's tasks change, what the metrics need to know about them."""

from datetime import datetime

from actors.model.counting import add_count
from actors.model.effects import TransitionCounts
from actors.model.task import Ended, Running, Stopping, TaskStatus
from broker.protocol.states import Cause, HoldKind, State, StopKind


class StepCounters:
    """The counters of one step. A batch that is rolled back loses its step, and so its counts."""

    __slots__ = ("_transitions", "deferred", "holds", "stops")

    def __init__(self) -> None:
        self.holds: dict[tuple[HoldKind, Cause | None], int] = {}  # the held tasks
        # The tasks that are stopping, by the time and the grace period of the request.
        self.stops: dict[tuple[datetime, float | None], int] = {}
        self.deferred = 0  # the queued tasks whose time to begin or to retry has not come
        self._transitions: TransitionCounts | None = None

    def count_status(self, status: TaskStatus, state: State, tasks: int) -> None:
        """Counts tasks that have come to have this status, or with a negative number, left it."""
        if state is State.QUEUED:
            if status.not_before is not None:
                self.deferred += tasks
        elif state is State.HELD and (hold := status.hold):
            add_count(self.holds, (hold.kind, hold.cause), tasks)
        elif state is State.STOPPING and (stop := status.stop):
            add_count(self.stops, (stop.at, 0 if stop.force else stop.grace), tasks)

    def count_transition(self, old: TaskStatus, new: TaskStatus, tasks: int) -> None:
        """Counts tasks whose public state has changed."""
        counts = self._transitions = self._transitions or TransitionCounts()
        if isinstance(new.phase, Running):
            counts.started += tasks
            counts.first_started += tasks * (new.attempt == 1)
            return
        if isinstance(old.phase, Stopping):
            add_count(counts.stopped, old.phase.stop.at, tasks)
        if new.state in (State.QUEUED, State.HELD) and (cause := _requeue_cause(old, new)):
            add_count(counts.requeued, cause, tasks)

    def take_transitions(self) -> TransitionCounts | None:
        counts, self._transitions = self._transitions, None
        return counts


def _requeue_cause(old: TaskStatus, new: TaskStatus) -> str | None:
    """Returns why a task is back in the queue, if that counts as a requeue."""
    match old.visible_phase:
        case Running() if new.cause is Cause.NODE_LOST:
            return "node_lost"
        case Running() | Stopping() if new.failures > old.failures:
            return "retry"
        case Stopping(stop=stop) if stop.preempted_for:
            return "preempted"
        case Stopping(stop=stop) if stop.kind is StopKind.REQUEUE:
            return "request"
        case Ended():
            return "request"
    return None
