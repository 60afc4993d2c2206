"""The options of a job, and the conversion of their values to the form that is sent."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, Protocol, TypedDict

from pydantic import ValidationError

from broker.protocol import limits
from broker.protocol.base import first_problem
from broker.protocol.text import to_wire
from hopq.errors import InvalidInput
from hopq.specs import list_file, node_list
from hopq.specs.begin import timestamp

Word = str | os.PathLike[str]
CommandLine = Sequence[Word] | str  # a list runs as it is, and a string in the shell
Seconds = str | float | timedelta

# Inside a task, this variable may list patterns for further names like those in _TASK_VARIABLES.
JOB_VARIABLES = "HOPQ_JOB_VARIABLES"
_TASK_VARIABLES = (
    "HOPQ_JOB_ID HOPQ_TASK_ID HOPQ_INDEX HOPQ_ATTEMPT HOPQ_ITEM HOPQ_RESULTS HOPQ_NODE HOPQ_CPUS "
    "HOPQ_KEEPER HOPQ_PIDS HOPQ_CAUSE HOPQ_EXEC HOPQ_SCRATCH HOPQ_CPU_LIST HOPQ_BATCH_* "
    "HOPQ_PARTITION HOPQ_PROJECT"
)


class HasId(Protocol):
    """A job, a task or any other object that can be given in place of its id."""

    @property
    def id(self) -> int | str: ...


Id = int | str | HasId


class UpdateOptions(TypedDict, total=False):
    """The options of a step that `Client.update` can change after the job is submitted."""

    cpus: int | None
    memory: str | int | None
    gpus: int | None
    resource: Mapping[str, int] | None
    priority: int | None
    time_limit: Seconds | None
    label: Mapping[str, str] | None
    on_node: Sequence[str] | str | None
    not_on_node: Sequence[str] | str | None
    cwd: Word | None
    env: Mapping[str, str] | None
    output: Word | None
    error: Word | None
    grace: Seconds | None
    stop_signal: str | int | None
    warn_signal: str | None
    warn_target: Literal["all", "command"] | None
    on_stop: CommandLine | None
    on_stop_timeout: Seconds | None
    no_rerun: bool | None
    on_isolation: Literal["freeze", "continue"] | None
    lost_after: Seconds | None
    retries: int | None
    retry_delay: Seconds | None
    max_failures: int | None
    tolerate: int | str | None
    critical: bool | None
    straggler_limit: float | str | None
    results: bool | None
    scratch: bool | None
    clean_env: bool | None
    pin: bool | None
    partition: str | None
    project: str | None
    reservation: str | None
    preemptible: bool | None
    detach_timeout: Seconds | None


class PerStepOptions(UpdateOptions, total=False):
    """The options that each step may set for itself, including those that fix its tasks."""

    array: str | range | Sequence[int] | None
    each_line: Word | Iterable[Word | int] | None  # a file's path, or the items themselves
    stdin: bool | None
    pty: bool | None


class JobWideOptions(TypedDict, total=False):
    """The options that apply to a job as a whole."""

    name: str | None
    hold: bool | None
    begin: datetime | Seconds | None  # a time, or how long from now
    key: str | None
    annotation: Mapping[str, str] | None
    node_setup: CommandLine | None
    node_cleanup: CommandLine | None
    hook_timeout: Seconds | None
    notify: Sequence[str] | str | None
    propagate: Sequence[str] | str | None  # names of soft limits, "all" or "none"
    after: Id | Iterable[Id] | None
    after_any: Id | Iterable[Id] | None
    after_failure: Id | Iterable[Id] | None
    after_each: Id | Iterable[Id] | None
    once: Sequence[str] | str | None  # such as "12_7:succeeded"


class SubmitOptions(PerStepOptions, JobWideOptions, total=False):
    """Every option of `Client.submit`."""


def wire_fields(options: Mapping[str, Any], native: bool) -> dict[str, Any]:
    """Converts each option that is not None to its wire form. Raises InvalidInput.

    With `native`, relative paths are made absolute.
    """
    fields = {}
    for name, value in options.items():
        if value is not None:
            try:
                fields[name] = _convert(name, value, native)
            except FileNotFoundError:
                raise InvalidInput("the current folder no longer exists") from None
            except (ValueError, TypeError, AttributeError) as error:
                raise InvalidInput(str(error), name) from None
    return fields


def refuse_unknown(options: Iterable[str], known: Iterable[str]) -> None:
    """Raises InvalidInput if an option is not in `known`, and suggests the nearest name."""
    for name in set(options).difference(known):
        import difflib

        close = difflib.get_close_matches(name, list(known), 1)
        raise InvalidInput(
            "there is no such option" + (f"; did you mean {close[0]}?" if close else ""), name
        )


def as_invalid_input(error: ValidationError) -> InvalidInput:
    """Returns a model's first complaint, as an error that names the caller's option."""
    place, reason = first_problem(error)
    containers = ("job", "steps", "changes", "only")
    option = next((key for key in place if isinstance(key, str) and key not in containers), None)
    option = "resource" if option == "resources" else option
    return InvalidInput(reason, None if option in ("of", "ids") else option)


def _convert(name: str, value: Any, native: bool) -> Any:
    match name:
        case "command" | "on_stop" | "node_setup" | "node_cleanup":
            if isinstance(value, str):
                return _text(value)
            if isinstance(value, Mapping) or not isinstance(value, Iterable):
                raise ValueError("a command is a list of strings, or one string for the shell")
            return [_text(word) for word in value]
        case "env" | "label" | "resource" | "annotation" if not isinstance(value, Mapping):
            example = "2" if name == "resource" else '"value"'
            raise ValueError(
                f"it must be a table of names and values, as in {{ NAME = {example} }}"
            )
        case "env" | "label" | "annotation":
            return _to_wire_map(value)
        case "begin":
            return timestamp(value)
        case "cwd" | "output" | "error":
            return _path(name, value, native)
        case "propagate":
            return names_in(value)
        case "on_node" | "not_on_node":
            return node_names_in(value) or None
        case "notify":
            return names_in(value) or None
        case "after" | "after_any" | "after_failure" | "after_each" | "once":
            names = names_in(value)
            if "" in names:  # as from a shell variable that was never set
                raise ValueError("an entry is empty")
            return names or None
        case "each_line" if isinstance(value, str | os.PathLike):
            return list_file.read(value)
        case "each_line":
            if isinstance(value, Mapping) or not isinstance(value, Iterable):
                raise ValueError("it must be a file's path, or a list of strings")
            return [_text(item) for item in value]
        case "array" if isinstance(value, range):
            if not value:
                raise ValueError("the range is empty")
            return f"{min(value[0], value[-1])}-{max(value[0], value[-1])}:{abs(value.step)}"
        case "array" if isinstance(value, list | tuple):
            return ",".join(map(str, value))
    return value


def names_in(value: Any) -> list[str]:
    """Returns the names in one value or several. Each value may be a comma-separated list."""
    single = isinstance(value, str | Mapping) or hasattr(value, "id")
    several = [value] if single or not isinstance(value, Iterable) else value
    texts = (_text(getattr(each, "id", each)) for each in several)
    return [part.strip() for text in texts for part in text.split(",")]


def node_names_in(value: Any) -> list[str]:
    """Returns the names in one value or several, with any ranges such as `n[1-4]` expanded."""
    names = names_in(value)
    text = ",".join(names)
    return node_list.expand(text, limits.NODES_NAMED) if "[" in text else names


def _path(name: str, value: Any, native: bool) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise ValueError("a path must be a string")
    path = os.fsdecode(value)
    if not path:
        raise ValueError("the path is empty")
    return _text(_absolute(path, braces=name != "cwd") if native else path)


def _absolute(path: str, braces: bool) -> str:
    if path == "/dev/null":
        return path
    if sys.platform == "win32" and path.lower() == os.devnull:
        return os.devnull
    if not (os.path.isabs(path) or path[1:3] == ":\\"):  # the latter is absolute on Windows
        path = _under(_escaped(os.getcwd(), braces), path)
    return _without_mapped_drive(path, braces) if sys.platform == "win32" else path


def _escaped(folder: str, braces: bool) -> str:
    """With `braces`, keeps those in a folder's name from being taken for a placeholder."""
    return folder.replace("{", "{{").replace("}", "}}") if braces else folder


