"""Wires the settings, credentials and folders to the daemons, and runs them in the foreground."""

import asyncio
import contextlib
import logging
import os
import re
import signal
import socket
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from broker.endpoint import Endpoint
from broker.protocol.ids import check_node_name
from broker.protocol.node_messages import Offer
from broker.protocol.text import printable
from broker.transport import DEAD_CONNECTION_PATIENCE, AccessDenied, MailboxTaken
from hopq.config import credentials, settings
from hopq.config.cluster_file import read_cluster_spec
from hopq.config.home import Home, make_private
from hopq.config.in_force import Source
from hopq.config.locks import claim
from hopq.config.network_fs import journal_warning
from hopq.config.settings import LocalTrust
from hopq.config.system import OS_NAME, system_user
from hopq.daemons import logs, metrics_endpoint
from hopq.daemons.hangups import Hangups
from hopq.daemons.reloading import Reloader, SchedulerReloader, WorkerReloader
from hopq.errors import Forbidden, InvalidInput, Refused
from hopq.specs.options import as_invalid_input
from hopq.startup import freeze_startup_objects, users_variables
from node_worker.host import site_commands
from node_worker.keeper import system


def run_scheduler(
    home: Home,
    credentials_file: Path | None,
    config: Path | None,
    log_file: Path | None,
    log_format: str | None = None,
) -> None:
    from actors.daemon import SchedulerDaemon
    from actors.journal import storage
    from actors.journal.interface import JournalUnusable
    from hopq.accounts.registry import AccountRegistry
    from hopq.daemons import head_files
    from hopq.daemons.user_checks import default_admins

    file = settings.find(home, config)
    chosen = file.settings
    path = credentials.locate(home, "scheduler", credentials_file)
    endpoint = credentials.read(path)
    if endpoint.scheduler not in ("", endpoint.user):
        raise InvalidInput(
            f"{path} is not the scheduler's credentials file; "
            f"use {home.credentials('scheduler').name}"
        )
    book = AccountRegistry(home) if endpoint.scheduler else None
    reloader = SchedulerReloader(home, Source.of(home, config), chosen, endpoint, book)

    async def reboot(node: str) -> str | None:
        how = reloader.current().node
        if how.reboot is None:
            return "the settings no longer have a `reboot` command"
        return await site_commands.run(how.reboot, how.reboot_timeout, node)

    async def notify(variables: Mapping[str, str], text: bytes) -> str | None:
        how = reloader.current().notify
        if how.command is None:
            return None
        return await site_commands.run(
            how.command, how.timeout, None, variables=variables, text=text
        )

    async def serve(is_retry: bool) -> None:
        if not is_retry:
            warnings = [journal_warning(home.journal), *reloader.users().doubts(file)]
            for warning in filter(None, warnings):
                logging.getLogger("hopq").warning("%s", printable(warning))
        latest, admins = reloader.current(), default_admins(endpoint)
        daemon = reloader.daemon = SchedulerDaemon(
            endpoint,
            home.journal,
            latest,
            admins,
            latest.reboot_plan,
            reboot,
            book,
            notify,
            reloader.answer,
        )
        await metrics_endpoint.run_scheduler(daemon, home, chosen.monitoring)

    home.create()
    make_private(home.journal, set())
    with claim(home.journal, f"a scheduler is already running on the journal in {home.journal}"):
        head_files.note_sources(home, config, path)
        try:
            has_run = storage.exists(home.journal)
            scheduler = _outwait_last_run(serve, "scheduler", endpoint, has_run)
            _run(scheduler, log_file, log_format or chosen.monitoring.log_format, reloader)
        except JournalUnusable as error:
            raise Refused(str(error)) from None
        except MailboxTaken:
            raise Refused(f"another scheduler is already connected to {endpoint}") from None
        except AccessDenied as error:
            raise Forbidden(f"the broker at {endpoint}: {error}") from None


def run_worker(
    home: Home,
    name: str | None,
    *,
    credentials_file: Path | None,
    config: Path | None,
    log_file: Path | None,
    spool: Path | None,
    cpus: int | None,
    memory: int | None,
    labels: Mapping[str, str],
    gpus: int | None = None,
    resources: Mapping[str, int] | None = None,
    log_format: str | None = None,
) -> None:
    from node_worker import daemon
    from node_worker.machine import gpus as gpu_devices
    from node_worker.machine import resources as detected
    from node_worker.spool.store import Spool, SpoolUnusable

    try:
        name = name and check_node_name(name)
    except ValueError as error:
        raise InvalidInput(str(error), "name") from None
    chosen = settings.load(home, config)
    path = credentials.locate(home, "node", credentials_file)
    endpoint = credentials.read(path)
    name = _node_name(name, endpoint, path)
    source = Source.of(home, config, _local_trust(home, endpoint))
    if memory is None:
        memory = detected.memory_for_tasks(chosen.node.reserved_memory)
    try:
        devices = gpu_devices.find(gpus)
    except ValueError as error:
        raise InvalidInput(str(error), "gpus") from None
    try:
        offer = Offer(
            cpus=cpus or detected.detect_cpus(),
            memory=memory,
            labels={**labels, "os": OS_NAME},
            gpus=len(devices),
            resources=dict(resources or {}),
        )
    except ValidationError as error:
        raise as_invalid_input(error) from None
    if spool is None:
        home.create()
        spool = home.spool(name)
    reloader = WorkerReloader(name, spool, source, chosen)
    make_private(spool, {"keepers", "output", "results"})
    with claim(spool, f"a worker named {name} is already running on the spool {spool}"):
        try:
            # A machine without a disk has a new spool after each boot.
            may_have_run = Spool(spool).is_used() or system.clock() < DEAD_CONNECTION_PATIENCE
            serve = partial(
                metrics_endpoint.run_worker, endpoint, name, spool, offer, reloader.current, devices
            )
            worker = _outwait_last_run(serve, f"worker named {name}", endpoint, may_have_run)
            _run(worker, log_file, log_format or chosen.monitoring.log_format, reloader)
        except (SpoolUnusable, daemon.Dismissed) as error:
            raise Refused(f"the worker {name} cannot run: {error}") from None
        except MailboxTaken:
            raise Refused(
                f"another worker named {name} is already connected; choose another --name"
            ) from None
        except AccessDenied as error:
            raise Forbidden(f"the broker at {endpoint}: {error}") from None


