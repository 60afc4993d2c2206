"""What each kind of report from a node does to the tasks that it is about."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from actors.job import endings
from actors.job.event_buffer import Details
from actors.job.step import Step
from actors.model.messages import SYSTEM, Loss, Now
from actors.model.records import Attempt
from actors.model.settings import SchedulerSettings
from actors.model.task import (
    Abandoned,
    Blocked,
    Dispatched,
    Ended,
    Queued,
    Ready,
    Running,
    Stopping,
    TaskStatus,
    queued,
)
from actors.model.transitions import Trigger
from broker.protocol.attempts import Result
from broker.protocol.states import Cause, HoldKind, State
from broker.protocol.units import format_duration, format_signal
from broker.protocol.views import Hold, Stop, when

_FIRST_RETRY_DELAY = 1.0
_MAX_RETRY_DELAY = 600.0
_HOW_STOPPED = {
    "killed": "it was killed",
    "unkillable": "a process of it could not be killed",
}
# The causes that a keeper gives an attempt which has exited, or met a limit, before any stop order.
_OWN_ENDINGS = (None, Cause.EXIT_CODE, Cause.SIGNAL, Cause.TIME_LIMIT, Cause.OUT_OF_MEMORY)


def describe_failure(result: Result) -> str | None:
    """Says in a few words how an attempt failed. Returns None if it did not fail."""
    if result.error:
        return result.error
    if result.cause is Cause.TIME_LIMIT:
        return "it reached its time limit"
    if result.signal:
        return f"ended by {format_signal(result.signal)}"
    return f"exit code {result.exit_code}" if result.exit_code else None


def deciding_stop(status: TaskStatus, result: Result) -> Stop | None:
    """Returns the stop that decides what becomes of a task whose attempt has this result.

    A person's request decides even if it came too late. A preemption that came too late does not:
    a task that had finished must not run again, and a failure of its own must count.
    """
    stop = status.stop
    return None if stop and stop.preempted_for and result.cause in _OWN_ENDINGS else stop


def started(step: Step, node: str, number: int, tasks: range, now: Now) -> None:
    """Attempt `number` of each of these tasks has started on `node`."""

    def change(span: range, status: TaskStatus) -> TaskStatus:
        if status.abandoned:
            return status
        step.add_event("task.started", span, Details(number, node))
        if isinstance(status.phase, Stopping):  # the launch was ahead of the request to stop
            return status
        # A person's hold came too late for this attempt, but is kept for any that follows.
        hold = status.hold
        if hold and hold.kind is HoldKind.SYSTEM:
            hold = None
        return replace(status, phase=Running(node, now.steady, hold), cause=None)

    step.table.apply(Trigger.START, tasks, change)
    step.note_start(node)


def ending_of(result: Result) -> object:
    """Returns all that `ended` reads of a result, except its run time."""
    return (
        result.cause, result.exit_code, result.signal, result.error, result.node_fault,
        result.stopped,
    )  # fmt: skip


def ended(
    step: Step,
    node: str,
    tasks: range,
    results: Sequence[Result],
    settings: SchedulerSettings,
    now: Now,
) -> None:
    """The attempts of these tasks are over. They must have the same number and `ending_of`."""
    result = results[0]

    def change(span: range, status: TaskStatus) -> TaskStatus:
        phase = status.phase
        if isinstance(phase, Abandoned):
            return replace(status, phase=phase.then)
        if isinstance(phase, Stopping) and deciding_stop(status, result):
            if how := _HOW_STOPPED.get(result.stopped or ""):
                step.add_event("task.killed", span, Details(result.attempt, node, message=how))
            ran = result.cause is not Cause.LAUNCH_FAILED
            return endings.complete_stop(step, span, status, phase.stop, ran)
        if result.cause is Cause.LAUNCH_FAILED:
            return _launch_failed(step, span, status, node, result, settings, when(now.wall))
        if result.cause is Cause.NODE_LOST:
            return _lost(step, span, status, result.error or "it was lost", True, settings, now)
        run_times = [results[position - tasks.start].run_time for position in span]
        for seconds in run_times:
            step.stats.add_result(node, seconds, result.cause is None)
        why = Details(result.attempt, node, cause=result.cause, message=describe_failure(result))
        if result.cause:
            return _failed(step, span, status, why, now)
        step.note_successes(node, run_times)
        if status.failed_on:
            status = replace(status, failed_on=None)
        return endings.end(step, span, status, State.FINISHED, why)

    trigger = Trigger.FAIL_LAUNCH if result.cause is Cause.LAUNCH_FAILED else Trigger.EXIT
    step.table.apply(trigger, tasks, change)


def returned(step: Step, node: str, attempt: Attempt) -> None:
    """The attempt never started and never will, so the task's next attempt gets its number."""

    def change(span: range, status: TaskStatus) -> TaskStatus:
        match status.phase:
            case Abandoned(then=then):
                status = replace(status, phase=then)
            case Stopping(stop=stop):
                status = endings.complete_stop(step, span, status, stop, ran=False)
            case _:
                status = replace(status, phase=queued(status.hold))
        return replace(status, attempt=attempt.number - 1)

    step.table.apply(Trigger.RETURN, step.span_of(attempt), change)
    step.stats.end_backlog(node)


