"""Where a task goes when it leaves its node or the queue: to its end, a hold, or the queue again.

Reports from nodes (`outcomes.py`) and users' requests (`controls.py`) both end up here. Each
function records the event, and returns the status for `TaskTable.apply` to check and put in place.
"""

from dataclasses import replace

from actors.job.event_buffer import Details
from actors.job.scatter import Span
from actors.job.step import Step
from actors.model.task import Ended, TaskStatus, queued
from broker.protocol.states import Cause, State, StopKind
from broker.protocol.views import Hold, Stop


def end(
    step: Step, span: Span, status: TaskStatus, state: State, why: Details, stop: Stop | None = None
) -> TaskStatus:
    """Ends the tasks in `state`. Unless they have finished they keep their hold, for a requeue."""
    step.add_event(f"task.{state}", span, why)
    hold = None if state is State.FINISHED else status.hold
    return status.off_node(Ended(state, stop, hold, status.awaits))


def add_hold_event(step: Step, span: Span, status: TaskStatus, hold: Hold) -> None:
    step.add_event("task.held", span, _hold_details(status, hold))


def _hold_details(status: TaskStatus, hold: Hold) -> Details:
    attempt = status.attempt if status.node and hold.cause else None
    message = f"{hold.kind} hold" + (f": {hold.message}" if hold.message else "")
    return Details(attempt, hold.node, hold.by, hold.cause, message)


def _held_on_return(held: Details, why: Details) -> Details:
    """Adds to a hold's event what brought the tasks back, since no `task.queued` will say it."""
    if why.cause in (Cause.NODE_LOST, Cause.PREEMPTED):
        return why._replace(by=held.by, message=f"{held.message}; {why.message}")
    if why.by and why.message:
        return held._replace(message=f"{held.message}; requeued by {why.by}: {why.message}")
    return held


def hold_off_node(step: Step, span: Span, status: TaskStatus, hold: Hold) -> TaskStatus:
    """Puts tasks whose attempt is over back in the queue, under a new hold."""
    add_hold_event(step, span, status, hold)
    return status.off_node(queued(hold))


def back_to_queue(
    step: Step, span: Span, status: TaskStatus, why: Details, not_before: float | None = None
) -> TaskStatus:
    """Puts the tasks back in the queue. They are held there if they or their job have a hold."""
    hold = status.hold or step.job.hold
    if hold is None:
        step.add_event("task.queued", span, why)
    elif status.state is not State.HELD:
        step.add_event("task.held", span, _held_on_return(_hold_details(status, hold), why))
    return status.off_node(queued(hold, status.awaits, not_before))


def complete_stop(step: Step, span: Span, status: TaskStatus, stop: Stop, ran: bool) -> TaskStatus:
    """Gives the tasks the fate that `stop` asked for, now that there is no attempt to wait for.

    `ran` says whether the stop cut an attempt short. A canceled task that ran is `failed`, and one
    that did not is `canceled`. A stop of a whole job or step leaves a task that did not run in the
    queue, with the tasks that were never dispatched. A preempted task is queued again, unless it is
    interactive and ran: its session cannot be repeated, so it is `failed`.
    """
    cause = Cause.PREEMPTED if stop.preempted_for else None
    why = Details(by=stop.by, cause=cause, message=stop.message)
    if ran:
        why = why._replace(attempt=status.attempt, node=status.node)
    elif not (stop.kind is StopKind.FINISH and status.attempt):  # that one shows its last attempt
        status = step.with_present_options(status)
    if stop.preempted_for and ran and step.spec.is_interactive:
        return end(step, span, replace(status, cause=cause), State.FAILED, why, stop)
    if stop.kind is StopKind.REQUEUE or ((stop.whole_job or stop.whole_step) and not ran):
        return back_to_queue(step, span, replace(status, cause=None), why)
    if stop.kind is StopKind.FINISH:
        return end(step, span, replace(status, cause=None), State.FINISHED, why, stop)
    state, why = State.FAILED if ran else State.CANCELED, why._replace(cause=Cause.CANCELED)
    return end(step, span, replace(status, cause=Cause.CANCELED), state, why, stop)
