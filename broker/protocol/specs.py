"""What a user submits: a job, its steps, and their options."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    WrapValidator,
    field_validator,
    model_validator,
)

from broker.protocol import graph, limits
from broker.protocol.base import Model, WallTime, as_text, quote
from broker.protocol.conditions import Condition, Conditions
from broker.protocol.graph import Join
from broker.protocol.ids import JobId, NodeName, Selector, StepName, TaskId, task_id
from broker.protocol.indices import Array, IndexSet
from broker.protocol.items import Items, check_total
from broker.protocol.soft_limits import LimitChoice, SoftLimits
from broker.protocol.text import OsText, is_plain
from broker.protocol.units import Duration, SignalName, Size, parse_duration, parse_signal

Occasion = Literal["start", "end", "fail", "hold"]

PATH_FIELDS = ("job", "task", "index", "attempt", "node")
_PATH_PART = re.compile(r"\{\{|\}\}|\{([^{}]*)\}|[{}]")
_ONLY_ZERO = IndexSet([range(1)])


@dataclass(frozen=True, slots=True)
class WarnSignal:
    """A signal for a task `before` seconds ahead of its time limit: `USR1@60s`."""

    signal: str
    before: float

    @classmethod
    def parse(cls, text: str) -> Self:
        signal, at, before = text.partition("@")
        if not at:
            raise ValueError(f"{quote(text)} needs a signal and a time, such as USR1@60s")
        return cls(parse_signal(signal), parse_duration(before))

    def __str__(self) -> str:
        return f"{self.signal}@{self.before:.3f}".rstrip("0").rstrip(".") + "s"


@dataclass(frozen=True, slots=True)
class Tolerance:
    """How many of a step's tasks may fail without failing it: `3`, or `5%` of them."""

    amount: float
    percent: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([0-9]{1,9})|([0-9]{1,3}(?:\.[0-9]{1,4})?) ?%", text.strip())
        if not match or float(match[2] or 0) > 100:
            raise ValueError(f"{quote(text)} is not a count or a percentage; write 3 or 5%")
        return cls(float(match[1] or match[2]), match[2] is not None)

    def of(self, tasks: int) -> int:
        """Returns how many may fail in a step with this many tasks."""
        return round(self.amount * 10_000) * tasks // 10**6 if self.percent else int(self.amount)

    def __str__(self) -> str:
        return f"{self.amount:.7g}%" if self.percent else str(int(self.amount))


def fill_path(template: str, **fields: object) -> str:
    """Replaces `{job}` and the like with a task's values. `{{` and `}}` give plain braces."""

    def fill(part: re.Match[str]) -> str:
        if part[0] in ("{{", "}}"):
            return part[0][0]
        if part[1] not in fields:
            known = ", ".join(f"{{{name}}}" for name in PATH_FIELDS)
            raise ValueError(f"{quote(part[0])} is not one of {known}; double a brace to keep it")
        return str(fields[part[1]])

    return _PATH_PART.sub(fill, template)


def varies_by_task(template: str) -> bool:
    """Returns whether each task of a step gets a different path from `template`."""
    return len({fill_path(template, job=0, task=n, index=n, attempt=0, node=0) for n in (0, 1)}) > 1


def _check_template(template: str) -> str:
    if not fill_path(template, **dict.fromkeys(PATH_FIELDS, 0)):
        raise ValueError("the path is empty")
    return template


def _check_command_shape(command: Any) -> Any:
    words = [command] if isinstance(command, str) else command
    if not isinstance(words, list | tuple) or not all(isinstance(word, str) for word in words):
        raise ValueError("a command is a list of strings, or one string for the shell")
    if not words or not words[0].strip():
        raise ValueError("the command is empty")
    return command


def _check_variable(name: str) -> str:
    # Windows keeps each drive's folder in a variable such as "=C:".
    if not name or "=" in name[1:]:
        raise ValueError(f"{quote(name)} cannot name an environment variable")
    return name


def _pass_plain(variables: Any, check_each: Callable[[Any], Any]) -> Any:
    """Validates a plain ASCII environment in one pass, and calls `check_each` for any other.

    Every job and every launch carries a whole environment, and nearly all of them are plain.
    """
    if type(variables) is dict and "" not in variables:
        try:
            names, values = "".join(variables), "".join(variables.values())
        except TypeError:
            return check_each(variables)
        if "=" not in names and is_plain(names) and is_plain(values):
            return variables.copy()
    return check_each(variables)


