"""Finds what `hopq up` and `hopq doctor` say about the settings files of a host's daemons."""

import contextlib
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from broker.protocol.reloads import SettingChange
from hopq.accounts import accounts_file
from hopq.config import changes, credentials, in_force
from hopq.config.cluster_file import own_spools
from hopq.config.home import Home
from hopq.config.in_force import RunningDaemon, Source
from hopq.config.settings import SettingsFile
from hopq.daemons.user_checks import ClusterUsers
from hopq.errors import HopqError, InvalidInput


class Remark(NamedTuple):
    file: Path
    detail: str
    fix: str

    @classmethod
    def of(cls, file: Path, message: str, fix: str) -> "Remark":
        """Makes a remark from a message that may begin with the file's name."""
        return cls(file, re.sub(f"^{re.escape(str(file))}[,:] ", "", message), fix)

    def __str__(self) -> str:
        return f"{self.file}: {self.detail}\n  fix: {self.fix}"


def review(home: Home, config: Path | None = None, spool: Path | None = None) -> list[Remark]:
    """Returns how files differ from what is in force, and the unknown users in the scheduler's.

    `config` is the file to check for users if no scheduler runs here. `spool` is that of a worker
    outside the home.
    """
    scheduler, found = in_force.find(home.journal), list[Remark]()
    head = scheduler.source if scheduler else Source.of(home, config)
    by_file: dict[Path, list[RunningDaemon]] = defaultdict(list, {head.path: []})
    own = [home.journal, *own_spools(home)]
    for daemon in in_force.find_all([*own, spool] if spool and spool not in own else own):
        by_file[daemon.source.path].append(daemon)
    for path, daemons in by_file.items():
        source = daemons[0].source if daemons else head
        try:
            file = source.read(home if scheduler and path == head.path else None)
        except InvalidInput as error:
            if daemons:
                found.append(Remark.of(path, str(error), "put the file right, and reload it"))
            continue
        is_reached = scheduler is not None and all(each.folder in own for each in daemons)
        found += _differences(file, daemons, is_reached)
        if path == head.path:
            fix = "correct the file, or add the user"
            found += [Remark.of(file.path, doubt, fix) for doubt in _doubts(home, file)]
    return found


def _differences(
    file: SettingsFile, daemons: list[RunningDaemon], is_reached: bool
) -> list[Remark]:
    """`is_reached` says that `hopq reload` reaches all of these daemons."""
    changed: list[SettingChange] = []
    needs_restart: list[SettingChange] = []
    is_read_at_start = all(each.source.path == file.path for each in daemons)
    for daemon in daemons:
        live, at_restart = daemon.changes_to(file.settings)
        if sys.platform == "win32" and daemon.kind == "worker":
            live, at_restart = [], live + at_restart
        changed += live
        needs_restart += at_restart
    names = ", ".join(dict.fromkeys(f"the {each.daemons[0]}" for each in needs_restart))
    reload = "run `hopq reload`" if is_reached else "send the worker SIGHUP, which reloads it"
    restart = f"restart {names}" if is_read_at_start else f"run `hopq reload`, and restart {names}"
    return [
        Remark(file.path, f"it differs from what is in force in {keys}", fix)
        for each, fix in ((changed, reload), (needs_restart, restart))
        if (keys := changes.list_keys(each))
    ]


def _doubts(home: Home, file: SettingsFile) -> list[str]:
    with contextlib.suppress(HopqError):  # other checks report those files
        endpoint = credentials.read(home.credentials("scheduler"))
        stored = accounts_file.load(home) if endpoint.scheduler else None
        return ClusterUsers(endpoint, stored.accounts if stored else None).doubts(file)
    return []