def run_embedded_broker(home: Home, log_file: Path | None) -> None:
    from broker.embedded import server

    endpoint = credentials.read(home.credentials("scheduler"))
    with claim(home.broker, f"a broker is already running in {home.broker}"):
        _run(server.serve(endpoint.path, system_user()), log_file)


async def _outwait_last_run(
    serve: Callable[[bool], Awaitable[None]], what: str, endpoint: Endpoint, may_have_run: bool
) -> None:
    """Runs a daemon, and starts it again while its own last run may still hold its mailbox.

    After a power cut, RabbitMQ takes a while to notice that the old connection is dead. Until then
    it cannot be told from the connection of a second daemon with the same name. `serve` is told
    whether it has been tried before.
    """
    deadline, is_retry = time.monotonic() + DEAD_CONNECTION_PATIENCE, False
    while True:
        try:
            return await serve(is_retry)
        except MailboxTaken:
            if not may_have_run or endpoint.kind == "embedded" or time.monotonic() > deadline:
                raise
        if not is_retry:
            is_retry = True
            logging.getLogger("hopq").warning(
                "another %s is already connected; waiting up to %d s in case that is this "
                "machine's own connection from before a power cut",
                what,
                DEAD_CONNECTION_PATIENCE,
            )


def _node_name(asked: str | None, endpoint: Endpoint, path: Path) -> str:
    if endpoint.name and endpoint.scheduler:
        raise InvalidInput(f"{path} is a user's file; a worker needs one from `hopq node add`")
    if endpoint.node and asked not in (None, endpoint.node):
        raise InvalidInput(f"{path} is for the node {endpoint.node} alone", "name")
    try:
        return check_node_name(asked or endpoint.node or _host_name())
    except ValueError as error:
        raise InvalidInput(f"{path}: node: {error}") from None


def _local_trust(home: Home, endpoint: Endpoint) -> LocalTrust:
    """Returns whom a worker trusts as part of the home's local cluster: nobody, if it is not."""
    spec, own = read_cluster_spec(home), home.credentials("client")
    if spec is None or not own.exists():
        return LocalTrust()
    starter = credentials.read(own)
    same_broker = (starter.host, starter.port) == (endpoint.host, endpoint.port)
    same_account = (starter.user, starter.password) == (endpoint.user, endpoint.password)
    if starter.path != endpoint.path or not (same_broker or same_account):
        return LocalTrust()
    # On such a broker every account has full permissions, and could send a worker anything.
    # Refusing to run a user's tasks would protect nothing.
    is_shared = spec.broker == "external" and not starter.scheduler
    return LocalTrust(starter.name or starter.user or system_user(), anyone=is_shared)


def _host_name() -> str:
    """Returns this host's short name, changed as needed to be a valid name for a node."""
    name = re.sub("[^A-Za-z0-9_-]", "-", socket.gethostname().partition(".")[0])
    return (name if name[:1].isalpha() else f"node-{name}")[:63]


def _run(
    daemon: Coroutine[Any, Any, None],
    log_file: Path | None,
    log_format: str = "text",
    reloader: Reloader | None = None,
) -> None:
    """Sets up logging, and runs a daemon until it returns or gets SIGTERM or Ctrl-C.

    With a `reloader`, SIGHUP reloads the daemon, or stops it if its terminal has closed.
    """
    logs.configure(log_file, log_format)
    os.environ.update(users_variables())  # the site's scripts get what the launcher set aside
    freeze_startup_objects()

    async def main() -> None:
        task, loop = asyncio.ensure_future(daemon), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(task.cancel))
        if reloader:
            hangups = asyncio.ensure_future(Hangups().serve(reloader.on_hangup))
            hangups.add_done_callback(lambda _: task.cancel())
            reloader.write_note()
        with contextlib.suppress(asyncio.CancelledError):
            await task
        logging.getLogger("hopq").info("stopped")

    # pika needs a selector loop, which is not the default on Windows.
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(main())
