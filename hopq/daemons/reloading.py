"""Reads a running daemon's settings file again, and puts it in force.

Everything is read and checked before anything changes. Files are read and written on threads,
with a timeout, because a daemon must go on while its settings lie on a dead mount.
"""

import asyncio
import contextlib
import logging
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from broker.endpoint import Endpoint
from broker.protocol.reloads import ReloadReport, SettingChange
from broker.protocol.requests import Refuse
from broker.protocol.text import printable
from hopq.config import changes, in_force, settings_copy
from hopq.config.changes import Daemon
from hopq.config.cluster_file import own_spools
from hopq.config.home import Home
from hopq.config.in_force import RunningDaemon, Source
from hopq.config.locks import owner
from hopq.config.settings import Settings, SettingsFile
from hopq.errors import HopqError, InvalidInput, Refused
from node_worker.host.threads import OneAtATime

if TYPE_CHECKING:
    from actors.access.account_requests import AccountBook
    from actors.daemon import SchedulerDaemon
    from hopq.daemons.user_checks import ClusterUsers

T = TypeVar("T")

log = logging.getLogger("hopq.settings")

_FILE_TIMEOUT = 5.0
_WORKERS_TIMEOUT = 10.0
_MOST_LISTED = 5_000  # changes in a report, which must fit into one message


@dataclass
class _Plan:
    """What a reload is going to do."""

    file: SettingsFile
    settings: Settings  # those that the daemon will have
    changed: list[SettingChange]
    needs_restart: list[SettingChange]
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    workers: list[tuple[RunningDaemon, Settings]] = field(default_factory=list)  # to be signalled

    def report(self) -> ReloadReport:
        changed, warnings = changes.merged(self.changed), self.warnings
        if more := changed[_MOST_LISTED:]:
            warnings = [*warnings, f"{len(more):,} more changes are not listed"]
        return ReloadReport(
            file=printable(str(self.file.path)),
            changed=changed[:_MOST_LISTED],
            needs_restart=changes.merged(self.needs_restart),
            warnings=tuple(map(printable, warnings)),
            failures=tuple(map(printable, self.failures)),
        )


