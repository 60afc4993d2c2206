"""Compares two sets of settings, and says which differences a running daemon can take on."""

from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from typing import Any, Literal, get_args

from pydantic import BaseModel

from actors.model.settings import SizeQuota
from broker.protocol import limits
from broker.protocol.reloads import SettingChange, SettingValue
from broker.protocol.units import (
    Duration,
    Size,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)
from hopq.config.settings import Settings
from hopq.config.toml_file import is_table

Daemon = Literal["scheduler", "worker"]
# By key, such as partitions.debug.max_time. A key that is not set is left out.
Values = Mapping[str, SettingValue]


class TakesEffect(Enum):
    AT_RELOAD = auto()
    AT_RESTART = auto()


def _keys(effect: TakesEffect, **by_section: str) -> dict[str, TakesEffect]:
    return {f"{name}.{key}": effect for name, keys in by_section.items() for key in keys.split()}


# The keys that each daemon reads. With `*`, the daemon takes the section as a whole.
# docs/reload.md gives the reason for each key that needs a restart.
READ_BY: dict[Daemon, dict[str, TakesEffect]] = {
    "scheduler": _keys(
        TakesEffect.AT_RELOAD,
        scheduling="*",
        partitions="*",
        projects="*",
        defaults="*",
        access="admins",
        stop="grace on_stop_timeout kill_timeout hook_timeout",
        launch="auto_release",
        history="keep",
        notify="command timeout stderr_lines",
        liveness="max_lost_after abandon_after max_losses",
        node="reboot reboot_on reboot_timeout boot_timeout",
    )
    | _keys(
        TakesEffect.AT_RESTART,
        liveness="heartbeat suspect_after lease",
        monitoring="metrics listen advertise scheduler_port log_format",
    ),
    "worker": _keys(
        TakesEffect.AT_RELOAD,
        node="prolog prolog_timeout epilog epilog_timeout launch_timeout health_check "
        "health_check_timeout health_interval reboot reboot_timeout allow_root run_as_self",
        spool="max_stream max_job max_total keep min_free",
    )
    | _keys(
        TakesEffect.AT_RESTART,
        node="log_dir reserved_memory cgroups pin_cpus own_users",
        monitoring="metrics listen advertise worker_port log_format",
    ),
}

_LISTS_OF_NAMES = ("admins", "users", "own_users", "partitions", "projects")
_COMMANDS = ("notify.command", "node.prolog", "node.epilog", "node.health_check", "node.reboot")


def takes_effect(key: str, daemon: Daemon) -> TakesEffect | None:
    """Returns when the daemon takes on a new value of this key, or None if it does not read it."""
    keys = READ_BY[daemon]
    return keys.get(key) or keys.get(f"{key.partition('.')[0]}.*")


def values_of(settings: Settings, daemon: Daemon) -> Values:
    """Returns the values that the daemon reads, much as they would be written in the file."""
    return {key: value for key, value in _flatten(settings, "") if takes_effect(key, daemon)}


def compare(
    old: Values, new: Values, daemon: Daemon, name: str
) -> tuple[list[SettingChange], list[SettingChange]]:
    """Returns the changes that a reload applies to the daemon `name`, and those that it cannot."""
    found: dict[TakesEffect, list[SettingChange]] = {each: [] for each in TakesEffect}
    for key in {**new, **old}:
        if old.get(key) != new.get(key) and (effect := takes_effect(key, daemon)):
            change = SettingChange(key=key, old=old.get(key), new=new.get(key), daemons=(name,))
            found[effect].append(change)
    return found[TakesEffect.AT_RELOAD], found[TakesEffect.AT_RESTART]


def merged(changes: Iterable[SettingChange]) -> tuple[SettingChange, ...]:
    """Joins equal changes of several daemons into a single change that names them all."""
    found: dict[str, SettingChange] = {}
    for change in changes:
        same = repr((change.key, change.old, change.new))
        daemons = (*found[same].daemons, *change.daemons) if same in found else change.daemons
        found[same] = change.model_copy(update={"daemons": daemons})
    return tuple(found.values())


