"""Chooses the checks that fit this machine's files, and runs each with a deadline."""

import os
import socket
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from hopq.client.timeouts import seconds_of
from hopq.config.cluster_file import own_spools
from hopq.config.credentials import FileName
from hopq.config.home import Home
from hopq.config.settings import Settings
from hopq.doctor import certificates, files, folders, head, hosts, logind, peers
from hopq.doctor.background import BackgroundCheck
from hopq.doctor.files import Login
from hopq.doctor.findings import Finding, FindingFactory, Report
from hopq.specs.options import Seconds

_ORDER = (
    *("settings", "credentials", "head", "broker", "listen", "tls", "alarms", "permissions"),
    *("scheduler", "nodes", "clocks", "versions", "journal", "spool", "logs", "cgroups", "logind"),
)
_MARGIN = 1.0  # lets a check's own timeout fire first, since that gives a better message
_MAX_TIMEOUT = 3600.0
_CHECK_MOUNT = "check the disk or the mount that it lies on"


def examine(
    credentials: FileName | None = None,
    *,
    home: FileName | None = None,
    config: FileName | None = None,
    spool: FileName | None = None,
    timeout: Seconds = 5.0,
) -> Report:
    """Checks this machine's files and folders, and the cluster that the credentials lead to.

    It uses `credentials`, else HOPQ_CREDENTIALS, else every credentials file in the home. It
    changes nothing, and waits about `timeout` for each part that does not answer.
    """
    seconds, found_home = min(seconds_of(timeout), _MAX_TIMEOUT), Home.find(home)
    named = credentials or (None if home else os.environ.get("HOPQ_CREDENTIALS"))
    found, logins, chosen = _read_files(found_home, named, config, seconds)
    local = partial(_check_machine, found_home, logins, chosen, spool, seconds)
    stuck = FindingFactory("spool", found_home.path).problem("it does not answer", _CHECK_MOUNT)
    machine = BackgroundCheck(local, seconds + 2 * _MARGIN)
    in_force = BackgroundCheck(
        partial(files.check_in_force, found_home, config, spool), seconds + _MARGIN
    )
    own_head = [] if named else _start_head_checks(found_home, logins, seconds)
    found += _check_cluster(logins, seconds)
    for running, silent in own_head:
        found += running.result([silent])
    found += machine.result([stuck])
    unread = FindingFactory("settings", found_home.path)
    found += in_force.result([unread.warning("a file in use cannot be read in time", _CHECK_MOUNT)])
    findings = sorted(dict.fromkeys(found), key=lambda each: _ORDER.index(each.check))
    return Report(ok=all(each.level != "problem" for each in findings), findings=tuple(findings))


def _read_files(
    home: Home, named: FileName | None, config: FileName | None, seconds: float
) -> tuple[list[Finding], list[Login], Settings]:
    def read_logins() -> list[tuple[Finding, Login | None]]:
        own = [home.credentials(role) for role in ("client", "scheduler", "node")]
        paths = [Path(named)] if named else [path for path in own if os.path.lexists(path)]
        none = FindingFactory("credentials", home.path).problem(
            "no cluster is set up here",
            "run `hopq up` or `hopq init`, or name a credentials file with --credentials",
        )
        return [files.check_credentials(path) for path in paths] or [(none, None)]

    def stuck(check: str, path: FileName) -> tuple[Finding, None]:
        return FindingFactory(check, path).problem("it cannot be read in time", _CHECK_MOUNT), None

    path = Path(config) if config else None
    settings = BackgroundCheck(partial(files.check_settings, home, path), seconds + _MARGIN)
    read = BackgroundCheck(read_logins, seconds + _MARGIN).result(
        [stuck("credentials", named or home.path)]
    )
    finding, chosen = settings.result(stuck("settings", path or home.settings))
    logins = [login for _, login in read if login]
    return [finding, *(each for each, _ in read)], logins, chosen or Settings()


