"""The scheduler as a process: gives the host a clock, a transport and a journal on disk."""

import asyncio
import contextlib
import logging
import os
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from actors import pauses
from actors.access.account_requests import AccountBook, AccountRequestHandler
from actors.access.authorizer import Authorizer
from actors.access.reload_requests import Reloader, ReloadRequestHandler
from actors.background import Threads
from actors.events import notifier
from actors.journal import storage
from actors.journal.interface import Journal, JournalUnusable
from actors.model.effects import RunReboot, TellNode, Write
from actors.model.messages import Now, RebootFailed
from actors.model.settings import RebootPlan, SchedulerSettings
from actors.runtime.host import Identity, SchedulerHost
from actors.runtime.intake import Intake
from broker import topology
from broker.connect import open_transport
from broker.endpoint import Endpoint
from broker.protocol import addresses
from broker.protocol.requests import Refuse
from broker.snapshots import SchedulerSnapshot, ScrapeTarget
from broker.transport import AccessDenied, Delivery

log = logging.getLogger("hopq.scheduler")

_UPDATE_AGAIN = 60.0  # after the accounts' permissions could not be updated
_SILENCE = 2.0  # with no delivery for this long, the daemon checks the broker's accounts
# Events wait this long after a batch, so that its launches and cancels pass the broker first.
_HEAD_START = 0.005

# Runs the site's reboot command for a node, and returns why it failed, if it did.
Rebooter = Callable[[str], Awaitable[str | None]]


