"""scontrol's actions on jobs. An action takes one id, and returns an error message or None."""

import signal
from collections.abc import Callable, Iterable, Iterator, Sequence

from broker.protocol.states import State
from broker.protocol.views import Outcome, Progress
from hopq.client.client import Client
from hopq.errors import NotFound
from hopq.slurm.errors import quoted
from hopq.slurm.listing.search import selector_of
from hopq.slurm.mapping.attributes import SlurmAttributes, stored_name
from hopq.slurm.mapping.job_states import REQUEUED_HELD
from hopq.slurm.mapping.refusals import in_slurms_words
from hopq.slurm.options.arguments import split_ids

Action = Callable[[Client, Progress], str | None]

OVER = "Job has already finished"


def carry_out(client: Client, action: Action, words: Sequence[str]) -> Iterator[str]:
    """Applies an action to each id, and yields the errors. `JobName=NAME` also names jobs."""
    for word in _ids(client, words):
        found = selector_of(word)
        try:
            target = client.progress(str(found[0])) if found and not found[1] else None
        except NotFound:
            target = None
        if problem := action(client, target) if target else "Invalid job id specified":
            slurms_words, colon, cause = problem.partition(": ")
            yield f"{slurms_words} for job {word}{colon}{cause}"


def hold(client: Client, target: Progress) -> str | None:
    """Holds a job. As in Slurm, the owner cannot lift a hold that an administrator placed."""
    return _over(target) or refusal(client.hold(target, admin=client.is_admin, check=False))


def uhold(client: Client, target: Progress) -> str | None:
    return _over(target) or refusal(client.hold(target, for_owner=True, check=False))


def release(client: Client, target: Progress) -> str | None:
    return _over(target) or refusal(client.release(target, check=False))


def requeuehold(client: Client, target: Progress) -> str | None:
    return requeue(client, target, held=True)


def requeue(client: Client, target: Progress, held: bool = False) -> str | None:
    """Requeues running, failed and canceled tasks. Unlike Slurm, it cannot rerun finished ones."""

    def send(*states: State) -> list[Outcome]:
        message = REQUEUED_HELD if held else None
        return client.requeue(target, state=states, hold=held, message=message, check=False)

    job, counts = target.job, target.counts
    if SlurmAttributes.of(job.annotations).command and any(
        step.starts_once for step in client.job(job).steps
    ):
        return "Requested operation is presently disabled"
    # A job that requeues itself gets SIGTERM. scontrol must survive that to report its success.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if target.id != str(job.id) or not counts[State.CANCELED]:
        done = send()
    elif job.stop:  # the requeue of a whole job leaves out the tasks that were canceled by name
        done = send() + send(State.CANCELED)
    else:
        done = send(State.RUNNING, State.FAILED, State.CANCELED)
    if problem := refusal(done):
        return problem
    if counts[State.FINISHED]:
        return "Completed work must be submitted anew, and was not requeued"
    is_under_way = any(each.changed for each in done) or counts[State.STOPPING]
    return None if is_under_way else "Job is pending execution"


def _ids(client: Client, words: Sequence[str]) -> Iterator[str]:
    for word in words:
        key, equals, value = word.partition("=")
        if key.lower() in ("name", "jobname") and value:
            user = None if client.is_admin else client.user
            named = [str(job.id) for job in client.jobs(name=stored_name(value), user=user)]
            yield from named or [quoted(value)]
        else:
            is_keyed = equals and key.lower() in ("job", "jobid")
            yield from split_ids([value if is_keyed else word]) or [word]


def _over(target: Progress) -> str | None:
    return OVER if target.done else None


def refusal(outcomes: Iterable[Outcome]) -> str | None:
    return next((in_slurms_words(each.error) for each in outcomes if each.error), None)