def _without_mapped_drive(path: str, braces: bool) -> str:
    """Replaces a mapped drive with its UNC path, because a service cannot see mapped drives."""
    drive, rest = os.path.splitdrive(path)
    if not (drive.endswith(":") and rest.startswith(("\\", "/"))):
        return path
    root = os.path.realpath(drive + "\\").rstrip("\\")
    return _escaped(root, braces) + rest.replace("/", "\\")


def _under(here: str, path: str) -> str:
    if sys.platform == "win32":
        return os.path.normpath(os.path.join(here, path))
    parts = [part for part in path.split("/") if part not in ("", ".")]
    # `here` has no symbolic links, so a leading ".." is its parent. Any later ".." is kept, because
    # where that leads depends on links.
    while parts[:1] == [".."]:
        here, parts = os.path.dirname(here), parts[1:]
    return os.path.join(here, *parts)


def _text(word: Any) -> str:
    """Converts a word to wire text that stands for the bytes which this system would pass on."""
    if isinstance(word, int) and not isinstance(word, bool):
        return str(word)
    if not isinstance(word, str | bytes | os.PathLike):
        raise ValueError(f"expected a string, not {type(word).__name__}; put it in quotes")
    if sys.platform == "win32":
        return to_wire(os.fsdecode(word))
    try:
        return to_wire(os.fsencode(word).decode(errors="surrogateescape"))
    except UnicodeEncodeError:  # text from a file, which the locale's encoding cannot represent
        return to_wire(os.fsdecode(word))


def _to_wire_map(variables: Mapping[str, str]) -> dict[str, str]:
    return {_text(name): _text(value) for name, value in variables.items()}


def without_job_variables(variables: dict[str, str]) -> dict[str, str]:
    """Drops the variables that describe the current task, so that a job it submits has its own."""
    if "HOPQ_TASK_ID" not in variables:
        return variables
    from fnmatch import fnmatchcase

    patterns = f"{_TASK_VARIABLES} {JOB_VARIABLES} {variables.get(JOB_VARIABLES, '')}".split()
    patterns += [k for k in ("TMPDIR", "TMP", "TEMP") if _is_in_scratch(k, variables)]
    return {k: v for k, v in variables.items() if not any(fnmatchcase(k, p) for p in patterns)}


def _is_in_scratch(name: str, variables: Mapping[str, str]) -> bool:
    """Returns whether a variable names the task's scratch folder, which ends with the task."""
    scratch = variables.get("HOPQ_SCRATCH")
    return scratch is not None and (variables.get(name, "") + os.sep).startswith(scratch + os.sep)
