"""What a user submits: a job, its steps, and their options."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from broker.protocol import limits
from broker.protocol.base import Model, as_text, quote
from broker.protocol.ids import HOOK_STEPS, JobId, NodeName, StepName, TaskId, task_id
from broker.protocol.indices import Array, IndexSet
from broker.protocol.text import OsText
from broker.protocol.units import Duration, SignalName, Size, parse_duration, parse_signal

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


def fill_path(template: str, **fields: object) -> str:
    """Puts a task's values in place of `{job}` and the like. `{{` and `}}` are plain braces."""

    def fill(part: re.Match[str]) -> str:
        if part[0] in ("{{", "}}"):
            return part[0][0]
        if part[1] not in fields:
            known = ", ".join(f"{{{name}}}" for name in PATH_FIELDS)
            raise ValueError(f"{quote(part[0])} is not one of {known}; double a brace to keep it")
        return str(fields[part[1]])

    return _PATH_PART.sub(fill, template)


def varies_by_task(template: str) -> bool:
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


def _check_memory(size: int) -> int:
    if 0 < size < 2**20:
        raise ValueError(f"{size} bytes is less than any program needs; give a unit, as in 512M")
    return size


Command = Annotated[tuple[OsText, ...] | OsText, BeforeValidator(_check_command_shape)]
Environment = dict[Annotated[OsText, AfterValidator(_check_variable)], OsText]
PathTemplate = Annotated[OsText, AfterValidator(_check_template)]
Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_CHARS)]
Labels = Annotated[dict[Name, Name], Field(max_length=100)]
Cpus = Annotated[int, Field(ge=1, le=limits.CPUS, strict=True)]
Period = Annotated[Duration, Field(gt=0)]


class StepOptions(Model):
    """The options of a step that a site may give a default for, and `update` may change."""

    cpus: Cpus | None = None
    memory: Annotated[Size, AfterValidator(_check_memory)] | None = None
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
    on_stop: Command | None = None
    on_stop_timeout: Period | None = None
    no_rerun: bool | None = None
    on_isolation: Literal["freeze", "continue"] | None = None
    lost_after: Duration | None = None


class JobOptions(Model):
    """The options of a whole job that a site may give a default for."""

    node_setup: Command | None = None
    node_cleanup: Command | None = None
    hook_timeout: Period | None = None


class StepSpec(StepOptions):
    name: StepName = ""
    command: Command
    array: Annotated[Array, as_text(Array, Array.parse)] | None = None
    env: Environment = Field(default_factory=dict)  # on top of the job's

    @property
    def indices(self) -> IndexSet:
        return self.array.indices if self.array else _ONLY_ZERO

    def task_id(self, job: JobId, index: int) -> TaskId:
        return task_id(job, self.name, None if self.name and not self.array else index)


class JobSpec(JobOptions):
    name: Name | None = None
    steps: Annotated[tuple[StepSpec, ...], Field(min_length=1, max_length=limits.STEPS)]
    env: Environment | None = None  # the submitter's; without it a node gives a minimal one
    umask: Annotated[int, Field(ge=0, le=0o777)] = 0o022
    hold: bool = False
    key: Name | None = None

    @model_validator(mode="after")
    def _check_step_names(self) -> Self:
        seen: set[str] = set()
        for step in self.steps:
            if step.name in HOOK_STEPS:
                raise ValueError(f"'{step.name}' is a hook's name, and cannot be a step's")
            if step.name in seen or (not step.name and len(self.steps) > 1):
                raise ValueError("each step of a job with several needs a name of its own")
            seen.add(step.name)
        return self

    def step(self, name: str) -> StepSpec | None:
        return next((step for step in self.steps if step.name == name), None)


def given(options: Model, kind: type[Model]) -> dict[str, Any]:
    """The fields of `kind` to which `options` gives a value."""
    values = {name: getattr(options, name) for name in kind.model_fields}
    return {name: value for name, value in values.items() if value is not None}
