"""Checks requests against the journal and the settings.

A request's own consistency has already been checked when it was decoded. A *parent* is a job that
the submitted job depends on.
"""

from collections.abc import Iterator
from functools import cache

from actors.job import updates
from actors.job.selecting import select
from actors.journal.interface import StateReader
from actors.journal.upstream_results import shared_steps
from actors.model.records import Caller, JobRecord
from actors.model.settings import SchedulerSettings
from actors.model.sizes import TEXT_OPTIONS, json_bytes
from actors.scheduler.admission import array_layouts
from broker.protocol import graph, limits
from broker.protocol.graph import Join
from broker.protocol.ids import JobId, Selector
from broker.protocol.requests import CheckJob, Refuse, Request, Submit, Update
from broker.protocol.specs import JobSpec, StepOptions, interactive_conflict
from broker.protocol.units import format_size

_NO_PARENT = "it cannot wait for a job that is not there: "


def validate(
    request: Request,
    caller: Caller,
    journal: StateReader,
    settings: SchedulerSettings,
    *,
    job_is_checked: bool = False,
) -> None:
    """Raises Refuse if a submit, check or update is not acceptable. Other requests pass.

    `job_is_checked` says that the request's job has passed `check_job` already.
    """
    if isinstance(request, Update):
        _check_priority(request.changes, caller, settings)
        _check_node_lists(request.changes)
        _check_update_size(request, caller, journal)
    elif isinstance(request, Submit | CheckJob):
        for step in request.job.steps:
            _check_priority(step, caller, settings)
        if not job_is_checked:
            check_job(request.job, journal, settings)


def check_job(spec: JobSpec, journal: StateReader, settings: SchedulerSettings) -> None:
    """Makes the checks of a submitted job that do not depend on who submits it."""
    for step in spec.steps:
        _check_node_lists(step)
        if conflict := interactive_conflict(step, len(spec.steps)):
            raise Refuse("invalid", conflict)
    _check_results_size(spec, _check_parents(spec, journal), settings)


def find_job(journal: StateReader, job: JobId, preface: str = "") -> JobRecord:
    """Returns a job's record, or raises Refuse with `preface` and the reason that it is missing."""
    if record := journal.job(job):
        return record
    if 0 < job <= (cluster := journal.cluster()).last_job:
        gone = f"job {job} ended long ago, and its history has been purged"
        if cluster.seq_floor:
            gone = f"job {job} is newer than the backup that was restored, or has been purged"
        raise Refuse("not_found", preface + gone)
    raise Refuse("not_found", f"{preface}there is no job {job}")


def may_read(job: JobRecord, caller: Caller) -> bool:
    """Says whether the caller may see a job's private parts: commands, paths, items and output."""
    return caller.admin or caller.user == job.owner


def update_bytes(
    update: Update, caller: Caller, journal: StateReader
) -> Iterator[tuple[JobRecord, int]]:
    """Yields the job of each id that the caller may update, with the bytes of text written to it.

    An update of options that have a fixed size, such as the priority, yields nothing.
    """
    text = json_bytes(*(getattr(update.changes, name) for name in TEXT_OPTIONS))
    env = json_bytes(update.changes.env)
    read_job = cache(journal.job)  # a record with many parents is slow to read
    for selector in update.ids if text else ():
        if (job := read_job(selector.job)) and may_read(job, caller):
            steps = job.size.steps if selector.is_job else 1
            shared = updates.shares_env(steps, whole_job=selector.is_job and update.only is None)
            yield job, env + (text - env) * steps if shared else text * steps


def _check_update_size(update: Update, caller: Caller, journal: StateReader) -> None:
    size = sum(each for _, each in update_bytes(update, caller, journal))
    if size > limits.UPDATE_BYTES:
        raise Refuse(
            "invalid",
            f"the update would write {format_size(size)} to all the steps that it names, and the "
            f"limit is {format_size(limits.UPDATE_BYTES)}; shorten it, or name fewer at a time",
        )


def _check_node_lists(options: StepOptions) -> None:
    """Checks a limit that the models cannot, since they must read the jobs of release 0.1.0."""
    if (
        count := max(len(options.on_node or ()), len(options.not_on_node or ()))
    ) > limits.NODES_NAMED:
        raise Refuse(
            "invalid",
            f"a list of nodes has {count:,} names, and the limit is {limits.NODES_NAMED:,}; "
            "choose the nodes by a label instead",
        )


def _check_parents(spec: JobSpec, journal: StateReader) -> int:
    """Checks the job's dependencies, and returns the number of tasks that they put upstream.

    That number covers `after`, `after_any` and `after_failure`, which take in a whole parent.
    """
    tasks = 0
    for join, parent in spec.joins():
        record = find_job(journal, parent, _NO_PARENT)
        if join is Join.EACH:
            _check_after_each(spec, parent, journal.spec(parent))
        else:
            tasks += sum(record.counts.values())
    for parent, conditions in spec.conditions().items():
        find_job(journal, parent, _NO_PARENT)
        for condition in conditions:
            _check_once(condition.target, journal)
    return tasks


def _check_priority(options: StepOptions, caller: Caller, settings: SchedulerSettings) -> None:
    if options.priority is None or caller.admin:
        return
    most = settings.scheduling.of(caller.user).max_priority
    if most is not None and options.priority > most:
        raise Refuse("forbidden", f"only an administrator can give a priority above {most}")


def _check_once(target: Selector, journal: StateReader) -> None:
    if not target.is_job:
        ((_, spans),) = select(journal.step_specs(target.job), target)
        if max(sum(map(len, spans)), len(target.indices or ())) > 1:
            raise Refuse("invalid", f"once takes a job or one task, and {target} is several tasks")


def _check_after_each(spec: JobSpec, parent: JobId, parent_spec: JobSpec) -> None:
    """Checks that the parent is one array, and has every index of the job's first steps."""
    array = parent_spec.steps[0].array
    if array is None or len(parent_spec.steps) > 1:
        raise Refuse("invalid", f"after_each needs a job that is one array, and {parent} is not")
    for own in dict.fromkeys(step.array for step in spec.steps if step.is_root):
        if own is None:
            indices = str(array.indices)[:80]
            reason = f"to follow job {parent} index by index it needs an array, such as {indices}"
            raise Refuse("invalid", reason)
        if (missing := graph.first_missing(own.indices, array.indices)) is not None:
            raise Refuse("invalid", f"it has the index {missing}, which job {parent} does not have")


def _check_results_size(spec: JobSpec, parent_tasks: int, settings: SchedulerSettings) -> None:
    """Checks that no step has more upstream tasks than its HOPQ_RESULTS can list."""
    sizes = {
        name: len(s.array.indices) if s.array else 1 for name, s in array_layouts(spec).items()
    }
    if max(parent_tasks, sum(sizes.values())) <= limits.RESULTS:
        return
    steps = {step.name: step for step in spec.steps}
    before_last = sum(sizes[step.name] for step in spec.steps if not step.always)
    for step in spec.steps:
        wanted = settings.defaults.results if step.results is None else step.results
        if step.joins():
            upstream = sum(sizes[each.name] for each in shared_steps(steps, step))
        else:
            upstream = before_last if step.always else parent_tasks
        if wanted is not False and upstream > limits.RESULTS:
            raise Refuse(
                "invalid",
                f"{f'the step {step.name!r}' if step.name else 'it'} waits for {upstream:,} tasks, "
                f"and HOPQ_RESULTS holds at most {limits.RESULTS:,}; "
                "do without it through --no-results, or results = false",
            )
