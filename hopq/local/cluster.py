"""Starts and stops a whole cluster on this machine."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from broker.endpoint import Endpoint, Tls
from hopq import processes
from hopq.accounts import accounts_file
from hopq.accounts.accounts_file import AccountsFile
from hopq.client.client import Client
from hopq.client.status import Status
from hopq.config import credentials, in_force, settings, settings_copy
from hopq.config.cluster_file import ClusterSpec, local_pids, own_spools, read_cluster_spec
from hopq.config.credentials import FileName
from hopq.config.home import Home, write_private
from hopq.config.locks import check_no_other_host, note_stopped, owner
from hopq.config.network_fs import journal_warning
from hopq.daemons.settings_review import review
from hopq.errors import InvalidInput, Refused, Unreachable
from hopq.local import parts
from hopq.private_rabbit import tls_listener
from hopq.private_rabbit.server import PrivateRabbit, find_server
from hopq.specs.options import as_invalid_input
from node_worker import shutdown
from node_worker.keeper import system
from node_worker.keeper.side_call import SideCall
from node_worker.machine import gpus, resources

_READY_TIMEOUT = 90.0
_STUCK_TIMEOUT = 6.0


class LocalCluster:
    """A broker, a scheduler and workers on this machine, with their state in `home` or HOPQ_HOME.

    They are background processes, which keep running after the program that started them ends.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        self._home = Home.find(home)
        self._rabbit = PrivateRabbit(self._home.broker, self._home.log("broker"))
        self.started: list[str] = []  # the parts that the latest `up` had to start
        self.warnings: list[str] = []  # what the latest `up` found that its caller should know

    @property
    def home(self) -> Path:
        return self._home.path

    def client(self) -> Client:
        """Returns a new client of this cluster."""
        return Client(self._home.credentials("client"), home=self.home)

    def up(
        self,
        *,
        broker: str | None = None,
        nodes: int | None = None,
        cpus: int | None = None,
        memory: str | int | None = None,
        gpus: int | None = None,
        resource: Mapping[str, int] | None = None,
        config: FileName | None = None,
        listen: str | None = None,
        ca: FileName | None = None,
        cert: FileName | None = None,
        key: FileName | None = None,
    ) -> Status:
        """Starts whatever is not running, and returns when all is ready.

        `broker` is "embedded", "rabbitmq" or a URL. An argument that is not given keeps its value
        from the previous `up`. With `listen`, the private RabbitMQ also serves other hosts, until
        a later `up` passes "none". Daemons that are running take `config` only at a reload.
        """
        if sys.platform != "linux":
            raise Refused("a local cluster needs Linux; here, join one with `hopq worker`")
        home, external = self._home, _external_broker(broker, credentials.read_tls(ca, cert, key))
        if listen not in (None, "none"):
            tls_listener.parse(listen or "")
        new_settings = settings.read(Path(config)).data if config else None
        if new_settings is None:
            settings.load(home)  # reports a mistake in the file before anything starts
        home.create()
        with parts.lock(self._home):
            asked: dict[str, object] = {
                "broker": "external" if external else broker,
                "nodes": nodes,
                "cpus": cpus,
                "memory": memory,
                "gpus": gpus,
                "resource": resource,
            }
            asked = {name: value for name, value in asked.items() if value is not None}
            if listen is not None:
                asked["listen"] = None if listen == "none" else listen
            spec = self._next_spec(asked, external, new_settings)
            check_no_other_host(home.journal, home.broker, *map(home.spool, spec.node_names))
            self.warnings = _warnings(home, spec)
            if config and new_settings is not None:
                settings_copy.store(home, new_settings, Path(config))
            was_down, self.started = not parts.any_is_running(self._home), []
            try:
                self._start_broker(spec, external)
                write_private(home.cluster_file, spec.model_dump_json().encode())
                status = self._start_daemons(spec)
            except BaseException:
                if was_down:
                    processes.stop(parts.daemons(self._home), grace=10)
                    self._stop_broker()
                raise
        self.warnings += _settings_warnings(home)
        return status

    def down(self) -> bool:
        """Stops every process of the cluster, and returns whether any was running.

        The tasks on this machine are stopped too, and run again after the next `up`. Workers on
        other hosts keep running. Their tasks freeze after one lease, and go on after the next `up`.
        """
        if not self.home.is_dir():
            return False
        home = self._home
        with parts.lock(home):
            was_up, spools = parts.any_is_running(home), own_spools(home)
            if not was_up and not spools:
                check_no_other_host(home.journal, home.broker)
            processes.stop(parts.daemons(home), grace=10)

            async def end_keepers() -> None:
                await asyncio.gather(*map(shutdown.end_keepers, spools))

            _run_in_thread(end_keepers)
            self._stop_broker()
            for folder in (home.journal, *spools):  # a daemon that was killed has not said so
                note_stopped(folder)
        return was_up

    def _next_spec(
        self, asked: dict[str, object], external: Endpoint | None, config: bytes | None
    ) -> ClusterSpec:
        """Returns the stored spec with `asked` applied. Refuses a change that needs a restart."""
        home, old = self._home, read_cluster_spec(self._home)
        is_rabbit = find_server() or asked.get("listen")
        default: dict[str, object] = {"broker": "rabbitmq" if is_rabbit else "embedded"}
        if stored := accounts_file.load(home):
            if stored.kind != "private" and "broker" in asked:
                raise Refused(f"`hopq init` has given {home.path} its broker; leave out --broker")
            default = _flags_implied_by(stored, home)
        try:
            spec = ClusterSpec.model_validate((dict(old) if old else default) | asked)
        except ValidationError as error:
            raise as_invalid_input(error) from None
        if spec.listen and spec.broker != "rabbitmq":
            raise InvalidInput("it needs --broker rabbitmq; `--listen none` turns it off", "listen")
        for name in spec.node_names:
            # A worker with a new spool would replace the real node, whose tasks would be lost.
            if stored and name in stored.node_names and not home.spool(name).exists():
                raise Refused(f"{name} is a node on another host; give `hopq up` --nodes 0")
        if old and parts.any_is_running(self._home):
            changed = [
                name
                for name in ("broker", "cpus", "memory", "gpus", "resource", "listen")
                if getattr(old, name) != getattr(spec, name)
            ]
            # More nodes would be given GPUs that the running nodes already offer.
            if spec.nodes < old.nodes or (
                spec.nodes > old.nodes > 0 and spec.gpus is None and gpus.find()
            ):
                changed.append("nodes")
            if external and external != credentials.read(home.credentials("client")):
                changed.append("broker")
            # Daemons that can be reloaded are left to `hopq reload`, and `up` says so.
            running = filter(owner, [home.journal, *own_spools(home)])
            stored_config = home.settings.read_bytes() if home.settings.exists() else b""
            if config not in (None, stored_config) and not all(map(in_force.find, running)):
                changed.append("config")
            if changed:
                raise Refused(
                    f"the cluster is running with another --{changed[0]}; `hopq down` first"
                )
        return spec

    def _start_broker(self, spec: ClusterSpec, external: Endpoint | None) -> None:
        if spec.broker != "external" and owner(self._home.broker):
            return
        if parts.start_broker(self._home, spec, external):
            # The daemons are started again, with their new credentials. Tasks run on.
            processes.stop(parts.daemons(self._home), grace=10)
        if spec.broker == "rabbitmq":
            self.started.append("broker")

    def _stop_broker(self) -> None:
        self._rabbit.stop()  # this stops an embedded broker too, as it claims the same folder

    def _daemon_environment(self) -> dict[str, str]:
        env = os.environ | {"HOPQ_HOME": str(self.home)}
        for private in ("HOPQ_CREDENTIALS", "HOPQ_BROKER_PASSWORD"):
            env.pop(private, None)
        return env

    def _start_daemons(self, spec: ClusterSpec) -> Status:
        home, pids, children = self._home, local_pids(self._home), []
        env = self._daemon_environment()

        def start(name: str, title: str, *words: str, env: Mapping[str, str] = env) -> None:
            log = home.log(name)
            argv = [sys.executable, "-P", "-m", "hopq", *words, "--log-file", str(log)]
            children.append(processes.start(title, argv, log, env, self.home))
            self.started.append(name)

        if spec.broker == "embedded" and pids.broker is None:
            start("broker", "the broker", "embedded-broker")
        if pids.scheduler is None:
            start("scheduler", "the scheduler", "scheduler")
        chosen = settings.load(home)
        # The nodes share this machine's memory, so that together they promise no more than it has.
        spare = resources.memory_for_tasks(chosen.node.reserved_memory)
        offer = ["--memory", str(spec.memory or spare // max(spec.nodes, 1))]
        offer += ["--cpus", str(spec.cpus)] if spec.cpus else []
        offer += ["--gpus", str(spec.gpus)] if spec.gpus is not None else []
        offer += [f"--resource={name}={count}" for name, count in spec.resource.items()]
        devices = gpus.find() if spec.gpus != 0 and spec.nodes > 1 else ()
        for number, (name, pid) in enumerate(pids.workers.items()):
            if pid is None:
                share = _share_of(devices, spec, number) if devices else {}
                if share is None and number:
                    self.warnings.append(
                        f"{name} offers GPUs that another node offers too, because this machine "
                        f"has only {len(devices)}"
                    )
                words = ("worker", "--name", name, *offer)
                start(name, f"the worker {name}", *words, env=env | (share or {}))
        try:
            return self._wait_until_ready(children, chosen.liveness.lease)
        except BaseException:
            processes.stop(
                [system.identify(p.child.pid) for p in children if p.child.returncode is None], 10
            )
            raise

    def _wait_until_ready(
        self, children: list[processes.BackgroundProcess], lease: float
    ) -> Status:
        """Waits until the scheduler answers and every worker has joined it."""
        # With nothing newly started, a part that does not answer is stuck rather than slow.
        timeout = _READY_TIMEOUT if self.started else _STUCK_TIMEOUT
        deadline, missing = time.monotonic() + timeout, "the scheduler or the broker"
        # On a new head, a worker can take its node's name only when the old machine counts as down.
        # That takes a little longer than a lease.
        handover = 1.1 * lease if self.started else 0
        workers_deadline = deadline + handover
        with Client(self._home.credentials("client"), home=self.home, timeout=0.5) as client:
            while time.monotonic() < deadline:
                for child in children:
                    child.check()
                pids = local_pids(self._home)
                with contextlib.suppress(Unreachable):
                    if pids.scheduler:
                        joined = {n.name: n.pid for n in client.nodes() if n.state == "up"}
                        late = [
                            n for n, pid in pids.workers.items() if not pid or joined.get(n) != pid
                        ]
                        if not late:
                            return client.status()
                        deadline, missing = workers_deadline, f"the worker {late[0]}"
                time.sleep(0.03)
        raise Unreachable(
            "cluster",
            f"{missing} is running but does not answer; `hopq down` and `hopq up` restart it.\n"
            f"Its log is in {self.home / 'logs'}",
        )


def _share_of(devices: Sequence[gpus.Gpu], spec: ClusterSpec, node: int) -> dict[str, str] | None:
    """Returns the variables that give a node GPUs of its own. Nodes are counted from 0.

    Returns None if too few GPUs are left for the node's `--gpus`.
    """
    if spec.gpus is None:
        share = devices[node :: spec.nodes]
    elif len(share := devices[node * spec.gpus :][: spec.gpus]) < spec.gpus:
        return None
    return gpus.variables(devices, [gpu.id for gpu in share])


def _flags_implied_by(stored: AccountsFile, home: Home) -> dict[str, object]:
    """Returns the defaults for a home that has accounts but no cluster.json.

    Such a home was made by `hopq init`, or restored by hand.
    """
    flags: dict[str, object] = {"broker": "rabbitmq" if stored.kind == "private" else "external"}
    if stored.kind == "private" and stored.tls.ca:
        flags["listen"] = urlsplit(stored.url).netloc
    if "n1" in stored.node_names and not home.spool("n1").exists():
        flags["nodes"] = 0
    return flags


def _warnings(home: Home, spec: ClusterSpec) -> list[str]:
    found, stored = [journal_warning(home.journal)], accounts_file.load(home)
    if spec.listen and stored and stored.tls.ca and not (home.tls / "ca.pem").exists():
        found.append(
            f"{home.tls} was missing, so the broker has a new certificate authority. Put the old "
            "folder back, or replace every credentials file that was handed out"
        )
    return list(filter(None, found))


def _settings_warnings(home: Home) -> list[str]:
    try:
        return list(map(str, SideCall(lambda: review(home)).result(_STUCK_TIMEOUT)))
    except TimeoutError:
        return ["a settings file cannot be read in time; check the mount that it lies on"]


def _external_broker(broker: str | None, tls: Tls) -> Endpoint | None:
    """Parses the `broker` argument if it is a URL, and returns None if it is not."""
    if broker is None or broker in ("embedded", "rabbitmq"):
        if tls != Tls():
            raise InvalidInput("certificates need --broker with a URL that starts with amqps://")
        return None
    if not broker.startswith("amqp"):
        raise InvalidInput("write embedded, rabbitmq, or a URL that starts with amqp://", "broker")
    endpoint = credentials.read_broker(broker, tls)
    if not (endpoint.user and (endpoint.password or tls.certificate)):
        raise InvalidInput(
            "name an account, as in amqp://USER@HOST/VHOST, with its password in "
            "HOPQ_BROKER_PASSWORD or after USER:",
            "broker",
        )
    return endpoint


def _run_in_thread(work: Callable[[], Coroutine[Any, Any, None]]) -> None:
    """Runs a coroutine in a new thread, because the caller's may already have an event loop."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: asyncio.run(work())).result()
