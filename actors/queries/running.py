"""Lists the tasks that run, with what each uses, from the node actors alone.

The cursor is a node's name, and the sequence number of the last attempt that was seen there.
"""

from collections.abc import Iterator

from actors.access.validation import find_job
from actors.journal.interface import BadRecord, StateReader
from actors.live_actors import LiveActors
from actors.model.messages import Now
from actors.model.records import Assignment, Attempt, JobRecord
from actors.node import sampling
from actors.node.node import Node
from actors.queries.paging import PageBudget, job_work
from broker.protocol.ids import HOOK_STEPS, JobId, Selector
from broker.protocol.requests import ListRunning, Refuse, RunningPage
from broker.protocol.views import RunningTask, when

_TASK_WORK = 5
_SKIPPED_PER_WORK = 4
_CHARS_PER_TASK = 400  # without its job's name


def list_running(
    query: ListRunning, journal: StateReader, actors: LiveActors, now: Now
) -> RunningPage:
    """Describes the next running tasks that match, node by node."""
    wanted: dict[JobId, list[Selector]] = {}
    for selector in query.of:
        wanted.setdefault(find_job(journal, selector.job).id, []).append(selector)
    jobs: dict[JobId, JobRecord | None] = {}
    tasks: list[RunningTask] = []
    budget, cursor = PageBudget(), query.after
    for seen, (node, assignment) in enumerate(_assignments(query, actors)):
        if budget.is_full:
            return RunningPage(id=query.id, tasks=tuple(tasks), next=cursor)
        attempt, cursor = assignment.attempt, (node.record.name, assignment.seq)
        budget.work += seen % _SKIPPED_PER_WORK == 0
        if not _runs(assignment) or (wanted and not _is_named(attempt, wanted)):
            continue
        if attempt.job not in jobs:
            jobs[attempt.job] = job = _readable_job(journal, attempt.job)
            budget.work += job_work(job) if job else 0
        if (job := jobs[attempt.job]) and query.owner in (None, job.owner):
            tasks.append(_describe(node, assignment, job, actors, now))
            budget.work += _TASK_WORK
            budget.chars += _CHARS_PER_TASK + len(job.name)
    return RunningPage(id=query.id, tasks=tuple(tasks))


def _assignments(query: ListRunning, actors: LiveActors) -> Iterator[tuple[Node, Assignment]]:
    """Yields the assignments after the cursor, by the name of their node and then by number."""
    first, last_seq = query.after
    if query.node is None:
        nodes = [each for each in actors.nodes() if each.assignments and each.record.name >= first]
    elif (named := actors.node(query.node)) is None or named.record.removed:
        raise Refuse("not_found", f"there is no node {query.node}")
    else:
        nodes = [named]
    for node in sorted(nodes, key=lambda node: node.record.name):
        for seq in sorted(node.assignments):
            if node.record.name != first or seq > last_seq:
                yield node, node.assignments[seq]


def _runs(assignment: Assignment) -> bool:
    is_given_up = assignment.lost or assignment.abandoned
    return bool(assignment.start) and not is_given_up and assignment.attempt.step not in HOOK_STEPS


def _is_named(attempt: Attempt, wanted: dict[JobId, list[Selector]]) -> bool:
    selectors = wanted.get(attempt.job, ())
    return any(selector.selects(attempt.step, attempt.array_index) for selector in selectors)


def _readable_job(journal: StateReader, job: JobId) -> JobRecord | None:
    try:
        return journal.job(job)
    except BadRecord:  # one job that is set aside must not hide the tasks of all the others
        return None


def _describe(
    node: Node, assignment: Assignment, job: JobRecord, actors: LiveActors, now: Now
) -> RunningTask:
    assert assignment.start is not None
    return RunningTask(
        id=assignment.attempt.task,
        attempt=assignment.attempt.number,
        name=job.name,
        owner=job.owner,
        node=node.record.name,
        node_state=node.record.state,
        frozen=assignment.frozen,
        started=when(assignment.start.started),
        cpus=assignment.cpus,
        memory=assignment.memory or None,
        gpus=assignment.gpus,
        usage=sampling.usage_of(node, assignment, actors.settings.liveness, now),
    )
