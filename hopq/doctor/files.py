"""Checks the settings file and the credentials files."""

import shlex
import stat
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from broker.endpoint import Endpoint
from broker.protocol.accounts import DAEMONS_PREFIX
from hopq.config import credentials, settings
from hopq.config.credentials import FileName
from hopq.config.home import Home
from hopq.daemons.settings_review import review
from hopq.doctor.findings import Finding, FindingFactory
from hopq.errors import HopqError

RENEW = "get a new file with `hopq user add NAME --replace`, or `hopq node add NAME --replace`"


@dataclass(frozen=True)
class Login:
    """The account in one credentials file, and the role that it is for."""

    endpoint: Endpoint
    role: Literal["user", "node", "scheduler"]

    @property
    def is_shared(self) -> bool:
        """Whether hopq does not manage the cluster's accounts, so that any may play any role."""
        return not self.endpoint.scheduler


def check_settings(home: Home, path: Path | None) -> tuple[Finding, settings.Settings | None]:
    report = FindingFactory("settings", path or home.settings)
    try:
        chosen = settings.load(home, path)
        if path is None and not home.settings.exists():
            return report.ok("there is none, so the defaults apply"), chosen
        path = path or home.settings
        mode = path.stat().st_mode
    except (HopqError, OSError) as error:
        return report.problem(str(error), "mend the file; no daemon starts until then"), None
    if sys.platform != "win32" and stat.S_ISREG(mode) and mode & stat.S_IWOTH:
        detail = "anyone can change it, and it names commands that the daemons run"
        return report.problem(detail, f"chmod o-w {shlex.quote(str(path))}"), chosen
    return report.ok("it is valid"), chosen


def check_in_force(home: Home, config: FileName | None, spool: FileName | None) -> list[Finding]:
    """Warns of files that differ from what this host's daemons run with, and of unknown users."""
    remarks = review(
        home, Path(config) if config else None, Path(spool).absolute() if spool else None
    )
    return [
        FindingFactory("settings", each.file).warning(each.detail, each.fix) for each in remarks
    ]


def check_credentials(path: Path) -> tuple[Finding, Login | None]:
    report = FindingFactory("credentials", path)
    try:
        endpoint = credentials.read(path)
        mode = path.stat().st_mode
    except (HopqError, OSError) as error:
        return report.problem(str(error), f"mend the file, or {RENEW}"), None
    login = _login(endpoint, path)
    if sys.platform != "win32" and stat.S_ISREG(mode) and mode & 0o077:
        detail = f"it is open to other users (mode {stat.S_IMODE(mode):o})"
        fix = f"chmod 600 {shlex.quote(str(path))}; if anyone may have read it, {RENEW}"
        return report.problem(detail, fix), login
    return report.ok(f"a {login.role}'s file"), login


def _login(endpoint: Endpoint, path: Path) -> Login:
    if not endpoint.scheduler:  # only the file's name says what it is for
        home = Home(path.parent)
        if path == home.credentials("scheduler"):
            return Login(endpoint, "scheduler")
        return Login(endpoint, "node" if path == home.credentials("node") else "user")
    if endpoint.user == endpoint.scheduler:
        return Login(endpoint, "scheduler")
    is_node = endpoint.node or (not endpoint.name and endpoint.user.startswith(DAEMONS_PREFIX))
    return Login(endpoint, "node" if is_node else "user")
