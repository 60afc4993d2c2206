"""What `why` prints: what something waits for, the nodes that are ruled out, and the remedy."""

import itertools

from broker.protocol.base import Model
from broker.protocol.states import Cause, Reason, State
from broker.protocol.units import counted
from broker.protocol.views import JobInfo, Progress, TaskInfo, Waiting
from hopq.client import targets
from hopq.client.client import Client
from hopq.terminal import describe, more_resources, printing

_LOOK_AT = 1_000
_REMEDIES = {
    Reason.HELD: "`hopq release {id}` lets it run",
    Reason.THROTTLE: "it starts when another task of the array ends",
    Reason.RESOURCES: "it starts when running tasks end; asking for less would start it sooner",
    Reason.PRIORITY: (
        "it starts after the work that is ahead of it; `hopq shares` shows each user's usage, "
        "and `hopq update {step} --priority N` moves it up"
    ),
    Reason.USER_LIMIT: "it starts when other tasks of its owner end; `hopq shares` counts them",
    Reason.BACKOFF: "it runs again by itself; `hopq logs {id}` has the attempt that failed",
    Reason.DEPENDENCY: "it starts by itself after that; `hopq show {job}` lists what it waits for",
    Reason.DEPENDENCY_FAILED: (
        "it starts if what it waits for is requeued and then succeeds; "
        "`hopq cancel {id}` gives it up"
    ),
    Reason.IMPOSSIBLE: "change what it asks for with `hopq update {step}`, or add such a node",
    Reason.NODES_UNAVAILABLE: "see `hopq nodes`; it needs one of them up and not drained",
}


class _Why(Model):
    """What `hopq why --json` prints."""

    id: int | str
    state: State
    waiting: Waiting | None
    remedy: str | None


def explain(client: Client, target: str, as_json: bool) -> None:
    """Prints why a job, a step or a task is not running."""
    progress = client.progress(target)
    job, suggested = progress.job, more_resources.suggestions(client, progress)

    def remedies(subject: JobInfo | TaskInfo | None) -> str | None:
        own = remedy(subject, job) if subject else None
        return "\n".join(filter(None, [own, *suggested])) or None

    subjects: list[JobInfo | TaskInfo]
    if targets.selector(target).is_job:
        subjects = [client.job(target, steps=False)]
    elif sum(progress.counts.values()) == 1:
        subjects = [client.task(target)]
    else:
        subjects = [*_one_for_each_reason(client, target)]
        if as_json:
            first = subjects[0] if subjects else None
            waiting, help_ = first.waiting if first else None, remedies(first)
            printing.as_json(
                _Why(id=progress.id, state=progress.state, waiting=waiting, remedy=help_)
            )
            return
        printing.out(f"{progress.id} is {progress.state} ({describe.counts(progress.counts)})")
    for subject in subjects:
        if as_json:
            facts = {"id": subject.id, "state": subject.state, "waiting": subject.waiting}
            printing.as_json(_Why.model_validate(facts | {"remedy": remedies(subject)}))
        else:
            _say(subject, job)
    if not as_json:
        for line in suggested:
            printing.out(line)
        _say_stragglers(progress)


def remedy(subject: JobInfo | TaskInfo, job: JobInfo) -> str | None:
    """Returns advice on how to get the job or task running, or ended."""
    waiting = subject.waiting
    if subject.stop and subject.stop.preempted_for:
        return "it goes back to the queue when it has stopped, at no cost in retries"
    if subject.state is State.STOPPING:
        forced = subject.stop is not None and subject.stop.force
        return None if forced else f"`hopq cancel --force {subject.id}` ends it without waiting"
    if job.state.ended and subject.state is not State.FINISHED:
        if job.state is State.FINISHED and waiting and waiting.reason is Reason.DEPENDENCY_FAILED:
            return waiting.advice  # requeuing the whole job might not start it
        again = f"`hopq requeue {job.id}` runs what did not finish"
        failed = isinstance(subject, JobInfo) and job.state is State.FAILED
        return f"`hopq tasks {job.id} --state failed` says why, and {again}" if failed else again
    if subject.state is State.RUNNING and waiting is None and describe.has_pending_hold(job):
        return (
            f"the job has a hold ({describe.hold(job.hold)}), which takes effect if a task is "
            f"queued again; `hopq release {job.id}` lifts it"
        )
    if waiting is None:
        return None
    if waiting.reason is Reason.HELD and subject.hold:
        if subject.hold.kind == "admin":
            return f"an administrator must run `hopq release {subject.id}`"
        if subject.hold.cause is Cause.LAUNCH_FAILED:
            mend = f"if the job is at fault, mend it with `hopq update {_step_of(subject)}`"
            return f"{mend}; then `hopq release {subject.id}`"
    general = _REMEDIES[waiting.reason].format(id=subject.id, step=_step_of(subject), job=job.id)
    return waiting.advice or general


def _one_for_each_reason(client: Client, target: str) -> list[TaskInfo]:
    """Returns one waiting task for each different reason among the first tasks of `target`."""
    waiting = client.iter_tasks(target, state=[State.QUEUED, State.HELD])
    first: dict[Reason | None, TaskInfo] = {}
    for task in itertools.islice(waiting, _LOOK_AT):
        first.setdefault(task.waiting.reason if task.waiting else None, task)
    if len(first) > 1:  # a task with no reason is on its way to a node
        first.pop(None, None)
    return [client.task(task) for task in first.values()]  # a listed task lacks the excluded nodes


def _say(subject: JobInfo | TaskInfo, job: JobInfo) -> None:
    reason = describe.waiting(subject.waiting)
    if reason is None and isinstance(subject, TaskInfo):
        reason = describe.ending(subject)
        if not subject.state.ended and subject.stop is None and job.stop:
            reason = f"its job is {job.state}: {describe.stop(job.stop)}"
    reason = reason or describe.stop(subject.stop)
    printing.out(f"{subject.id} is {subject.state}" + (f"; {reason}" if reason else ""))
    for each in (subject.waiting.exclusions if subject.waiting else None) or ():
        names = ", ".join(each.nodes) + ", ..." * (each.count > len(each.nodes))
        printing.out(f"  {each.kind:<11}  {counted(each.count, 'node')} {each.why}: {names}")
    if forecast := describe.forecast(subject.waiting):
        printing.out(f"forecast: {forecast}")
    if text := remedy(subject, job):
        printing.out(text)


def _say_stragglers(progress: Progress) -> None:
    for each in progress.stragglers:
        printing.out(describe.straggler(each))
    if progress.stragglers:
        printing.out(describe.straggler_remedy(progress.stragglers[0]))


def _step_of(subject: JobInfo | TaskInfo) -> str:
    chosen = targets.selector(subject)
    return f"{chosen.job}_{chosen.step}" if chosen.step else str(chosen.job)
