"""What `hopq show` prints: the fields of a job, a step or a task, and a workflow's steps."""

from collections.abc import Iterator, Mapping

from broker.protocol.specs import StepSpec
from broker.protocol.states import State
from broker.protocol.units import counted, format_signal, format_size
from broker.protocol.views import JobDetails, TaskInfo
from hopq.specs.users_shell import USERS_SHELL
from hopq.terminal import describe, printing

Fields = Iterator[tuple[str, object]]

_STEPS_SHOWN = 40
_NAMES_SHOWN = 4
_MOST_NOTABLE_FIRST = (State.FAILED, State.HELD, State.STOPPING, State.RUNNING, State.QUEUED)


def of_job(job: JobDetails, task: TaskInfo | None, every_step: bool) -> None:
    """Prints a job. A job with only one step or one task includes the fields of that too."""
    fields = dict(_job_fields(job))
    if len(job.steps) == 1:
        step = task.asked(job.steps[0]) if task else job.steps[0]
        own = _known(_task_fields(task, step)) if task else {}
        fields |= {name: value for name, value in own.items() if fields.get(name) is None}
        fields |= _known(_step_fields(step))
    fields["node_setup"] = describe.command(job.node_setup)
    fields["node_cleanup"] = describe.command(job.node_cleanup)
    fields["hooks"] = [
        f"{hook.id} on {hook.node}: {hook.state}" + (f" ({hook.message})" if hook.message else "")
        for hook in job.hooks
    ]
    printing.fields([*fields.items(), *(_last_lines(task) if task else ())])
    if len(job.steps) > 1:
        printing.out("")
        _step_table(job, every_step)


def of_step(job: JobDetails, step: StepSpec, counts: Mapping[State, int]) -> None:
    own = [("id", f"{job.id}_{step.name}"), ("tasks", describe.counts(counts))]
    printing.fields([*own, *_parents(job), *_step_fields(step)])


def of_task(job: JobDetails, step: StepSpec, task: TaskInfo) -> None:
    step = task.asked(step)
    printing.fields(
        [*_task_fields(task, step), *_parents(job), *_step_fields(step), *_last_lines(task)]
    )


def _step_table(job: JobDetails, every_step: bool) -> None:
    def notability(step: StepSpec) -> int:
        counts = job.step_counts.get(step.name, {})
        ranks = (rank for rank, state in enumerate(_MOST_NOTABLE_FIRST) if counts.get(state))
        return next(ranks, len(_MOST_NOTABLE_FIRST))

    notable = sorted(job.steps, key=notability)[: None if every_step else _STEPS_SHOWN]
    names = {step.name for step in notable}
    # What all the steps share is among the job's own fields.
    differing = [
        key for key in ("partition", "project") if len({getattr(s, key) for s in job.steps}) > 1
    ]
    rows = (
        (
            step.name,
            *(getattr(step, key) for key in differing),
            describe.counts(job.step_counts.get(step.name, {})),
            "; ".join(_waits_for(step)) or None,
            describe.shortened(describe.command(step.command, how=False), 50),
        )
        for step in job.steps
        if step.name in names
    )
    printing.table(["STEP", *map(str.upper, differing), "TASKS", "STARTS", "COMMAND"], rows, "")
    if left_out := len(job.steps) - len(names):
        printing.err(
            f"hopq: {counted(left_out, 'more step')}; `hopq show {job.id} --all` lists them, "
            f"and `hopq show {job.id}_{notable[0].name}` shows one"
        )


def _waits_for(step: StepSpec) -> Iterator[str]:
    if step.always:
        yield "always"
    for join, names in _joins(step):
        more = len(names) - _NAMES_SHOWN
        yield f"{join} {', '.join(names[:_NAMES_SHOWN])}" + f" and {more:,} more" * (more > 0)


def _joins(subject: StepSpec | JobDetails) -> Iterator[tuple[str, list[str]]]:
    for join in ("after", "after_any", "after_failure", "after_each"):
        if upstream := getattr(subject, join):
            yield join, [str(each) for each in upstream]
    if isinstance(subject, JobDetails) and subject.once:
        yield "once", [str(each) for each in subject.once]


def _known(fields: Fields) -> dict[str, object]:
    return {name: value for name, value in fields if value is not None}


def _parents(job: JobDetails) -> Fields:
    for join, jobs in _joins(job):
        yield f"job {join}", ", ".join(jobs)


def _job_fields(job: JobDetails) -> Fields:
    yield from (("id", job.id), ("name", job.name), ("owner", job.owner), ("state", job.state))
    yield from (("partition", job.partition), ("project", job.project))
    yield "tasks", describe.counts(job.counts)
    yield from ((join, ", ".join(jobs)) for join, jobs in _joins(job))
    yield "waiting", describe.waiting(job.waiting)
    yield "forecast", describe.forecast(job.waiting)
    yield "hold", describe.hold(job.hold)
    yield "stop", describe.stop(job.stop)
    yield from (("submitted", job.submitted), ("started", job.started), ("ended", job.ended))
    yield "annotations", [f"{name}: {value}" for name, value in job.annotations.items()] or None


