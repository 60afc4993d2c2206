"""The worker as a process: the host that feeds the actor and carries out its effects."""

import asyncio
import contextlib
import dataclasses
import itertools
import logging
import os
import time
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, assert_never

from broker import topology
from broker.connect import open_transport
from broker.endpoint import Endpoint
from broker.protocol import addresses, codec
from broker.protocol.addresses import Address
from broker.protocol.attempts import Start
from broker.protocol.node_messages import (
    GrantTicket,
    Heartbeat,
    Offer,
    Report,
    RunExec,
    SendOutput,
    SendUsageHistory,
    ToWorker,
)
from broker.protocol.release import RELEASE
from broker.protocol.requests import ExecReply, TicketReply
from broker.protocol.text import printable
from broker.protocol.upstream import FetchResults
from broker.transport import Delivery
from node_worker.actor.attempt import LocalAttempt, LocalPhase
from node_worker.actor.effects import (
    ChangeTimeLimit,
    DiscardProcesses,
    DropResults,
    ForgetAttempts,
    KillForMemory,
    LogWarning,
    Quit,
    RenewLease,
    RunRebootCommand,
    SaveMembership,
    SignalProcesses,
    StartProcesses,
    StopProcesses,
    WorkerEffect,
    WriteResults,
)
from node_worker.actor.messages import (
    AttemptFrozen,
    Connected,
    HealthChecked,
    RebootCommandFailed,
    Shortage,
    Tick,
    WorkerMessage,
)
from node_worker.actor.worker import WorkerActor
from node_worker.host import health, sending, site_commands, threads, usage_history
from node_worker.host.attempt_log import AttemptLog
from node_worker.host.exec_sessions import ExecRelays
from node_worker.host.metrics import WorkerMetrics
from node_worker.host.output_reader import OutputReader
from node_worker.host.stream_relay import StreamRelay
from node_worker.keeper import system
from node_worker.machine import accounts, gpus, pinning
from node_worker.machine.gpus import Gpu
from node_worker.pool.keeper_link import KeeperLink
from node_worker.pool.keeper_pool import KeeperPool
from node_worker.settings import CurrentSettings
from node_worker.spool.leftover_folders import LeftoverFolders
from node_worker.spool.results_files import ResultsFiles
from node_worker.spool.retention import Retention
from node_worker.spool.store import Spool

log = logging.getLogger("hopq.worker")

_TIDY_INTERVAL = 30.0
_NOTICE_RELOAD = 2.0  # the longest time from a reload to the next check of the node's health
_FLUSH_DELAY = 0.2  # before the host ends, so that its last messages and acknowledgements leave
# The pause before a restart grows by this much with each bug, up to the maximum.
_RESTART_DELAY = 0.2
_MAX_RESTART_DELAY = 30.0


class Dismissed(Exception):
    """The scheduler has refused this worker."""


class _Bug(Exception):
    """The actor raised, or the host raised while it carried out an effect."""


async def serve(
    endpoint: Endpoint,
    name: str,
    folder: Path,
    offer: Offer,
    settings: CurrentSettings,
    devices: Sequence[Gpu] = (),
    metrics: WorkerMetrics | None = None,
    is_retry: bool = False,
) -> None:
    """Runs a worker on the spool in `folder`, until it is canceled or `Dismissed`.

    Its tasks go on without it, and the next worker takes them back. A bug is handled like any
    other restart: the actor is rebuilt from the keepers' records. With `is_retry`, this process has
    already logged its start, and is only trying for its name again.
    """
    threads.install()
    metrics = metrics or WorkerMetrics(offer)
    for bugs in itertools.count(1):
        host = _WorkerHost(endpoint, name, folder, offer, settings, devices, metrics)
        try:
            with contextlib.closing(host):
                await host.run(logs_start=bugs > 1 or not is_retry)
        except _Bug as bug:
            log.error("starting afresh after bug number %d", bugs, exc_info=bug.__cause__)
            await asyncio.sleep(min(bugs * _RESTART_DELAY, _MAX_RESTART_DELAY))


