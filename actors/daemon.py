"""The scheduler as a process: gives the host a clock, a transport and a journal on disk."""

import asyncio
import contextlib
import logging
import os
import secrets
import threading
import time
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path

from actors.effects import RunReboot
from actors.host.host import Identity, SchedulerHost
from actors.journal import files
from actors.journal.interface import Journal, JournalUnusable
from actors.messages import Now, RebootFailed
from actors.settings import RebootPlan, SchedulerSettings
from broker import topology
from broker.endpoint import Endpoint, open_transport
from broker.protocol import addresses
from broker.transport import Delivery

log = logging.getLogger("hopq.scheduler")

# Runs the site's reboot command for a node, and returns why it failed, if it did.
Rebooter = Callable[[str], Awaitable[str | None]]


class SchedulerDaemon:
    def __init__(
        self,
        endpoint: Endpoint,
        folder: Path,
        settings: SchedulerSettings,
        admins: Collection[str],
        reboot: RebootPlan,
        rebooter: Rebooter,
    ) -> None:
        self._transport = open_transport(endpoint, topology.SCHEDULER)
        self._folder = folder
        self._settings = settings
        self._identity = Identity(secrets.token_hex(8), os.getpid(), admins)
        self._reboot = reboot
        self._rebooter = rebooter
        self._steady_offset = time.time() - time.monotonic()
        self._inbox: list[Delivery] = []
        self._wake = asyncio.Event()
        self._damage: JournalUnusable | None = None

    async def run(self) -> None:
        """Runs until canceled, or until the journal or the broker refuses it."""
        with files.open_journal(self._folder) as journal:
            self._host = self._new_host(journal)
            threading.Thread(target=self._verify, daemon=True).start()
            log.info("the scheduler of cluster %s has started", journal.cluster().id)
            try:
                async with asyncio.TaskGroup() as self._tasks:
                    self._tasks.create_task(self._transport.run(self))
                    self._tasks.create_task(self._work())
            except ExceptionGroup as group:
                raise group.exceptions[0] from None

    def connected(self) -> None:
        self._host.connected()
        self._wake.set()

    def delivered(self, delivery: Delivery) -> None:
        self._inbox.append(delivery)
        self._wake.set()

    def _new_host(self, journal: Journal) -> SchedulerHost:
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
        )

    def _now(self) -> Now:
        return Now(time.monotonic() + self._steady_offset, time.time())

    async def _work(self) -> None:
        await self._wake.wait()  # until the broker has said that no other scheduler runs
        while self._damage is None:
            self._wake.clear()
            # Whatever arrived during the last commit is the next batch.
            batch, self._inbox = self._inbox, []
            if batch:
                self._host.process(batch, self._now())
            delay = self._host.tick(self._now()) - self._now().steady
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(delay, 0.001)):
                    await self._wake.wait()
        raise self._damage

    async def _run_reboot(self, order: RunReboot) -> None:
        if error := await self._rebooter(order.node):
            self._host.tell(addresses.node(order.node), RebootFailed(order.id, error), self._now())

    def _verify(self) -> None:
        try:
            files.verify(self._folder)
        except JournalUnusable as damage:
            self._damage = damage