def _start_head_checks(
    home: Home, logins: Sequence[Login], seconds: float
) -> list[tuple[BackgroundCheck[list[Finding]], Finding]]:
    """Returns each running check, with the finding to report if it does not end in time."""
    stuck = FindingFactory("head", home.path).problem("it does not answer", _CHECK_MOUNT)
    silent = FindingFactory("listen", home.path).problem("it is silent", "check the name and DNS")
    work = [(partial(head.check_files, home), stuck)]
    work += [(partial(head.check_listener, home, login, seconds), silent) for login in logins[:1]]
    return [(BackgroundCheck(check, seconds + _MARGIN), late) for check, late in work]


def _check_cluster(logins: Sequence[Login], seconds: float) -> list[Finding]:
    """Checks each of the broker's hosts as each account, and then asks the scheduler."""
    started = [
        [
            (host, BackgroundCheck(partial(hosts.check, login, host, seconds), seconds + _MARGIN))
            for host in login.endpoint.each_host()
        ]
        for login in logins
    ]
    found: list[Finding] = []
    asker = None  # the first account that can reach the scheduler and may send it requests
    for login, checks in zip(logins, started, strict=True):
        results = []
        for host, running in checks:
            silent = FindingFactory("broker", hosts.name_of(host)).problem(
                "it is silent", hosts.START
            )
            results.append(running.result([silent]))
        answering = [each for each in results if _has(each, "broker", "ok")]
        found += certificates.check_stored(login.endpoint)
        for result in results:
            # The cluster works as long as one of the broker's hosts does.
            spare = answering and result not in answering
            found += [_as_warning(each) if spare else each for each in result]
        usable = any(not _has(each, "alarms", "problem") for each in answering)
        if usable and asker is None and (login.role != "node" or login.is_shared):
            asker = login
    if asker is None:
        only_nodes = logins and all(each.role == "node" and not each.is_shared for each in logins)
        why = "a node's account may not ask; use a user's" if only_nodes else "it needs the broker"
        return [
            *found,
            FindingFactory("scheduler", "scheduler").skipped(why),
            *peers.skipped_checks(why),
        ]
    late = FindingFactory("scheduler", "scheduler").problem("it does not answer", peers.START)
    asking = BackgroundCheck(partial(peers.check, asker.endpoint, seconds), 2 * seconds + _MARGIN)
    return found + asking.result([late])


def _has(found: list[Finding], check: str, level: str) -> bool:
    return any((each.check, each.level) == (check, level) for each in found)


def _as_warning(finding: Finding) -> Finding:
    """Turns the problem that a broker's host is unusable into a warning, and keeps any other."""
    is_away = (finding.check, finding.level) == ("broker", "problem")
    return finding.model_copy(update={"level": "warning"}) if is_away else finding


def _check_machine(
    home: Home, logins: Sequence[Login], chosen: Settings, spool: FileName | None, seconds: float
) -> list[Finding]:
    nodes = [login.endpoint.node for login in logins if login.endpoint.node]
    spools = [Path(spool).absolute()] if spool else [*map(home.spool, nodes)] or own_spools(home)
    places = [("spool", each) for each in spools]
    if spools and chosen.node.log_dir:
        places.append(("logs", Path(chosen.node.log_dir)))
    if any(login.role == "scheduler" for login in logins):
        places.append(("journal", home.journal))
    work: list[tuple[FindingFactory, Callable[[], list[Finding]]]] = [
        (FindingFactory(kind, folder), partial(folders.check, kind, folder, chosen.spool.min_free))
        for kind, folder in places
    ]
    work += [
        (FindingFactory("cgroups", each.name), partial(_cgroups, each, chosen)) for each in spools
    ]
    if spools:
        work.append(
            (FindingFactory("logind", socket.gethostname()), partial(logind.check, seconds))
        )
    checks = [(report, BackgroundCheck(check, seconds + _MARGIN)) for report, check in work]
    return [
        finding
        for report, running in checks
        for finding in running.result([report.problem("it does not answer", _CHECK_MOUNT)])
    ]


def _cgroups(spool: Path, chosen: Settings) -> list[Finding]:
    if sys.platform == "win32":
        return []  # Job Objects need no set-up
    from hopq.doctor import cgroups

    return [cgroups.check(spool, chosen.node.cgroups)]
