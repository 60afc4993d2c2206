"""Hands each item of a node's `AttemptUpdates` to the step or the hook that it is about.

Reports also show which nodes cannot run the job, and this module draws those conclusions.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from actors.job import outcomes, stragglers
from actors.job.event_buffer import Details
from actors.job.job import Job
from actors.job.step import Step
from actors.model.demand import Ran
from actors.model.effects import TellScheduler
from actors.model.messages import AttemptUpdates, Blame, Now
from actors.model.records import Attempt, AttemptRecord, AttemptTerms
from actors.model.settings import SchedulerSettings
from actors.model.task import TaskStatus
from actors.model.work import HoldUnlaunchable
from broker.protocol.attempts import Result
from broker.protocol.ids import HOOK_STEPS
from broker.protocol.states import Cause
from broker.protocol.views import when


def apply(job: Job, updates: AttemptUpdates, settings: SchedulerSettings, now: Now) -> None:
    then = now if updates.at is None else now._replace(wall=max(updates.at, _earliest(job, now)))
    _apply_starts(job, updates, then)
    job.events.start_group()
    _record_freezes(job, updates)
    succeeded_after = _apply_results(job, updates, settings, then)
    _apply_interruptions(job, updates, settings, then)
    if updates.ended or updates.returned or updates.lost or updates.abandoned:
        job.note_change(then.wall)
    if updates.at is not None:
        job.backdate(then.wall)
    _report_run_times(job, updates)
    if job.hooks.lost_setups > settings.liveness.max_losses:
        why = "its node_setup keeps being lost, and may be what brings nodes down"
        hold = outcomes.system_hold(Cause.NODE_LOST, updates.node, why, when(now.wall))
        job.work.add(HoldUnlaunchable(None, hold))
    for step, nodes in succeeded_after.items():
        for culprit in step.stats.newly_to_blame(nodes):
            step.make_last_resort(culprit)
            message = "its tasks fail there, and succeed on other nodes"
            job.events.add_for_job("job.node_avoided", Details(node=culprit, message=message))
            job.emit(TellScheduler(Blame(culprit, job.record.id, job.record.owner)))
        if len(step.record.barred) >= 2 and not step.record.launched_on:
            hold_if_unlaunchable(job, step, now)


def hold_if_unlaunchable(job: Job, step: Step, now: Now) -> None:
    """Holds a step's queued tasks because its launches or its job's set-up keep failing."""
    if step.table.placed and not step.record.launched_on:
        return  # a dispatched task may yet start, and show that its node is fine
    reasons = dict(step.record.barred)
    for node in sorted(job.hooks.nodes_where_setup("failed")):
        run = job.hooks.runs[job.hooks.setups[node]]
        log = job.hooks.attempt(run).task
        reasons[node] = f"node_setup failed ({run.message}); see `hopq logs --stderr {log}`"
    if reasons and not step.stopped:
        job.events.start_group()
        node, why = reasons.popitem()
        hold = outcomes.system_hold(Cause.LAUNCH_FAILED, node, why, when(now.wall))
        job.work.add(HoldUnlaunchable(step.spec.name, hold))


def _apply_starts(job: Job, updates: AttemptUpdates, now: Now) -> None:
    node, over = updates.node, {attempt for attempt, _ in updates.ended}
    tasks: dict[tuple[str, int], list[int]] = defaultdict(list)  # indices, by step and attempt
    for attempt, start in updates.started:
        if attempt not in over:
            job.emit(AttemptRecord(attempt, node, start))
        if attempt.step in HOOK_STEPS:
            job.hooks.started(node, attempt)
        else:
            tasks[attempt.step, attempt.number].append(attempt.array_index)
    if tasks:
        job.mark_started(now)
        if not job.record.state.ended:
            job.hooks.owe_cleanup(node)
    for (name, number), indices in tasks.items():
        step = job.steps[name]
        for span in _consecutive(map(step.spec.indices.position, indices)):
            outcomes.started(step, node, number, span, now)


def _record_freezes(job: Job, updates: AttemptUpdates) -> None:
    """Records freezes and thaws as events. They change no task's phase."""
    for what, attempts, message in (
        ("frozen", updates.frozen, "its node was out of touch until its lease ran out"),
        ("thawed", updates.thawed, "its node has a lease again"),
    ):
        for attempt in attempts:
            why = Details(attempt.number, updates.node, message=message)
            if attempt.step in HOOK_STEPS:
                job.hooks.add_event(attempt, what, why._replace(attempt=None))
            else:
                step = job.steps[attempt.step]
                step.add_event(f"task.{what}", step.span_of(attempt), why)


