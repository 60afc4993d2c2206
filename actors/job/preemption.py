"""What a preemption means for the job of its victim.

The node actor stops the attempt. The job records that as a requeue, whose `Stop` names the job that
gets the room. So the task comes back at no cost, however its attempt then ends. The exception is an
attempt that had come to an end of its own before the order reached its keeper. An interactive
task does not come back either (see `endings.complete_stop`).
"""

from actors.job.controls import Selection
from actors.job.event_buffer import Details
from actors.job.job import Job
from actors.model.messages import SYSTEM, Now, Preempted
from actors.model.task import Stopping
from broker.protocol.states import StopKind
from broker.protocol.units import format_duration
from broker.protocol.views import Stop, when


def give_way(job: Job, preempted: Preempted, stage_limit: float, now: Now) -> None:
    """Notes that tasks are stopping for another job. An earlier stop of a task still holds."""
    purpose = f"to make room for job {preempted.for_job} of {preempted.for_owner}"
    stop = Stop(
        kind=StopKind.REQUEUE,
        by=SYSTEM,
        at=when(now.wall),
        message=purpose,
        preempted_for=preempted.for_job,
    )
    for attempt in preempted.attempts:
        step = job.steps[attempt.step]
        span = step.span_of(attempt)
        phase = step.table[span.start].phase
        if not isinstance(phase, Stopping):
            Selection(step, [span]).stop(stop, placed_only=True)
        elif not phase.stop.force:
            hurry = f"each stage may now take {format_duration(stage_limit)} at most, {purpose}"
            why = Details(attempt.number, phase.node, SYSTEM, message=hurry)
            step.add_event("task.stopping", span, why)