class _WorkerHost:
    """Hosts one actor, from a start of the worker until it exits or trips a bug.

    Every message reaches the actor through `_handle`. The host serves `hopq logs`, `hopq exec` and
    streams itself, since they change nothing that the actor knows.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        name: str,
        folder: Path,
        offer: Offer,
        settings: CurrentSettings,
        devices: Sequence[Gpu],
        metrics: WorkerMetrics,
    ) -> None:
        self._transport = open_transport(endpoint, topology.worker(name), folder)
        self._name = name
        log_dir = settings().node.log_dir
        self._spool = Spool(folder, Path(log_dir, name) if log_dir else None)
        self._offer = offer.model_copy(update={"release": RELEASE})
        self._gpus = devices
        self._metrics = metrics
        self._settings = settings
        self._results = ResultsFiles(self._spool)
        self._retention = Retention(self._spool.outputs, lambda: settings().spool)
        self._pool = KeeperPool(
            self._spool, self._results, name, settings, self._handle, self._background
        )
        self._output = OutputReader(self._spool.outputs, settings)
        self._exec_relays = ExecRelays(self._find_keeper, self._background)
        self._streams = StreamRelay(endpoint, name, self._spool.path, self._answer_grant)
        self._loop = asyncio.get_running_loop()
        self._log = AttemptLog(name)
        self._claims = system.CpuClaims()
        self._timer: asyncio.TimerHandle | None = None  # for the actor's next Tick
        self._timer_due = float("inf")
        self._stopped = False  # once set, the actor gets no more messages

    def close(self) -> None:
        self._streams.close()
        self._output.close()
        self._claims.close()

    async def run(self, logs_start: bool) -> None:
        self._actor = await self._build_actor()
        self._metrics.watch(self._actor, self._transport)
        if logs_start:
            running = len(self._actor.attempts.running)
            log.info("the worker of %s has started, and took back %d running", self._name, running)
        try:
            async with asyncio.TaskGroup() as self._tasks:
                self._pool.resume()
                self._streams.resume()
                self._background(self._transport.run(self))
                self._background(self._check_health())
                self._background(self._tidy_keepers())
                self._background(self._tidy_output())
                leftovers = LeftoverFolders(self._spool.path, self._pool.keeper_of)
                self._background(leftovers.keep_removing())
        except ExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__
        finally:
            self._stopped = True
            self._pool.hang_up()
            self._log.flush()

    async def _build_actor(self) -> WorkerActor:
        session, membership = self._spool.begin_session(self._name)
        recovered = await self._pool.recover()
        running = [attempt for attempt in recovered if attempt.phase is LocalPhase.RUNNING]
        files = self._results.keep_only({each.results for each in running if each.results})
        cpus = pinning.usable_cpus(self._offer.cpus, self._settings().node.pin_cpus)
        self._pinner = pinning.CpuPinner(cpus, self._claims, running)
        for attempt in running:
            attempt.gpus = gpus.in_use(self._gpus, attempt.gpus)
        ids = [gpu.id for gpu in self._gpus]
        return WorkerActor(session, self._offer, os.getpid(), membership, recovered, ids, files)

    # What the transport calls.

    def connected(self) -> None:
        self._pool.keep_a_spare()  # not earlier, or it would outlast a worker that cannot log in
        self._handle(Connected())

    def delivered(self, delivery: Delivery) -> None:
        try:
            if delivery.user is None:
                raise codec.BadMessage("the message has no user_id property")
            message: ToWorker = codec.decode(delivery.body, ToWorker)
        except codec.BadMessage as error:
            log.warning("dead-lettered a message: %s", printable(str(error)))
            self._transport.dead_letter(delivery, str(error))
            return
        if isinstance(message, SendOutput):
            self._background(self._send_output(message))
        elif isinstance(message, SendUsageHistory):
            self._background(self._send_usage_history(message))
        elif isinstance(message, RunExec):
            self._background(self._exec(message))
        elif isinstance(message, GrantTicket):
            self._streams.grant(message, self._find_keeper(message.task, message.attempt))
        elif bug := self._handle(message):
            self._transport.dead_letter(delivery, f"it tripped a bug: {bug!r}")
            return
        self._transport.ack(delivery)

    # Driving the actor.

    def _handle(self, message: WorkerMessage) -> Exception | None:
        """Gives the actor a message, and carries out the effects. Returns any exception."""
        if self._stopped:
            return None
        now = system.clock()
        try:
            self._observe(message)
            self._pinner.observe(message)
            for effect in self._actor.handle(message, now):
                self._carry_out(effect)
        except Exception as error:
            self._stopped = True
            bug = _Bug()
            bug.__cause__ = error
            self._background(_end_with(bug))
            return error
        due = self._actor.next_tick()
        if due < self._timer_due:
            if self._timer:
                self._timer.cancel()
            self._timer_due = due
            self._timer = asyncio.get_running_loop().call_later(max(due - now, 0), self._tick)
        return None

    def _tick(self) -> None:
        self._timer_due = float("inf")
        self._handle(Tick())

    def _observe(self, message: WorkerMessage) -> None:
        """Logs and counts a message before the actor has it."""
        attempts = self._actor.attempts.all
        if isinstance(message, Start):
            self._log.note(message, attempts.get(message.seq))
        elif isinstance(message, AttemptFrozen) and message.seq in attempts:
            self._log.frozen(attempts[message.seq])
        elif isinstance(message, Shortage):
            log.warning("%s cannot start: %s", message.result.task, message.result.error)
        self._metrics.observe(message)

    def _carry_out(self, effect: WorkerEffect) -> None:
        match effect:
            case StartProcesses():
                self._metrics.launching(effect.item.seq)
                self._retention.note_attempt(effect.launch.job)
                if self._gpus:
                    variables = gpus.variables(self._gpus, effect.gpus or ())
                    effect = dataclasses.replace(effect, variables=variables)
                self._pool.run(self._pinner.pin(effect))
            case (
                RenewLease()
                | StopProcesses()
                | DiscardProcesses()
                | KillForMemory()
                | SignalProcesses()
                | ChangeTimeLimit()
            ):
                self._pool.order(effect)
            case Heartbeat() | Report() | FetchResults():
                sending.send(self._transport, self._name, effect, time.time(), self._handle)
                asyncio.get_running_loop().call_soon(self._log.flush)  # after the message has left
            case WriteResults():
                account = accounts.to_assume(effect.owner, self._settings().node)
                self._results.write(effect, for_another_user=account is not None)
            case DropResults(name):
                self._results.drop(name)
            case ForgetAttempts(seqs):
                self._pool.forget(seqs)
            case SaveMembership(membership):
                self._spool.save_membership(membership)
                log.info("joined the cluster %s", membership.cluster)
            case RunRebootCommand(reboot):
                self._background(self._reboot(reboot))
            case LogWarning(text):
                log.warning("%s", printable(text))
            case Quit(reason):
                dismissed = Dismissed(f"{reason} (its spool is {self._spool.path})")
                self._background(_end_with(dismissed))
            case _:
                assert_never(effect)

    # Work in the background.

    def _background(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs `work` beside the actor. If it raises, `run` raises the same."""
        try:
            self._tasks.create_task(work)
        except RuntimeError:  # the worker is shutting down
            work.close()

    async def _send_output(self, order: SendOutput) -> None:
        def is_running() -> bool:
            return self._find_running(order.task, order.attempt) is not None

        if addresses.split(order.client)[0] == "client":
            output = await self._output.read_output(order, is_running)
            self._transport.publish(Address(order.client), codec.encode(output))

    async def _send_usage_history(self, order: SendUsageHistory) -> None:
        if addresses.split(order.client)[0] == "client":
            reply = await usage_history.answer(order, self._find_keeper(order.task, order.attempt))
            self._transport.publish(Address(order.client), codec.encode(reply))

    async def _exec(self, order: RunExec) -> None:
        if addresses.split(order.client)[0] == "client":
            reply = ExecReply(id=order.request, state=await self._exec_relays.answer(order))
            self._transport.publish(Address(order.client), codec.encode(reply))

    def _answer_grant(self, order: GrantTicket, reply: TicketReply) -> None:
        """Sends a client the answer to its request for a ticket. Any thread may call this."""
        if addresses.split(order.client)[0] == "client":
            with contextlib.suppress(RuntimeError):  # the worker has stopped
                self._loop.call_soon_threadsafe(
                    self._transport.publish, Address(order.client), codec.encode(reply)
                )

    def _find_running(self, task: str, number: int) -> LocalAttempt | None:
        running = self._actor.attempts.running.values()
        return next((each for each in running if (each.task, each.number) == (task, number)), None)

    def _find_keeper(self, task: str, number: int) -> tuple[int, KeeperLink] | None:
        attempt = self._find_running(task, number)
        if attempt and (link := self._pool.keeper_of(attempt.seq)):
            return attempt.seq, link
        return None

    async def _check_health(self) -> None:
        while True:
            is_short, settings = self._actor.is_short, self._settings()
            problem = await health.find_problem(self._spool, self._name, settings, is_short)
            if problem is None and self._actor.is_short and not is_short:
                continue  # the shortage came during these checks
            self._handle(HealthChecked(problem))
            due = system.clock() + settings.node.health_interval
            while self._settings() is settings and (left := due - system.clock()) > 0:
                await asyncio.sleep(min(left, _NOTICE_RELOAD))

    async def _tidy_keepers(self) -> None:
        """Waits for no disk, because a dead one is the usual reason for a stuck keeper."""
        while True:
            self._pool.tidy()
            await asyncio.sleep(min(_TIDY_INTERVAL, self._settings().node.launch_timeout))

    async def _tidy_output(self) -> None:
        while True:
            attempts = self._actor.attempts.all.values()
            self._retention.note_jobs_in_use({each.job for each in attempts if not each.result})
            try:
                await asyncio.to_thread(self._retention.enforce)
            except OSError as error:
                log.warning("cannot tidy the spool: %s", error)
            await asyncio.sleep(min(_TIDY_INTERVAL, self._settings().spool.keep))

    async def _reboot(self, reboot: str) -> None:
        node = self._settings().node
        error: str | None = "this node's settings have no `reboot` command"
        if node.reboot is not None:
            log.warning("rebooting")
            error = await site_commands.run(node.reboot, node.reboot_timeout, self._name)
        if error:
            self._handle(RebootCommandFailed(reboot, error))


async def _end_with(error: Exception) -> None:
    await asyncio.sleep(_FLUSH_DELAY)
    raise error
