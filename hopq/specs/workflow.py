"""Builds a job's spec from a command or from steps. An error names the step and the option."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Unpack

from pydantic import Field, ValidationError

from broker.protocol import codec, graph, limits, sendable
from broker.protocol import requests as rq
from broker.protocol.base import first_problem, quote
from broker.protocol.graph import BadGraph, Join
from broker.protocol.specs import JobSpec, StepSpec, interactive_conflict
from broker.protocol.text import from_wire
from broker.protocol.units import format_size
from hopq.config.system import OS_NAME
from hopq.errors import InvalidInput
from hopq.specs import begin, options
from hopq.specs.options import CommandLine, JobWideOptions, PerStepOptions, SubmitOptions
from hopq.specs.submitter import Submitter, terminal_kind, terminal_size
from hopq.specs.users_shell import USERS_SHELL

Fields = dict[str, Any]

# These options are merged with their defaults name by name. Any other replaces its default.
TABLES = ("env", "label", "resource", "annotation")
JOINS = tuple(join.value for join in Join)  # `after`, `after_any` and so on

# Stops the reading of lists early, to bound memory. The spec enforces the exact limit, JOB_ITEMS.
_MOST_ITEMS_READ = 5 * limits.ITEMS


class WorkflowStepOptions(PerStepOptions, total=False):
    """The options of a `Step`, which include the other steps that it waits for."""

    after: "Step | str | Iterable[Step | str] | None"
    after_any: "Step | str | Iterable[Step | str] | None"
    after_failure: "Step | str | Iterable[Step | str] | None"
    after_each: "Step | str | Iterable[Step | str] | None"
    always: bool | None


class Step:
    """One command of a workflow.

    The options `after`, `after_any`, `after_failure` and `after_each` take steps, or their names.
    """

    def __init__(
        self, name: str, command: CommandLine, **chosen: Unpack[WorkflowStepOptions]
    ) -> None:
        options.refuse_unknown(chosen, WorkflowStepOptions.__annotations__)
        self.name = name
        self.command = command
        self.options: Fields = {
            key: list(value) if isinstance(value, Iterator) else value
            for key, value in chosen.items()
        }

    def __repr__(self) -> str:
        return f"Step({self.name!r}, {self.command!r})"

    def _fields(self) -> Fields:
        joins = {join: _step_names(self.options[join]) for join in self.options.keys() & JOINS}
        return {"name": self.name, "command": self.command, **self.options, **joins}


class DelayedJob(JobSpec):
    """A job that is to begin `delay` seconds after its submit, by the scheduler's clock.

    Its `begin` is only this machine's estimate, which `with_begin_fixed` replaces.
    """

    delay: float = Field(exclude=True)
    as_written: str = Field(exclude=True)


def with_begin_fixed(job: JobSpec, scheduler_time: Callable[[], float]) -> JobSpec:
    """Returns the job as it is sent. The scheduler is asked the time only if that is needed."""
    if not isinstance(job, DelayedJob):
        return job
    return job.model_copy(update={"begin": scheduler_time() + job.delay})


Work = CommandLine | Sequence[Step] | JobSpec


class InvalidStep(InvalidInput):
    """A mistake in one step of a job. `step` is that step's index, from 0."""

    def __init__(self, reason: str, option: str | None, step: int, name: object) -> None:
        super().__init__(reason, option)
        self.step = step
        self.label = step_label(name, step)

    def __str__(self) -> str:
        return f"{self.label}: {super().__str__()}"


def step_label(name: object, place: int) -> str:
    """Returns how a message refers to a step: by its name, or else by its number from 1."""
    return f"step {quote(name) if name and isinstance(name, str) else place + 1}"


def checked_job(
    work: Work, chosen: Mapping[str, Any], submitter: Submitter | None = None
) -> JobSpec:
    """Returns the spec for the arguments of `Client.submit`, or raises InvalidInput."""
    options.refuse_unknown(chosen, SubmitOptions.__annotations__)
    if isinstance(work, JobSpec):
        assert not chosen, "a job that is built already takes no options"
        return work
    if isinstance(work, Step):
        work = [work]
    if isinstance(work, list | tuple) and any(isinstance(each, Step) for each in work):
        if not all(isinstance(each, Step) for each in work):
            raise InvalidInput("give either the words of one command, or steps", "command")
        return build([step._fields() for step in work], chosen, submitter)
    try:
        return build([{"command": work}], chosen, submitter)
    except InvalidStep as error:
        raise InvalidInput(error.reason, error.option) from None