def _check_memory(size: int) -> int:
    if 0 < size < 2**20:
        raise ValueError(f"{size} bytes is less than any program needs; give a unit, as in 512M")
    return size


def _parse_factor(value: Any) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]{1,20})?) ?x?", str(value).strip().lower())
    if not match or float(match[1]) <= 1:
        raise ValueError(f"{quote(str(value))} is not a factor above 1; write 5x, for example")
    return float(match[1])


def _parse_parent(value: Any) -> int:
    parent = Selector.parse(str(value))
    if not parent.is_job:
        raise ValueError(f"a job can wait only for whole jobs; write {parent.job}, not {parent}")
    return parent.job


def _parse_occasions(value: Any) -> tuple[str, ...]:
    """Parses a list of occasions, a string such as `end,fail`, or `none`."""
    texts = value if isinstance(value, list | tuple) else [value]
    words = [word.strip().lower() for text in texts for word in str(text).split(",")]
    for word in words:
        if word not in (*get_args(Occasion), "none"):
            raise ValueError(f"{quote(word)} is not one of start, end, fail, hold and none")
    return tuple(word for word in dict.fromkeys(words) if word != "none")


def _check_resource_name(name: str) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError(
            f"{quote(name)} is not a resource's name: start with a letter, and use up to 64 "
            "letters, digits, -, _ and ."
        )
    return name


def _check_printable(name: str) -> str:
    if not name.isprintable():
        raise ValueError(f"{quote(name)} has a control character in it")
    return name


def _check_annotations(annotations: dict[str, str]) -> dict[str, str]:
    for name in annotations:
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_./-]{0,63}", name):
            raise ValueError(
                f"{quote(name)} is not an annotation's name: start with a letter, and use up to 64 "
                "letters, digits, -, _, . and /"
            )
    if (
        size := len(json.dumps(annotations, ensure_ascii=False).encode())
    ) > limits.ANNOTATION_BYTES:
        raise ValueError(f"they take {size:,} bytes, and the limit is {limits.ANNOTATION_BYTES:,}")
    return annotations


Annotations = Annotated[dict[str, OsText], AfterValidator(_check_annotations)]
Command = Annotated[tuple[OsText, ...] | OsText, BeforeValidator(_check_command_shape)]
Environment = Annotated[
    dict[Annotated[OsText, AfterValidator(_check_variable)], OsText], WrapValidator(_pass_plain)
]
PathTemplate = Annotated[OsText, AfterValidator(_check_template)]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_CHARS)]
PolicyName = Annotated[Name, AfterValidator(_check_printable)]  # of a partition and the like
Labels = Annotated[dict[Name, Name], Field(max_length=limits.LABELS)]
Cpus = Annotated[int, Field(ge=1, le=limits.CPUS, strict=True)]
Period = Annotated[Duration, Field(gt=0)]
Gpus = Annotated[int, Field(ge=0, le=limits.GPUS, strict=True)]
Resources = Annotated[
    dict[
        Annotated[str, AfterValidator(_check_resource_name)],
        Annotated[int, Field(ge=0, le=limits.NUMBER, strict=True)],
    ],
    Field(max_length=limits.LABELS),
]
Priority = Annotated[int, Field(ge=-limits.PRIORITY, le=limits.PRIORITY, strict=True)]
_Cells = Annotated[int, Field(ge=0, le=2**16 - 1)]
TerminalSize = tuple[_Cells, _Cells]  # rows and columns
Parents = Annotated[
    tuple[Annotated[JobId, BeforeValidator(_parse_parent)], ...], Field(max_length=limits.PARENTS)
]


