"""The note in which a daemon says which settings it runs with, and which file they are from.

The note lies in the folder that the daemon has claimed. From it, any command on that host can tell
how the file differs from what is in force. A daemon writes the note only once it handles SIGHUP,
so a daemon that has a note can safely be sent that signal.
"""

import contextlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from broker.protocol.reloads import SettingChange
from hopq.config import changes, settings, settings_copy
from hopq.config.changes import Daemon, Values
from hopq.config.home import Home, write_private
from hopq.config.locks import owner
from hopq.config.settings import LocalTrust, Settings, SettingsFile
from hopq.errors import InvalidInput
from node_worker.keeper import system

_NOTE = "in-force.json"


@dataclass(frozen=True)
class Source:
    """Where a daemon's settings come from."""

    path: Path
    was_there: bool  # False while the daemon runs on the defaults, for want of a file
    trust: LocalTrust = field(default_factory=LocalTrust)

    @classmethod
    def of(cls, home: Home, config: Path | None, trust: LocalTrust | None = None) -> "Source":
        path = Path(os.path.abspath(config or home.settings))
        return cls(path, path.exists(), trust or LocalTrust())

    def read(self, home: Home | None = None) -> SettingsFile:
        """Reads the file, or with `home` the original of its copy if that is newer.

        Raises InvalidInput. A file that has gone is an error, and never means the defaults.
        """
        try:
            path = settings_copy.newest(home) if home and self.path == home.settings else self.path
            if not self.was_there and not path.exists():
                return SettingsFile(path, None, Settings())
            if path.exists() and not path.is_file():
                raise InvalidInput(f"{path} is not a regular file, so it cannot be read again")
        except OSError as error:
            raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None
        return settings.read(path)


@dataclass(frozen=True)
class RunningDaemon:
    """A daemon on this host, as its note describes it."""

    kind: Daemon
    name: str  # "scheduler", or "worker " and its node's name
    folder: Path
    process: system.Process
    source: Source
    values: Values

    def changes_to(self, new: Settings) -> tuple[list[SettingChange], list[SettingChange]]:
        """Returns the changes that a reload would apply, and those that need a restart."""
        wanted = changes.values_of(self.source.trust.added_to(new), self.kind)
        return changes.compare(self.values, wanted, self.kind, self.name)


def write_note(folder: Path, kind: Daemon, name: str, source: Source, in_force: Settings) -> None:
    """Records this process's settings. On a full disk it leaves no note, rather than an old one."""
    note = {
        "process": system.identify(os.getpid()),
        "kind": kind,
        "name": name,
        "path": str(source.path),
        "was_there": source.was_there,
        "trust": asdict(source.trust),
        "values": changes.values_of(in_force, kind),
    }
    try:
        write_private(folder / _NOTE, json.dumps(note).encode())
    except OSError:
        with contextlib.suppress(OSError):
            (folder / _NOTE).unlink()


def find(folder: Path) -> RunningDaemon | None:
    """Returns the daemon that runs on a journal or a spool, if there is one and it has a note."""
    try:
        note, process = json.loads((folder / _NOTE).read_bytes()), owner(folder)
        if process is None or tuple(note["process"]) != process:
            return None
        source = Source(Path(note["path"]), note["was_there"], LocalTrust(**note["trust"]))
        values = {k: tuple(v) if isinstance(v, list) else v for k, v in note["values"].items()}
        return RunningDaemon(note["kind"], note["name"], folder, process, source, values)
    except (OSError, ValueError, TypeError, KeyError):
        return None


def find_all(folders: Iterable[Path]) -> list[RunningDaemon]:
    return list(filter(None, map(find, folders)))