def _apply_results(
    job: Job, updates: AttemptUpdates, settings: SchedulerSettings, now: Now
) -> dict[Step, set[str]]:
    """Returns each step that has a result, with the nodes that the results speak against.

    A result speaks against a node if its task failed on that node before, and has now succeeded.
    """
    node = updates.node
    succeeded_after: dict[Step, set[str]] = defaultdict(set)
    # The results by position, grouped by step, attempt number and `ending_of`.
    groups: dict[tuple[Step, int, object], dict[int, Result]] = defaultdict(dict)
    for attempt, reported in updates.ended:
        result, status = reported, None
        if attempt.step not in HOOK_STEPS:
            step = job.steps[attempt.step]
            position = step.spec.indices.position(attempt.array_index)
            status = step.table[position]
            result, failed_on = stragglers.with_reason(result, status), status.failed_on
            nodes = succeeded_after[step]
            # A task with retries is expected to fail now and then, on a sound node too.
            is_proof = result.cause is None and not step.spec.retries
            if is_proof and failed_on and step.stats.has_failed_on(failed_on):
                nodes.add(failed_on)
            groups[step, attempt.number, outcomes.ending_of(result)][position] = result
        elif result.cause is Cause.NODE_LOST:
            job.hooks.interrupted(node, attempt, result.error)
        else:
            job.hooks.ended(attempt, result)
        job.emit(_record_of(attempt, node, result, status))
    for (step, _, _), results in groups.items():
        for span in _consecutive(results):
            outcomes.ended(step, node, span, [results[at] for at in span], settings, now)
    return succeeded_after


def _apply_interruptions(
    job: Job, updates: AttemptUpdates, settings: SchedulerSettings, now: Now
) -> None:
    """Handles the attempts that left no result: the returned, the lost and the abandoned."""
    node, hooks = updates.node, job.hooks
    for attempt in updates.returned:
        if attempt.step in HOOK_STEPS:
            hooks.interrupted(node, attempt, None)
        else:
            outcomes.returned(job.steps[attempt.step], node, attempt)
    for loss in updates.lost:
        if loss.start:
            end = {"ended": now.wall, "cause": Cause.NODE_LOST, "error": loss.why}
            result = Result.model_validate(dict(loss.start) | end)
            job.emit(_record_of(loss.attempt, node, result, _status_of(job, loss.attempt)))
        if loss.attempt.step in HOOK_STEPS:
            hooks.interrupted(node, loss.attempt, loss.why)
        else:
            outcomes.lost(job.steps[loss.attempt.step], node, loss, settings, now)
    for loss in updates.abandoned:
        if loss.attempt.step in HOOK_STEPS:
            hooks.interrupted(node, loss.attempt, loss.why)
        else:
            outcomes.abandoned(job.steps[loss.attempt.step], loss)


def _status_of(job: Job, attempt: Attempt) -> TaskStatus | None:
    """Returns the status of an attempt's task, or None for a hook."""
    if attempt.step in HOOK_STEPS:
        return None
    step = job.steps[attempt.step]
    return step.table[step.spec.indices.position(attempt.array_index)]


def _record_of(
    attempt: Attempt, node: str, result: Result, status: TaskStatus | None
) -> AttemptRecord:
    """Returns what is kept of an attempt that has ended. Its task must not have moved on yet."""
    if status is None:
        return AttemptRecord(attempt, node, result)
    stop = outcomes.deciding_stop(status, result)
    if stop and stop.preempted_for and result.cause is Cause.CANCELED:  # as keepers call any stop
        result = result.model_copy(update={"cause": Cause.PREEMPTED})
    terms = AttemptTerms(status.version, status.own_limit, stop)
    return AttemptRecord(attempt, node, result, terms)


def _report_run_times(job: Job, updates: AttemptUpdates) -> None:
    """Tells the scheduler actor how the attempts of one-task steps went. See `Step.family`."""
    without_result = (*updates.returned, *(loss.attempt for loss in updates.lost))
    for attempt, result in (*updates.ended, *((attempt, None) for attempt in without_result)):
        step = job.steps.get(attempt.step)
        if step and (family := step.family):
            seconds = result.run_time if result and result.cause is None else None
            job.emit(TellScheduler(Ran(job.record.owner, family, updates.node, seconds)))


def _consecutive(positions: Iterable[int]) -> Iterator[range]:
    """Groups positions into ranges. Changing a range of tasks costs what changing one does."""
    first, *rest = sorted(positions)
    last = first
    for position in rest:
        if position > last + 1:
            yield range(first, last + 1)
            first = position
        last = position
    yield range(first, last + 1)


def _earliest(job: Job, now: Now) -> float:
    """Returns the earliest date that a node's news of this job may be given.

    Just after the scheduler's clock is set forward, news is still dated on the old clock.
    """
    begin = job.record.begin or 0
    return max(job.record.submitted, begin if begin <= now.wall else 0)