def lost(step: Step, node: str, loss: Loss, settings: SchedulerSettings, now: Now) -> None:
    """The attempt is gone or frozen, and left no result."""

    def change(span: range, status: TaskStatus) -> TaskStatus:
        match status.phase:
            case Abandoned(then=then):
                return replace(status, phase=then)
            case Stopping(stop=stop):
                return endings.complete_stop(step, span, status, stop, _may_have_run(step, loss))
            case _:
                return _lost(step, span, status, loss.why, loss.start is not None, settings, now)

    step.table.apply(Trigger.LOSE, step.span_of(loss.attempt), change)
    step.stats.end_backlog(node)


def abandoned(step: Step, loss: Loss) -> None:
    """The attempt is under a forced stop, and its node cannot be reached, so the stop ends now."""

    def change(span: range, status: TaskStatus) -> TaskStatus:
        phase = status.phase
        if isinstance(phase, Abandoned):
            return status
        assert isinstance(phase, Stopping)
        status = endings.complete_stop(step, span, status, phase.stop, _may_have_run(step, loss))
        assert isinstance(status.phase, Queued | Ended)
        return replace(status, phase=Abandoned(phase.node, status.phase))

    step.table.apply(Trigger.ABANDON, step.span_of(loss.attempt), change)


def reclaim(step: Step, node: str, attempt: Attempt) -> bool:
    """Takes a lost attempt back, and says whether it did.

    It does not if the task has been stopped, or a later attempt has been dispatched.
    """

    def change(span: range, status: TaskStatus) -> TaskStatus:
        is_the_latest = (status.attempt, status.cause) == (attempt.number, Cause.NODE_LOST)
        if not (is_the_latest and isinstance(status.phase, Ready | Blocked)):
            return status
        why = Details(attempt.number, node, message="its node came back")
        step.add_event("task.resumed", span, why)
        phase, losses = Dispatched(node, status.hold), max(status.losses - 1, 0)
        return replace(status, phase=phase, cause=None, failed_on=None, losses=losses)

    if not step.may_start or not step.throttle_room:
        return False
    return bool(step.table.apply(Trigger.RECLAIM, step.span_of(attempt), change))


def hold_queued_tasks(step: Step, spans: list[range], hold: Hold) -> None:
    """Holds those of these tasks that wait for a node, because no node can launch them."""

    def change(span: range, status: TaskStatus) -> TaskStatus:
        if status.hold or not isinstance(status.phase, Queued):
            return status
        endings.add_hold_event(step, span, status, hold)
        return status.with_hold(hold)

    for span in spans:
        step.table.apply(Trigger.HOLD, span, change)


