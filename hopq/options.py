"""Turns a caller's options into a job's spec: paths made absolute, text made fit for the wire."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypedDict

from pydantic import ValidationError

from broker.protocol.specs import JobSpec, StepSpec
from broker.protocol.text import to_wire
from hopq.connection import invalid
from hopq.errors import InvalidInput

Word = str | os.PathLike[str]
CommandLine = Sequence[Word] | str  # a list runs as it is, and a string in the shell
Seconds = str | float | timedelta

OS_NAME = "windows" if sys.platform == "win32" else sys.platform


class StepOptions(TypedDict, total=False):
    """What `update` can change as well."""

    cpus: int | None
    memory: str | int | None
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
    on_stop: CommandLine | None
    on_stop_timeout: Seconds | None
    no_rerun: bool | None
    on_isolation: Literal["freeze", "continue"] | None
    lost_after: Seconds | None


class SubmitOptions(StepOptions, total=False):
    name: str | None
    array: str | range | None
    hold: bool | None
    key: str | None
    node_setup: CommandLine | None
    node_cleanup: CommandLine | None
    hook_timeout: Seconds | None


def _job_fields(command: CommandLine, options: SubmitOptions) -> dict[str, Any]:
    """The fields of a JobSpec, still to be validated."""
    refuse_unknown(options, SubmitOptions.__annotations__)
    label = {"os": OS_NAME, **(options.get("label") or {})}
    # This machine's folder and environment would mean nothing on another operating system.
    native = label["os"] == OS_NAME
    chosen = {"command": command, **options, "label": label}
    if native:
        chosen["cwd"] = options.get("cwd") or os.curdir
    fields = wire_fields(chosen, native)
    of_step = {
        name: fields.pop(name)
        for name in list(fields)
        if name in StepSpec.model_fields and name != "name"
    }
    assert fields.keys() <= JobSpec.model_fields.keys()
    if native:
        fields |= {"env": _to_wire_map(_submitters_environment()), "umask": _umask()}
    return fields | {"steps": [of_step]}


def checked_job(command: CommandLine, options: Any) -> JobSpec:
    """The job that these options describe, or InvalidInput. It needs no cluster."""
    try:
        job = JobSpec.model_validate(_job_fields(command, options))
    except ValidationError as error:
        raise invalid(error) from None
    (step,) = job.steps
    if step.warn_signal and step.time_limit and step.warn_signal.before >= step.time_limit:
        raise InvalidInput("its time must be less than the time limit", "warn_signal")
    return job


def wire_fields(options: Mapping[str, Any], native: bool) -> dict[str, Any]:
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
    for name in set(options).difference(known):
        import difflib

        close = difflib.get_close_matches(name, list(known), 1)
        raise InvalidInput(
            "there is no such option" + (f"; did you mean {close[0]}?" if close else ""), name
        )


def _convert(name: str, value: Any, native: bool) -> Any:
    match name:
        case "command" | "on_stop" | "node_setup" | "node_cleanup":
            return _text(value) if isinstance(value, str) else [_text(word) for word in value]
        case "env":
            return _to_wire_map(value)
        case "cwd" | "output" | "error" if not os.fspath(value):
            raise ValueError("the path is empty")
        case "cwd" if native:
            return _text(_absolute(os.fspath(value), braces=False))
        case "output" | "error" if native:
            return _text(_absolute(os.fspath(value), braces=True))
        case "cwd" | "output" | "error":
            return _text(value)
        case "on_node" | "not_on_node":
            names = [value] if isinstance(value, str) else value
            return [part.strip() for each in names for part in each.split(",")] or None
        case "array" if isinstance(value, range):
            if not value:
                raise ValueError("the range is empty")
            return f"{min(value[0], value[-1])}-{max(value[0], value[-1])}:{abs(value.step)}"
    return value


def _absolute(path: str, braces: bool) -> str:
    if os.path.isabs(path) or path == "/dev/null" or path[1:3] == ":\\":  # for another system
        return path
    here = os.getcwd()
    if braces:  # the folder's own are no placeholders
        here = here.replace("{", "{{").replace("}", "}}")
    if sys.platform == "win32":
        return (
            os.devnull if path.lower() == os.devnull else os.path.normpath(os.path.join(here, path))
        )
    # ".." stays, because what it leads to depends on symbolic links.
    parts = [part for part in path.split("/") if part not in ("", ".")]
    return os.path.join(here, *parts)


def _text(word: Word | bytes) -> str:
    if sys.platform == "win32":
        return to_wire(os.fsdecode(word))
    return to_wire(os.fsencode(word).decode(errors="surrogateescape"))


def _to_wire_map(variables: Mapping[str, str]) -> dict[str, str]:
    return {_text(name): _text(value) for name, value in variables.items()}


def _submitters_environment() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name}
    # In the C locale Python sets LC_CTYPE for itself. The task gets what the submitter had.
    if variables.get("LC_CTYPE") == "C.UTF-8" and os.path.exists("/proc/self/environ"):
        with open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
        del variables["LC_CTYPE"]
        for name, _, value in (entry.partition("=") for entry in entries):
            if name == "LC_CTYPE":
                variables[name] = value
    return variables


def _umask() -> int:
    # Setting it to find out what it was would be seen by the caller's other threads.
    try:
        with open("/proc/self/status", "rb") as file:
            return next(int(line.split()[1], 8) for line in file if line.startswith(b"Umask:"))
    except (OSError, StopIteration):
        return 0o022