def _task_fields(task: TaskInfo, step: StepSpec) -> Fields:
    yield from (("id", task.id), ("item", task.item), ("state", task.state), ("cause", task.cause))
    yield "exit code", task.exit_code
    yield "signal", format_signal(task.signal) if task.signal else None
    yield "error", task.error
    yield "waiting", describe.waiting(task.waiting)
    yield "forecast", describe.forecast(task.waiting)
    yield "straggler", task.straggler and describe.against_siblings(task.straggler)
    yield "hold", describe.hold(task.hold)
    yield "stop", describe.stop(task.stop)
    yield from (("attempt", task.attempt), ("node", task.node))
    if task.failures or task.losses or task.launch_failures or step.retries:
        setbacks = [
            counted(task.failures, "failure"),
            counted(task.losses, "lost node"),
            f"{task.launch_failures:,} failed launch{'es' * (task.launch_failures != 1)}",
        ]
        yield "setbacks", ", ".join(setbacks)
    yield from (("started", task.started), ("ended", task.ended))
    yield from _usage(task, step)


def _usage(task: TaskInfo, step: StepSpec) -> Fields:
    """Yields what a task used, beside what it asked for."""
    if task.run_time is not None:
        against = ""
        if step.time_limit:
            share = task.run_time / step.time_limit
            against = f"  ({share:.0%} of its limit of {describe.duration(step.time_limit)})"
        yield "run time", f"{describe.duration(task.run_time)}{against}"
    if task.cpu_time is not None:
        against, cpus = "", step.cpus or 1
        if task.run_time:
            share = task.cpu_time / task.run_time / cpus
            against = f"  ({share:.0%} of the {counted(cpus, 'CPU')} asked for)"
        yield "cpu time", f"{describe.duration(task.cpu_time)}{against}"
    if task.peak_memory:
        yield "peak memory", _against_memory(task.peak_memory, step)
    if usage := task.usage:
        cpus = step.cpus or 1
        against = f"{usage.cpus / cpus:.0%} of the {counted(cpus, 'CPU')} asked for"
        yield "cpus in use", f"{usage.cpus:.2f}  ({against})"
        yield "cpu time", describe.duration(usage.cpu_time)
        yield "memory in use", _against_memory(usage.memory, step)
        yield "peak memory", _against_memory(usage.peak_memory, step)


def _against_memory(used: int, step: StepSpec) -> str:
    against = "none was"
    if step.memory:
        against = f"{used / step.memory:.0%} of the {format_size(step.memory)}"
    return f"{format_size(used)}  ({against} asked for)"


def _last_lines(task: TaskInfo) -> Fields:
    if task.stdout_file and task.stdout_file == task.stderr_file:
        yield "last output", task.stderr_tail and task.stderr_tail.splitlines()
        return
    yield "last stdout", task.stdout_tail and task.stdout_tail.splitlines()
    yield "last stderr", task.stderr_tail and task.stderr_tail.splitlines()


def _step_fields(step: StepSpec) -> Fields:
    is_shell = step.command == USERS_SHELL
    yield "command", "the owner's shell" if is_shell else describe.command(step.command)
    yield "starts", list(_waits_for(step)) or None
    yield from (("array", step.array), ("folder", step.cwd), ("cpus", step.cpus))
    yield "memory", format_size(step.memory) if step.memory else None
    yield "gpus", step.gpus or None
    yield "resources", describe.pairs(step.resource)
    yield "labels", describe.pairs(step.label)
    yield "on node", ", ".join(step.on_node or ())
    yield "not on node", ", ".join(step.not_on_node or ())
    yield from (("partition", step.partition), ("project", step.project))
    yield "reservation", step.reservation or None
    yield "preemptible", "yes" if step.preemptible else None
    yield "priority", step.priority or None
    yield "time limit", describe.duration(step.time_limit)
    if step.retries:
        delay = describe.duration(step.retry_delay)
        yield "retries", f"{step.retries}" + (f", the first after {delay}" if delay else "")
    yield from (("tolerate", step.tolerate), ("max failures", step.max_failures))
    yield "critical", "yes" if step.critical else None
    yield "straggler limit", f"{step.straggler_limit:g}x" if step.straggler_limit else None
    yield from (("output", step.output), ("error file", step.error))
    if step.is_interactive:
        yield "interactive", "in a terminal" if step.pty else "through stdin"
        yield "detach timeout", describe.duration(step.detach_timeout)
    yield "scratch", "yes" if step.scratch else None
    yield "clean env", "yes" if step.clean_env else None
    yield "pinned", "no" if step.pin is False else None
    if step.warn_signal:
        yield from (("warn signal", step.warn_signal), ("warn target", step.warn_target))
    yield "on_stop", describe.command(step.on_stop)