class SchedulerDaemon:
    """Runs a `SchedulerHost` on an event loop, beside the work that has to wait for I/O.

    With no `book` of accounts, everyone shares the broker's accounts: any account may send to any
    address, and `default_admins` are the administrators unless the settings name others.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        folder: Path,
        settings: SchedulerSettings,
        default_admins: Collection[str],
        reboot: RebootPlan,
        rebooter: Rebooter,
        book: AccountBook | None,
        sender: notifier.Sender,
        reloader: Reloader,
    ) -> None:
        self._book = book
        self._sender = sender
        self._has_connected = asyncio.Event()
        self._default_admins = None if book else default_admins
        self._authorizer = Authorizer(self._named_admins(settings))
        admins = self._authorizer.admins
        self._transport = open_transport(endpoint, topology.SCHEDULER, folder)
        self._account_requests = AccountRequestHandler(book, self._transport, admins)
        self._reload_requests = ReloadRequestHandler(reloader, self._transport)
        self._last_delivery = 0.0
        self._folder = folder
        self._settings = settings
        users = self._authorizer.users if book else None
        self._identity = Identity(secrets.token_hex(8), os.getpid(), admins, users=users)
        self._reboot = reboot
        self._rebooter = rebooter
        self._wake = asyncio.Event()
        self._damage: JournalUnusable | None = None

    async def run(self, metrics_url: str | None = None) -> None:
        """Runs until canceled, or until the journal or the broker refuses it."""
        self._identity = replace(self._identity, metrics_url=metrics_url)
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, self._wake.set)
        threads = Threads(partial(storage.open_snapshot, self._folder), wake)
        with storage.open_journal(self._folder) as journal, contextlib.closing(threads):
            self._host = self._new_host(journal, threads)
            self._intake = Intake(self._is_decoded)
            log.info("the scheduler of cluster %s has started", journal.state.cluster().id)
            try:
                async with asyncio.TaskGroup() as self._tasks:
                    self._tasks.create_task(self._connect())
                    self._tasks.create_task(self._account_requests.run())
                    self._tasks.create_task(self._reload_requests.run())
                    self._tasks.create_task(self._restore_accounts())
                    self._tasks.create_task(self._update_permissions())
                    self._tasks.create_task(pauses.keep_short())
                    self._tasks.create_task(self._work())
                    self._tasks.create_task(self._look_for_damage())
                    self._tasks.create_task(self._notify(journal))
            except ExceptionGroup as group:
                raise group.exceptions[0] from None

    def warnings_about(self, settings: SchedulerSettings) -> list[str]:
        return self._host.warnings_about(settings)

    def apply_settings(
        self, settings: SchedulerSettings, reboot: RebootPlan, by: str | None, note: str
    ) -> None:
        """Puts settings in force while the daemon runs. See `SchedulerHost.apply_settings`."""
        self._host.apply_settings(settings, reboot, by, note, self._now())
        self._settings, self._reboot = settings, reboot
        self._authorizer.name_admins(self._named_admins(settings))
        self._wake.set()

    def connected(self) -> None:
        self._host.connected()
        self._has_connected.set()
        self._wake.set()

    def delivered(self, delivery: Delivery) -> None:
        self._intake.add(delivery)
        self._last_delivery = time.monotonic()
        self._wake.set()

    def snapshot(self) -> SchedulerSnapshot:
        return self._host.metrics.snapshot(self._transport.link(), self._cluster_time())

    def trouble(self) -> str | None:
        return self._transport.link().trouble or self._host.metrics.trouble(self._cluster_time())

    def targets(self) -> list[ScrapeTarget]:
        return self._host.metrics.targets()

    def _named_admins(self, settings: SchedulerSettings) -> Collection[str] | None:
        return self._default_admins if settings.access.admins is None else settings.access.admins

    def _new_host(self, journal: Journal, threads: Threads) -> SchedulerHost:
        def run_reboot(order: RunReboot) -> None:
            self._tasks.create_task(self._run_reboot(order))

        return SchedulerHost(
            journal,
            self._transport,
            self._settings,
            self._reboot,
            self._identity,
            run_reboot,
            self._now(),
            stopwatch=time.perf_counter,
            background=threads,
            read_settings=self._reload_requests.handle,
        )

    def _now(self) -> Now:
        return Now(time.monotonic(), time.time())

    def _cluster_time(self) -> Now:
        """Returns the time for the host's parts. The host's own methods take the machine's."""
        return self._host.clock.read(self._now())

    async def _work(self) -> None:
        await self._has_connected.wait()  # until the broker has said that no other scheduler runs
        while self._damage is None:
            if batch := self._admit(self._intake.next_batch()):
                self._host.process(batch, self._now())
                await self._sleep(_HEAD_START)
            for node in self._host.system.take_departed():
                self._transport.delete_mailbox(topology.worker(node))
            await self._sleep(max(self._host.tick(self._now()) - self._now().steady, 0.001))
        raise self._damage

    async def _sleep(self, seconds: float) -> None:
        """Sleeps for this long, or until the next delivery."""
        self._wake.clear()
        if self._intake:
            await asyncio.sleep(0)
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wake.wait()

    def _is_decoded(self, delivery: Delivery) -> bool:
        user = self._authorizer.user_name(delivery.user or "")
        return self._host.decoder.is_ready(replace(delivery, user=user or None))

    def _admit(self, batch: list[Delivery]) -> list[Delivery]:
        """Returns the deliveries that the host may have, with each login turned into its user."""
        if self._book and batch:
            self._authorizer.update(self._book.accounts())
        admitted = []
        for delivery in batch:
            user = self._authorizer.user_name(delivery.user or "")
            if self._book and (denial := self._authorizer.denial(delivery)):
                self._host.decoder.forget(delivery)
                self._turn_away(user, delivery, denial)
            elif delivery.address != addresses.ACCOUNTS or not user:
                admitted.append(replace(delivery, user=user or None, login=delivery.user))
            elif fault := self._account_requests.handle(user, delivery):
                self._host.dead_letter(delivery, fault)
            else:
                self._transport.ack(delivery)
        return admitted

    def _turn_away(self, user: str, delivery: Delivery, denial: str) -> None:
        if self._authorizer.may_hold_lease(delivery):
            self._host.failure_detector.heard(
                addresses.split(delivery.address)[1], self._cluster_time().steady
            )
        elif user and topology.belongs_on(topology.REQUESTS, delivery.address):
            self._account_requests.refuse(user, delivery, "forbidden", denial)
        self._host.dead_letter(delivery, denial)

    async def _connect(self) -> None:
        try:
            await self._transport.run(self)
        except AccessDenied:
            if self._book is None:
                raise
            await asyncio.to_thread(self._book.restore)
            await self._transport.run(self)

    async def _restore_accounts(self) -> None:
        """Makes the accounts again if the broker has lost them. Missing probes are the sign."""
        while self._book:
            await asyncio.sleep(_SILENCE)
            is_silent = time.monotonic() - self._last_delivery > _SILENCE
            if is_silent and await asyncio.to_thread(self._book.restore):
                log.warning("the broker had lost the cluster's accounts; they are back")

    async def _update_permissions(self) -> None:
        await self._has_connected.wait()
        while self._book:
            try:
                if note := await asyncio.to_thread(self._book.update_permissions):
                    log.warning("%s", note)
                return
            except Refuse as error:
                log.warning("cannot update the accounts' permissions yet: %s", error)
                await asyncio.sleep(_UPDATE_AGAIN)

    async def _notify(self, journal: Journal) -> None:
        def store(writes: list[Write]) -> None:
            self._host.store(writes, self._now())
            self._wake.set()

        await self._has_connected.wait()  # the connection proves that no other scheduler runs
        await notifier.serve(
            journal, self._sender, store, lambda: self._settings.notify.stderr_lines
        )

    async def _run_reboot(self, order: RunReboot) -> None:
        if error := await self._rebooter(order.node):
            self._host.tell(TellNode(order.node, RebootFailed(order.id, error)), self._now())

    async def _look_for_damage(self) -> None:
        """Verifies the journal at the start, and again when a read or a commit has failed.

        A check may be slow, so the pause after it grows with the time that it took.
        """
        health, checked = self._host.system.health, None
        while True:
            began = time.monotonic()
            if checked != (checked := health.suspicions):
                check = threading.Thread(target=self._verify, daemon=True)
                with contextlib.suppress(RuntimeError):  # no thread can be started just now
                    check.start()
                while check.is_alive():
                    await asyncio.sleep(0.1)
            await asyncio.sleep(1 + 10 * (time.monotonic() - began))

    def _verify(self) -> None:
        """Checks the whole journal for damage. It runs on a thread, because that is slow."""
        try:
            storage.verify(self._folder)
        except JournalUnusable as damage:
            self._damage = damage