def shell_job(chosen: Mapping[str, Any]) -> JobSpec:
    """Returns the spec for the arguments of `Client.submit_shell`, or raises InvalidInput."""
    return checked_job(USERS_SHELL, {**chosen, "name": chosen.get("name") or "shell", "pty": True})


def build(
    steps: Sequence[Fields], top: Mapping[str, Any], submitter: Submitter | None = None
) -> JobSpec:
    """Builds a job's spec. `top` has the job-wide options, and the defaults for the steps.

    Raises InvalidStep for a mistake in one step, and InvalidInput for any other.
    """
    if len(steps) > limits.STEPS:
        raise InvalidInput(f"a job may have at most {limits.STEPS:,} steps, not {len(steps):,}")
    top = {key: value for key, value in top.items() if value is not None}
    job = options.wire_fields(_subset(top, JobWideOptions.__annotations__), native=True)
    shared = {key: value for key, value in top.items() if key not in JobWideOptions.__annotations__}
    if any(step.get("pty", shared.get("pty")) is True for step in steps):
        shared = merged(_for_terminal(), shared)
    natives = [_target_os(step.get("label"), shared.get("label")) == OS_NAME for step in steps]
    defaults = _defaults(shared, set(natives))
    submitter = submitter or Submitter()
    # This machine's environment would mean nothing on another operating system. So in a job for
    # two systems, it goes into each native step instead.
    if all(natives) and not all(_is_clean(step, shared) for step in steps):
        # A shared `env` of several steps is sent once, instead of with each step.
        given = defaults[True].pop("env", {}) if len(steps) > 1 else {}
        job["env"] = submitter.environment(given) | given
    if any(natives):
        job["umask"] = submitter.umask
        job["soft_limits"] = submitter.soft_limits
    job["steps"], items = [], 0
    for place, (step, native) in enumerate(zip(steps, natives, strict=True)):
        try:
            fields = merged(defaults[native], options.wire_fields(step, native))
            if native and "env" not in job and not _is_clean(step, shared):
                fields["env"] = submitter.environment(own := fields.get("env", {})) | own
            job["steps"].append(_step(fields))
        except InvalidInput as error:
            raise InvalidStep(error.reason, error.option, place, step.get("name")) from None
        if (items := items + len(job["steps"][-1].items or ())) > _MOST_ITEMS_READ:
            raise InvalidInput(
                f"the steps' lists have more than {_MOST_ITEMS_READ:,} items in all; "
                "a step with after_each needs no list of its own"
            )
    spec = _validated_job(job)
    if (delay := begin.delay_of(top.get("begin"))) is None:
        return spec
    fields = {name: getattr(spec, name) for name in spec.model_fields_set}
    return DelayedJob.model_construct(**fields, delay=delay, as_written=str(top["begin"]))


def merged(under: Mapping[str, Any], over: Mapping[str, Any]) -> Fields:
    """Returns the options in `over`, with those in `under` as their defaults."""
    fields = {**under, **over}
    for key in TABLES:
        if isinstance(under.get(key), Mapping) and isinstance(over.get(key), Mapping):
            fields[key] = {**under[key], **over[key]}
    return fields


def count_tasks(job: JobSpec) -> int:
    """Counts a job's tasks. A step with `after_each` and no array has one for each it follows."""
    steps = {step.name: step for step in job.steps}
    sizes: dict[str, int] = {}
    for step in map(steps.__getitem__, graph.in_order(job.steps)):
        followed = None if step.array else step.after_each
        sizes[step.name] = sizes[followed[0]] if followed else len(step.indices)
    return sum(sizes.values())


def local_warnings(job: JobSpec) -> Iterator[str]:
    """Yields the warnings that the scheduler cannot give, because it lacks the facts."""
    if isinstance(job, DelayedJob) and (note := begin.note_for(job.as_written, job.begin)):
        yield note
    for step in job.steps:
        # In wire text, a NUL marks a byte that is not UTF-8.
        odd = next((item for item in step.items or () if "\0" in item), None)
        if odd and not os.path.lexists(os.path.join(from_wire(step.cwd or ""), from_wire(odd))):
            assert step.items
            yield (
                f"item {step.items.index(odd) + 1} is not UTF-8 and names no file here, so it is "
                "passed on byte for byte; if it is text, save the list as UTF-8"
            )
            return