class StepOptions(Model):
    """The options of a step that a site may give a default for, and `update` may change."""

    cpus: Cpus | None = None
    memory: Annotated[Size, AfterValidator(_check_memory)] | None = None
    gpus: Gpus | None = None
    resource: Resources | None = None
    priority: Priority | None = None
    time_limit: Period | None = None
    label: Labels | None = None
    on_node: tuple[NodeName, ...] | None = None
    not_on_node: tuple[NodeName, ...] | None = None
    cwd: OsText | None = None
    output: PathTemplate | None = None
    error: PathTemplate | None = None
    grace: Duration | None = None
    stop_signal: SignalName | None = None
    warn_signal: Annotated[WarnSignal, as_text(WarnSignal, WarnSignal.parse)] | None = None
    warn_target: Literal["all", "command"] | None = None  # which processes get `warn_signal`
    on_stop: Command | None = None
    on_stop_timeout: Period | None = None
    no_rerun: bool | None = None
    on_isolation: Literal["freeze", "continue"] | None = None
    lost_after: Duration | None = None
    retries: Annotated[int, Field(ge=0, le=limits.RETRIES, strict=True)] | None = None
    retry_delay: Duration | None = None  # before the first retry; it doubles each time
    max_failures: Annotated[int, Field(ge=1, le=limits.NUMBER, strict=True)] | None = None
    tolerate: Annotated[Tolerance, as_text(Tolerance, Tolerance.parse)] | None = None
    critical: bool | None = None
    straggler_limit: Annotated[float, BeforeValidator(_parse_factor)] | None = None
    results: bool | None = None  # false omits HOPQ_RESULTS, which is slow after a huge array
    scratch: bool | None = None  # each attempt gets a private, empty folder on its node
    clean_env: bool | None = None  # a login's environment on the node replaces the submitter's
    pin: bool | None = None  # false lets a task use every CPU of a node that pins its tasks
    partition: PolicyName | None = None
    project: PolicyName | None = None
    reservation: PolicyName | Literal[""] | None = None  # an update's empty name leaves one
    preemptible: bool | None = None
    detach_timeout: Period | None = None  # how long an interactive task runs on without a client


class JobOptions(Model):
    """The options of a whole job that a site may give a default for."""

    node_setup: Command | None = None
    node_cleanup: Command | None = None
    hook_timeout: Period | None = None
    notify: Annotated[tuple[Occasion, ...], BeforeValidator(_parse_occasions)] | None = None
    propagate: LimitChoice | None = None  # which of the submitter's soft limits the job gets


class StepSpec(StepOptions):
    """One command with its options. It runs as one task, or as one for each index of `array`."""

    name: StepName = ""
    command: Command
    array: Annotated[Array, as_text(Array, Array.parse)] | None = None
    env: Environment = Field(default_factory=dict)  # added to the job's environment
    items: Items | None = None  # index N gets item N, from 1; replies never include the items
    items_of: str | None = None  # set by the scheduler: the step whose items this step's tasks get
    after: tuple[str, ...] | None = None
    after_any: tuple[str, ...] | None = None
    after_failure: tuple[str, ...] | None = None
    after_each: Annotated[tuple[str, ...], Field(max_length=limits.EACH_JOINS)] | None = None
    always: bool | None = None
    stdin: bool | None = None  # a client supplies the task's stdin, and takes its output
    pty: bool | None = None  # likewise, through a terminal
    terminal_size: TerminalSize | None = None  # with `pty`: the size until a client attaches

    @model_validator(mode="after")
    def _match_items_to_indices(self) -> Self:
        if self.items is None:
            return self
        lines = IndexSet([range(1, len(self.items) + 1)])
        if self.array is None:
            object.__setattr__(self, "array", Array(lines))  # the model is frozen
        elif (missing := graph.first_missing(self.array.indices, lines)) is not None:
            raise ValueError(
                f"the array has the index {missing}, and the list has items 1 to {len(lines)}"
            )
        return self

    def with_env(self, added: dict[str, str] | None) -> Self:
        """Returns the step with its job's `added_env` in its own `env`."""
        return self.model_copy(update={"env": added | self.env}) if added else self

    def joins(self) -> list[tuple[Join, str]]:
        """Returns each step that this step waits for, with the kind of dependency."""
        return _joins(self)

    @property
    def is_root(self) -> bool:
        """The step waits for no other step, so only the job's parents are upstream."""
        waits = self.after or self.after_any or self.after_failure or self.after_each
        return not (self.always or waits)

    @property
    def is_interactive(self) -> bool:
        """The step's one task is meant to have a client attached."""
        return bool(self.stdin or self.pty)

    @property
    def starts_once(self) -> bool:
        """Only a person's request starts a task again. A client's input cannot be replayed."""
        return bool(self.no_rerun or self.stdin or self.pty)

    @property
    def indices(self) -> IndexSet:
        return self.array.indices if self.array else _ONLY_ZERO

    def task_id(self, job: JobId, index: int) -> TaskId:
        return task_id(job, self.name, None if self.name and not self.array else index)