def after_reload(old: Settings, new: Settings, daemon: Daemon) -> Settings:
    """Returns the new settings, with the old value of each key that needs a restart."""
    sections: dict[str, BaseModel] = {}
    for key, effect in READ_BY[daemon].items():
        if effect is TakesEffect.AT_RESTART:
            name, field = key.split(".")
            kept = {field: getattr(getattr(old, name), field)}
            sections[name] = sections.get(name, getattr(new, name)).model_copy(update=kept)
    return new.model_copy(update=sections)


def describe(change: SettingChange, *, hide_commands: bool = False) -> str:
    """Returns a change as one line. The site's commands may hold passwords, and can be left out."""
    key, old, new = change.key, change.old, change.new
    if hide_commands and key in _COMMANDS:
        return f"{key}: {'removed' if new is None else 'set to a new command'}"
    lists_names = key.rpartition(".")[2] in _LISTS_OF_NAMES
    if lists_names and isinstance(old, tuple) and isinstance(new, tuple):
        words = [
            f"{verb} {', '.join(names)}"
            for verb, names in (("added", _without(new, old)), ("removed", _without(old, new)))
            if names
        ]
        if words:
            return f"{key}: {'; '.join(words)}"
    return f"{key}: {_shown(old)} -> {_shown(new)}"


def list_keys(changes: Iterable[SettingChange], most: int = 8) -> str:
    """Names the keys of the first few changes, and counts the rest."""
    keys = list(dict.fromkeys(each.key for each in changes))
    return ", ".join(keys[:most]) + (f" and {len(keys) - most:,} more" if keys[most:] else "")


def _without(names: tuple[str, ...], others: tuple[str, ...]) -> list[str]:
    excluded = set(others)
    return [name for name in names if name not in excluded]


def _shown(value: SettingValue | None) -> str:
    match value:
        case None:
            return "not set"
        case bool():
            return str(value).lower()
        case float() if value.is_integer():
            return str(int(value))
        case tuple():
            return f"[{', '.join(value)}]"
        case dict():
            return "{" + ", ".join(f"{name} = {each}" for name, each in value.items()) + "}"
        case _:
            return str(value)


def _flatten(
    section: BaseModel, prefix: str, with_defaults: bool = True
) -> Iterator[tuple[str, SettingValue]]:
    """Yields each key and its value.

    A table of named tables, such as `partitions`, has their names as its value. The defaults
    within those tables are left out, so that a new partition shows only what was written for it.
    """
    for name, field in type(section).model_fields.items():
        key, value = prefix + name, getattr(section, name)
        parts = list(_parts_of((field.annotation, *field.metadata)))
        if isinstance(value, BaseModel):
            yield from _flatten(value, f"{key}.", with_defaults)
        elif isinstance(value, dict) and any(map(is_table, parts)):
            yield key, tuple(value)
            for entry, table in value.items():
                quoted = f'"{entry}"' if "." in entry else entry
                yield from _flatten(table, f"{key}.{quoted}.", with_defaults=False)
        elif value is not None and (with_defaults or value != field.default):
            yield key, _as_written(value, parts)


def _parts_of(types: Iterable[Any]) -> Iterator[Any]:
    """Yields the types and validators of an annotation, at any depth."""
    for each in types:
        yield each
        yield from _parts_of(get_args(each))


def _as_written(value: Any, parts: list[Any]) -> SettingValue:
    """Returns a value in the form of the file. Values that differ never get the same form."""

    def has_type(*kinds: Any) -> bool:
        return any(get_args(kind)[1] in parts for kind in kinds)

    if type(value) is int and value == limits.BYTES:
        return "unlimited"
    if has_type(Duration):
        text = format_duration(value)
        return text if parse_duration(text) == value else f"{_shown(value)}s"
    if has_type(Size, SizeQuota):
        text = format_size(value)
        exact = f"{value // 2**20}M" if value % 2**20 == 0 else str(value)
        return text if parse_size(text) == value else exact
    if type(value) is tuple:
        return tuple(map(str, value))
    return value if isinstance(value, bool | int | float | dict) else str(value)