def _for_terminal() -> Fields:
    """Returns the defaults of a step with `pty`. Only a Linux node can give it a terminal."""
    kind, size = terminal_kind(), terminal_size()
    return {"label": {"os": "linux"}, "env": {"TERM": kind}, "terminal_size": size}


def _defaults(shared: Fields, natives: set[bool]) -> dict[bool, Fields]:
    """Returns the steps' defaults in wire form, for native steps (True) and for others (False)."""
    # The list may be stdin, which can be read only once.
    listed = options.wire_fields(_subset(shared, ["each_line"]), native=True)
    rest = {key: value for key, value in shared.items() if key != "each_line"}
    found = {}
    for native in natives:
        chosen = merged({"label": {"os": OS_NAME}}, rest)
        if native:
            chosen["cwd"] = rest.get("cwd") or os.curdir
        found[native] = options.wire_fields(chosen, native) | listed
        _validated(rq.Changes, found[native])
    return found


def _step(fields: Fields) -> StepSpec:
    if "command" not in fields:
        raise InvalidInput("it needs a command", "command")
    items = fields["items"] = fields.pop("each_line", None)
    if isinstance(array := fields.get("array"), str) and array.lstrip().startswith("%"):
        if items is None:
            raise InvalidInput(
                f"a throttle alone needs a list of items; give indices too, as in 1-200{array[:9]}",
                "array",
            )
        fields["array"] = f"1-{max(len(items), 1)}{array.strip()}"
    step: StepSpec = _validated(StepSpec, fields)
    if step.warn_signal and step.time_limit and step.warn_signal.before >= step.time_limit:
        raise InvalidInput("its time must be less than the time limit", "warn_signal")
    return step


def _validated(kind: type[StepSpec | rq.Changes], fields: Fields) -> Any:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        place, reason = first_problem(error)
        if error.errors()[0]["type"] == "int_type":
            reason = "it must be a whole number, without quotes"
        # An error with no field comes from the one check across fields, of array against items.
        key = str(place[0]) if place else "array"
        raise InvalidInput(reason, "each_line" if key == "items" else key) from None


def _validated_job(fields: Fields) -> JobSpec:
    try:
        job = JobSpec.model_validate(fields)
    except ValidationError as error:
        place, reason = first_problem(error)
        cause = error.errors()[0].get("ctx", {}).get("error")
        if isinstance(cause, BadGraph):
            name = fields["steps"][cause.step].name
            reason = reason.replace(f"the step '{name}' ", "it ", 1)
            raise InvalidStep(reason, str(cause.key), cause.step, name) from None
        raise InvalidInput(reason, str(place[0]) if place else None) from None
    for step in job.steps:
        if conflict := interactive_conflict(step, len(job.steps)):
            raise InvalidInput(conflict)
    request = rq.Submit.model_construct(id="", job=job)
    size = len(codec.encode(request)) + 1_000  # allows for the id and the reply address
    if size > limits.JOB_BYTES and (too_large := sendable.oversize(request)):
        raise InvalidInput(too_large)
    if size > limits.MESSAGE_BYTES:
        raise InvalidInput(
            f"the job takes {format_size(size)} to send, and the limit is "
            f"{format_size(limits.MESSAGE_BYTES)}; split it into several jobs"
        )
    return job


def _subset(fields: Mapping[str, Any], keys: Iterable[str]) -> Fields:
    return {key: fields[key] for key in keys if key in fields}


def _is_clean(step: Fields, shared: Fields) -> bool:
    """Returns whether a step surely needs no environment. Its options are not validated yet."""
    own = step.get("clean_env")
    return (shared.get("clean_env") if own is None else own) is True


def _target_os(*labels: object) -> object:
    """Returns the first `os` label in these tables, or else this machine's operating system."""
    tables = (each for each in labels if isinstance(each, Mapping))
    return next((table["os"] for table in tables if "os" in table), OS_NAME)


def _step_names(value: Any) -> Any:
    if isinstance(value, Step):
        return value.name
    if isinstance(value, str) or not isinstance(value, Iterable):
        return value
    return [each.name if isinstance(each, Step) else each for each in value]