class Reloader(ABC):
    """Holds the settings that are in force for the daemon on `folder`, and replaces them."""

    def __init__(
        self, kind: Daemon, name: str, folder: Path, source: Source, settings: Settings
    ) -> None:
        self._kind = kind
        self._name = name
        self._folder = folder
        self._source = source
        self._settings = source.trust.added_to(settings)
        self._calls = OneAtATime()

    def current(self) -> Settings:
        return self._settings

    def write_note(self) -> None:
        in_force.write_note(self._folder, self._kind, self._name, self._source, self._settings)

    async def on_hangup(self) -> None:
        """Reloads. Nobody waits for an answer, so the outcome goes to the log."""
        try:
            await self._reload(None)
        except HopqError as error:
            log.error("the settings were not reloaded: %s", printable(str(error)))
        except Exception:
            log.exception("a reload tripped a bug")

    @abstractmethod
    async def _reload(self, by: str | None) -> ReloadReport:
        """Raises HopqError, and then nothing has changed."""

    def _plan_for(self, file: SettingsFile) -> _Plan:
        old, new, kind = self._settings, self._source.trust.added_to(file.settings), self._kind
        before, after = changes.values_of(old, kind), changes.values_of(new, kind)
        found = changes.compare(before, after, kind, self._name)
        return _Plan(file, changes.after_reload(old, new, kind), *found)

    async def _adopt(self, plan: _Plan) -> None:
        self._settings = plan.settings
        self._source = replace(self._source, was_there=plan.file.data is not None)
        await self._write(plan, f"writing in {self._folder}", self.write_note)

    async def _read(self, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(_FILE_TIMEOUT):
                return await self._calls.run("read", work)
        except TimeoutError:
            raise Refused(
                f"reading and checking {self._source.path}, or a file that goes with it, took more "
                f"than {_FILE_TIMEOUT:.0f}s; check the mounts on that host"
            ) from None

    async def _write(self, plan: _Plan, what: str, work: Callable[[], None]) -> None:
        """Runs work that follows the change, and so can no longer prevent it."""
        try:
            async with asyncio.timeout(_FILE_TIMEOUT):
                await self._calls.run("write", work)
        except OSError as error:
            plan.failures.append(f"{what} failed: {error.strerror or 'the disk does not answer'}")


class WorkerReloader(Reloader):
    """Reloads one worker. The worker looks its settings up for each use, through `current`."""

    def __init__(self, node: str, spool: Path, source: Source, settings: Settings) -> None:
        super().__init__("worker", f"worker {node}", spool, source, settings)

    async def _reload(self, by: str | None) -> ReloadReport:
        plan = await self._read(lambda: self._plan_for(self._source.read()))
        await self._adopt(plan)
        return _logged(plan.report(), by)


class SchedulerReloader(Reloader):
    """Reloads the scheduler, and then the workers that run in its home."""

    daemon: "SchedulerDaemon"  # the caller sets this before the first reload

    def __init__(
        self,
        home: Home,
        source: Source,
        settings: Settings,
        endpoint: Endpoint,
        book: "AccountBook | None",
    ) -> None:
        super().__init__("scheduler", "scheduler", home.journal, source, settings)
        self._home = home
        self._endpoint = endpoint
        self._book = book
        self._one_at_a_time = asyncio.Lock()

    def users(self) -> "ClusterUsers":
        from hopq.daemons.user_checks import ClusterUsers

        return ClusterUsers(self._endpoint, self._book.accounts() if self._book else None)

    async def answer(self, user: str, check: bool) -> ReloadReport:
        """Carries out an administrator's request. Raises Refuse."""
        try:
            return (await self._plan(user)).report() if check else await self._reload(user)
        except HopqError as error:
            reason = "\n".join(map(printable, str(error).split("\n")))
            if not check:
                log.warning("the settings were not reloaded for %s: %s", user, printable(reason))
            code = "invalid" if isinstance(error, InvalidInput) else "refused"
            raise Refuse(code, f"{reason}\nNothing was changed.") from None

    async def _reload(self, by: str | None) -> ReloadReport:
        from actors.journal.interface import NotRead, NotStored

        async with self._one_at_a_time:
            plan, copy = await self._plan(by), self._source.path
            if plan.changed:
                note = f"changed {changes.list_keys(plan.changed)}"
                try:
                    self.daemon.apply_settings(plan.settings, plan.settings.reboot_plan, by, note)
                except (NotRead, NotStored) as error:
                    raise Refused(f"the reload could not be recorded: {error}") from None
            await self._adopt(plan)
            if plan.file.path != copy and (data := plan.file.data) is not None:
                store = partial(settings_copy.store, self._home, data, plan.file.path)
                await self._write(plan, f"copying the file to {copy} for the next start", store)
            await self._reload_workers(plan)
            return _logged(plan.report(), by)

    async def _plan(self, by: str | None) -> _Plan:
        users = self.users()

        def read() -> _Plan:
            plan = self._plan_for(self._source.read(self._home))
            plan.warnings += users.check_reload(self._settings, plan.file, by)
            self._plan_workers(plan)
            return plan

        plan = await self._read(read)
        if plan.changed:  # not in `read`, whose thread must not look at the actors
            plan.warnings += self.daemon.warnings_about(plan.settings)
        return plan

    def _plan_workers(self, plan: _Plan) -> None:
        is_shared = False  # a worker here reads the scheduler's file
        for spool in filter(owner, own_spools(self._home)):
            worker = in_force.find(spool)
            if worker is None:
                plan.warnings.append(
                    f"the worker {spool.name} does not say which settings it has, as an older "
                    "release does not; restart it to be sure that it has the new ones"
                )
                continue
            same_file = worker.source.path == self._source.path
            is_shared |= same_file
            try:
                wanted = (plan.file if same_file else worker.source.read()).settings
            except InvalidInput as error:
                plan.failures.append(f"the {worker.name} keeps its settings: {error}")
                continue
            changed, needs_restart = worker.changes_to(wanted)
            plan.needs_restart += needs_restart
            if changed and sys.platform == "win32":
                plan.needs_restart += changed
            elif changed:
                plan.changed += changed
                plan.workers.append((worker, wanted))
        before, after = (changes.values_of(s, "worker") for s in (self._settings, plan.settings))
        changed, needs_restart = changes.compare(before, after, "worker", "")
        if not is_shared and (unread := changed + needs_restart):
            plan.warnings.append(
                f"workers read {changes.list_keys(unread)} from their own files; "
                "change those too, and send each worker SIGHUP"
            )

    async def _reload_workers(self, plan: _Plan) -> None:
        late = list(plan.workers)

        def signal_and_wait() -> None:
            deadline = time.monotonic() + _WORKERS_TIMEOUT
            for worker, _ in late:
                _hang_up(worker)
            while late and time.monotonic() < deadline:
                time.sleep(0.02)
                while late and _has_reloaded(*late[0]):
                    del late[0]
            late[:] = [each for each in late if not _has_reloaded(*each)]

        if late:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WORKERS_TIMEOUT + _FILE_TIMEOUT):
                    await self._calls.run("workers", signal_and_wait)
        names = [worker.name for worker, _ in late]
        plan.changed = [each for each in plan.changed if each.daemons[0] not in names]
        plan.failures += [f"the {name} has not confirmed the reload; see its log" for name in names]


def _hang_up(worker: RunningDaemon) -> None:
    if sys.platform != "win32":
        from node_worker.keeper.linux import procfs

        procfs.send(worker.process, signal.SIGHUP)


def _has_reloaded(worker: RunningDaemon, wanted: Settings) -> bool:
    now = in_force.find(worker.folder)
    return now is not None and not now.changes_to(wanted)[0]


def _logged(report: ReloadReport, by: str | None) -> ReloadReport:
    """Writes a report to the log, and returns it."""
    outcome = "" if report.changed else "; nothing has changed"
    log.info("reloaded %s %s%s", report.file, f"for {by}" if by else "on SIGHUP", outcome)
    for change in report.changed:
        log.info("changed %s", printable(changes.describe(change, hide_commands=True)))
    for change in report.needs_restart:
        log.warning("needs a restart: %s", printable(changes.describe(change, hide_commands=True)))
    for text in (*report.warnings, *report.failures):
        log.warning("%s", text)
    return report