class JobSpec(JobOptions):
    """A job as it is submitted: one or more steps, and what the job waits for."""

    name: Name | None = None
    steps: Annotated[tuple[StepSpec, ...], Field(min_length=1, max_length=limits.STEPS)]
    env: Environment | None = None  # the submitter's; if null, the node supplies a minimal one
    # Set by the scheduler: the variables that updates gave to the whole job, which are stored once.
    # They count as part of each step's `env`, whose own variables override them.
    added_env: Environment | None = None
    umask: Annotated[int, Field(ge=0, le=0o777)] = 0o022
    soft_limits: SoftLimits | None = None  # the submitter's; the scheduler keeps the propagated
    hold: bool = False
    begin: WallTime | None = None  # no task starts before this time
    key: Name | None = None  # a second submit with the same key gets the first job back
    annotation: Annotations | None = None  # the submitter's notes, which every user may see
    after: Parents | None = None
    after_any: Parents | None = None
    after_failure: Parents | None = None
    after_each: Annotated[Parents, Field(max_length=limits.EACH_JOINS)] | None = None
    once: Conditions | None = None

    @field_validator("steps", mode="before")
    @classmethod
    def _bound_the_lists(cls, steps: Any) -> Any:
        if isinstance(steps, list | tuple) and len(steps) > 1:
            check_total(
                step.get("items") if isinstance(step, dict) else getattr(step, "items", None)
                for step in steps
            )
        return steps

    @model_validator(mode="after")
    def _check_graph(self) -> Self:
        graph.check(self.steps)
        seen: dict[JobId, Join] = {}
        for join, parent in self.joins():
            if seen.setdefault(parent, join) is not join:
                raise ValueError(f"job {parent} is named in both {seen[parent]} and {join}")
        for parent, conditions in self.conditions().items():
            if parent in seen:
                raise ValueError(f"job {parent} is named in both {seen[parent]} and once")
            if len(conditions) > limits.CONDITIONS:
                raise ValueError(
                    f"once may name at most {limits.CONDITIONS:,} tasks of job {parent}"
                )
        return self

    def joins(self) -> list[tuple[Join, JobId]]:
        """Returns each job that this job waits for, with the kind of dependency."""
        return _joins(self)

    def conditions(self) -> dict[JobId, list[Condition]]:
        """Returns the conditions in `once`, grouped by the job that they are about."""
        found: dict[JobId, list[Condition]] = {}
        for condition in dict.fromkeys(self.once or ()):
            found.setdefault(condition.target.job, []).append(condition)
        return found

    def awaited_by(self, step: StepSpec) -> int:
        """Returns how many upstream tasks each task of a step waits for through `after_each`."""
        return len({*((self.after_each if step.is_root else step.after_each) or ())})

    def without_bulk(self) -> Self:
        """Returns a copy without the environment and the items, which are kept only on disk."""
        steps = (s.model_copy(update={"items": None}) if s.items else s for s in self.steps)
        return self.model_copy(update={"env": None, "steps": tuple(steps)})


def interactive_conflict(step: StepSpec, steps: int = 1) -> str | None:
    """Returns why an interactive step cannot have its options, in a job with this many steps."""
    if not step.is_interactive:
        return None
    flag = "--pty" if step.pty else "--stdin"
    if steps > 1 or step.array:
        return f"a job with {flag} has one task, so it takes no array and no other step"
    if step.retries:
        return f"a task with {flag} takes no --retries, since its input is not kept"
    if step.pty and (step.output or step.error):
        return "a task with --pty writes to its terminal, and not to --output or --error"
    if step.pty and (step.label or {}).get("os") == "windows":
        return "a Windows node has no --pty; use a Linux node, or --stdin"
    return None


def _joins(spec: StepSpec | JobSpec) -> list[tuple[Join, Any]]:
    if not (spec.after or spec.after_any or spec.after_failure or spec.after_each):
        return []
    return [(join, each) for join in Join for each in dict.fromkeys(getattr(spec, join) or ())]


def given(options: Model, kind: type[Model]) -> dict[str, Any]:
    """Returns the fields of `options` that are not None and that `kind` also has."""
    names = kind.model_fields
    return {name: v for name, v in vars(options).items() if v is not None and name in names}
