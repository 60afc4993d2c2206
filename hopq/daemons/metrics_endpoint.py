"""Runs a daemon, and serves its metrics and health over HTTP for as long as it runs."""

import logging
import socket
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from broker.endpoint import Endpoint
from broker.protocol.node_messages import Offer
from hopq.config.cluster_file import read_cluster_spec
from hopq.config.home import Home
from hopq.config.settings import Settings
from hopq.errors import Refused
from monitoring import pages, ports
from monitoring.server import serving
from monitoring.settings import SCHEDULER_PORT, MonitoringSection, ports_in
from node_worker.keeper import system

if TYPE_CHECKING:
    from actors.daemon import SchedulerDaemon
    from node_worker.machine.gpus import Gpu

log = logging.getLogger("hopq.monitoring")


async def run_scheduler(daemon: "SchedulerDaemon", home: Home, chosen: MonitoringSection) -> None:
    if not chosen.metrics:
        await daemon.run()
        return
    with _schedulers_listener(home, chosen) as listener:
        url = _announce(ports.address_of(listener, chosen.advertise))
        with serving(listener, pages.of_scheduler(daemon, system.boot_id())):
            await daemon.run(url)


async def run_worker(
    endpoint: Endpoint,
    name: str,
    spool: Path,
    offer: Offer,
    settings: Callable[[], Settings],
    gpus: Sequence["Gpu"],
    is_retry: bool,
) -> None:
    from node_worker import daemon
    from node_worker.host.metrics import WorkerMetrics

    metrics, chosen = WorkerMetrics(offer), settings().monitoring
    with ExitStack() as stack:
        if chosen.metrics:
            listener = _listen(chosen, "worker_port", chosen.worker_port, spool)
            stack.enter_context(serving(listener, pages.of_worker(metrics)))
            address = ports.address_of(listener, chosen.advertise)
            _announce(address)
            offer = offer.model_copy(update={"metrics_address": address})
        await daemon.serve(endpoint, name, spool, offer, settings, gpus, metrics, is_retry)


def _schedulers_listener(home: Home, chosen: MonitoringSection) -> socket.socket:
    """Listens on the port in the settings, or else on the default port if that is free.

    Failing that, any free port is used, so that a default never keeps a scheduler from starting.
    A local cluster does not try the default, since a machine may have several.
    """
    if chosen.scheduler_port is None and read_cluster_spec(home) is None:
        try:
            return ports.listen(chosen.listen, ports_in(SCHEDULER_PORT), home.journal)
        except ports.CannotListen as error:
            if error.port_at_fault:
                log.warning(
                    "port %d is taken, so metrics are served on another; "
                    "set scheduler_port in [monitoring]",
                    SCHEDULER_PORT,
                )
    return _listen(chosen, "scheduler_port", chosen.scheduler_port or 0, home.journal)


def _listen(chosen: MonitoringSection, key: str, wanted: int | str, folder: Path) -> socket.socket:
    try:
        return ports.listen(chosen.listen, ports_in(wanted), folder)
    except ports.CannotListen as error:
        if not error.port_at_fault:
            raise Refused(
                f"cannot serve metrics on {chosen.listen}: {error}; change `listen` in [monitoring]"
            ) from None
        raise Refused(
            f"cannot serve metrics on {chosen.listen}, port {wanted}: {error}; "
            f"set {key} in [monitoring] to another port, to a range, or to 0 for any"
        ) from None


@cache  # a daemon that waits for its name listens anew at each try, mostly on the same port
def _announce(address: str) -> str:
    url = f"http://{address}/metrics"
    log.info("metrics are at %s", url)
    return url