def _may_have_run(step: Step, loss: Loss) -> bool:
    # A task that must start at most once is never queued again as though it had not started.
    return loss.start is not None or bool(step.spec.starts_once)


def _failed(step: Step, span: range, status: TaskStatus, why: Details, now: Now) -> TaskStatus:
    """Ends tasks whose attempt has failed, or defers them if they have retries left."""
    spec, failures = step.spec, status.failures + 1
    status = replace(status, cause=why.cause, failed_on=status.node, failures=failures)
    retries = 0 if spec.starts_once or why.cause is Cause.CANCELED else spec.retries or 0
    if failures > retries or step.stopped:
        return endings.end(step, span, status, State.FAILED, why)
    first = _FIRST_RETRY_DELAY if spec.retry_delay is None else spec.retry_delay
    delay = max(min(first * 2.0 ** min(failures - 1, 40), _MAX_RETRY_DELAY), first)
    retry = f"retry {failures} of {retries}" + (f" in {format_duration(delay)}" if delay else "")
    why = why._replace(message=f"{why.message or why.cause}; {retry}")
    if status.hold or step.job.hold:  # the hold's own event will not say that the task failed
        step.add_event("task.retrying", span, why)
    return endings.back_to_queue(step, span, status, why, now.steady + delay if delay else None)


def _launch_failed(
    step: Step,
    span: range,
    status: TaskStatus,
    node: str,
    result: Result,
    settings: SchedulerSettings,
    at: datetime,
) -> TaskStatus:
    """Holds tasks that could not be started. `auto_release` lifts that if the node was at fault."""
    error = result.error or "it could not be started"
    status = replace(status, launch_failures=status.launch_failures + 1, failed_on=node)
    if not result.node_fault and node not in step.record.launched_on:
        step.exclude(node, error)  # the fault is the job's own, or a mount that this node lacks
    if status.state is State.HELD:  # someone held the task meanwhile, and their hold stays
        step.add_event("task.launch_failed", span, Details(status.attempt, node, message=error))
        return status.off_node(queued(status.hold))
    hold = system_hold(Cause.LAUNCH_FAILED, node, error, at)
    status = endings.hold_off_node(step, span, replace(status, cause=Cause.LAUNCH_FAILED), hold)
    used, allowed = status.auto_releases, settings.launch.auto_release
    if not result.node_fault or used >= allowed:
        return status
    why = Details(status.attempt, by=SYSTEM, message=f"auto_release, {used + 1} of {allowed}")
    step.add_event("task.released", span, why)
    return replace(status.with_hold(None), auto_releases=used + 1)


def _lost(
    step: Step,
    span: range,
    status: TaskStatus,
    reason: str,
    has_started: bool,
    settings: SchedulerSettings,
    now: Now,
) -> TaskStatus:
    """Queues tasks whose attempt was lost, unless they must not rerun or are lost too often."""
    node, losses = status.node, status.losses + has_started
    status = replace(status, cause=Cause.NODE_LOST, failed_on=node, losses=losses)
    why = Details(status.attempt, node, cause=Cause.NODE_LOST, message=reason)
    if step.spec.starts_once:
        return endings.end(step, span, status, State.FAILED, why)
    if has_started and losses > settings.liveness.max_losses and not (status.hold or step.job.hold):
        message = f"{reason}; it has been lost {losses} times, and may be what brings nodes down"
        hold = system_hold(Cause.NODE_LOST, node, message, when(now.wall))
        return endings.hold_off_node(step, span, status, hold)
    return endings.back_to_queue(step, span, status, why)


def system_hold(cause: Cause, node: str | None, message: str, at: datetime) -> Hold:
    return Hold(kind=HoldKind.SYSTEM, cause=cause, by=SYSTEM, at=at, node=node, message=message)
