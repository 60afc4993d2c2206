"""A private RabbitMQ, run from the installed package: on loopback, with its own accounts."""

import base64
import contextlib
import hashlib
import json
import os
import secrets
import shutil
import socket
import time
from collections.abc import Iterable
from pathlib import Path

from broker.endpoint import Endpoint, open_link
from broker.transport import AccessDenied, BrokerAway
from hopq.errors import Refused
from hopq.home import write_private
from hopq.local import processes
from hopq.local.claim import note_owner, owner

HOW_TO_INSTALL = (
    "RabbitMQ is not installed. Get it with `apt install rabbitmq-server`, `dnf install "
    "rabbitmq-server` or `conda install -c conda-forge rabbitmq-server`, or use `--broker embedded`"
)

_HOST = "127.0.0.1"
_VIRTUAL_HOST = "hopq"
_NODE = "hopq@localhost"
_START_TIMEOUT = 120.0


def find_server() -> Path | None:
    """The server's own start script. The one on PATH may be a wrapper that switches users."""
    if chosen := os.environ.get("HOPQ_RABBITMQ_SERVER"):
        return Path(chosen).absolute() if os.access(chosen, os.X_OK) else None
    on_path = shutil.which("rabbitmq-server")
    prefixes = [Path(on_path).parent.parent] if on_path else []
    scripts = [
        prefix / "lib/rabbitmq" / folder / "rabbitmq-server"
        for prefix in [*prefixes, Path("/usr"), Path("/usr/local")]
        for folder in ("sbin", "bin")
    ]
    found = (each for each in [*scripts, on_path] if each and os.access(each, os.X_OK))
    return next(map(Path, found), None)


class PrivateRabbit:
    """Everything that it writes lies in `folder`. Its accounts outlive a wipe of `folder/data`."""

    def __init__(self, folder: Path, log: Path) -> None:
        self._folder = folder
        self._log = log
        self._epmd = folder / "epmd"
        self._secrets = folder / "rabbitmq.json"

    def endpoint(self, user: str) -> Endpoint:
        state = json.loads(self._secrets.read_bytes())
        password = state["passwords"][user]
        return Endpoint("rabbitmq", _VIRTUAL_HOST, _HOST, state["port"], user, password)

    def start(self, users: Iterable[str]) -> None:
        """Returns when it takes logins. Its port and passwords stay the same across runs."""
        server = find_server()
        if server is None:
            raise Refused(HOW_TO_INSTALL)
        self.stop()  # the port mapper outlives a server that was killed
        if (self._folder / "pid").exists():
            # It was killed. RabbitMQ can then come back with a quorum queue that never elects a
            # leader again, and nothing in its queues is needed: the journal is the truth.
            shutil.rmtree(self._folder / "data", ignore_errors=True)
        self._epmd.mkdir(0o700, parents=True, exist_ok=True)
        state = json.loads(self._secrets.read_bytes()) if self._secrets.exists() else {}
        passwords = {user: secrets.token_urlsafe(24) for user in users} | state.get("passwords", {})
        port, epmd_port, cluster_port = _free_ports(state.get("port", 0), 0, 0)
        state = {"port": port, "epmd_port": epmd_port, "passwords": passwords}
        write_private(self._secrets, json.dumps(state).encode())
        self._configure(port, passwords)
        env = self._environment(server, epmd_port) | {"RABBITMQ_DIST_PORT": str(cluster_port)}
        epmd = shutil.which("epmd", path=env["PATH"])
        if epmd is None:
            raise Refused(f"{server} is there, but Erlang's epmd is not on PATH; install Erlang")
        try:
            mapper = processes.start(
                "epmd",
                [epmd, "-address", _HOST, "-port", str(epmd_port)],
                self._log,
                env,
                self._folder,
            )
            note_owner(self._epmd, mapper.child.pid)
            started = processes.start("RabbitMQ", [server], self._log, env, self._folder)
            note_owner(self._folder, started.child.pid)
            self._wait_until_ready(started, self.endpoint(next(iter(passwords))))
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        processes.stop([owner(self._folder)], patience=20, family=True)
        processes.stop([owner(self._epmd)], patience=5)

    def control_command(self) -> tuple[Path, dict[str, str]]:
        """`rabbitmqctl`, and the environment in which it reaches this server."""
        server = find_server()
        assert server is not None
        epmd_port = json.loads(self._secrets.read_bytes())["epmd_port"]
        return server.with_name("rabbitmqctl"), self._environment(server, epmd_port)

    def _configure(self, port: int, passwords: dict[str, str]) -> None:
        # With definitions to load, RabbitMQ makes no `guest`.
        everything = dict.fromkeys(("configure", "write", "read"), ".*")
        definitions = {
            "vhosts": [{"name": _VIRTUAL_HOST}],
            "users": [
                {
                    "name": user,
                    "password_hash": _hash(password),
                    "hashing_algorithm": "rabbit_password_hashing_sha256",
                    "tags": "",
                }
                for user, password in passwords.items()
            ],
            "permissions": [
                {"user": user, "vhost": _VIRTUAL_HOST, **everything} for user in passwords
            ],
        }
        files = {
            "definitions.json": json.dumps(definitions),
            "rabbitmq.conf": (
                f"listeners.tcp.1 = {_HOST}:{port}\n"
                f"distribution.listener.interface = {_HOST}\n"
                "raft.wal_max_size_bytes = 67108864\n"  # it is held in memory as well
                "load_definitions = definitions.json\n"
                "log.file = false\nlog.console = true\nlog.console.level = warning\n"
                "log.console.use_colors = off\n"
            ),
            "enabled_plugins": "[].\n",
            "rabbitmq-env.conf": "",
            "advanced.config": "[].\n",
        }
        for name, text in files.items():
            write_private(self._folder / name, text.encode())
        cookie = self._folder / ".erlang.cookie"
        if not cookie.exists():
            write_private(cookie, secrets.token_hex(20).encode())
            cookie.chmod(0o400)

    def _environment(self, server: Path, epmd_port: int) -> dict[str, str]:
        # conda keeps Erlang in the `bin` of the prefix that holds lib/rabbitmq/sbin.
        beside = [str(prefix / "bin") for prefix in server.parents[3:4]]
        paths = {
            "CONFIG_FILE": "rabbitmq.conf",
            "CONF_ENV_FILE": "rabbitmq-env.conf",
            "ADVANCED_CONFIG_FILE": "advanced.config",
            "ENABLED_PLUGINS_FILE": "enabled_plugins",
            "MNESIA_BASE": "data",
            "LOG_BASE": "log",
            "PID_FILE": "pid",
        }
        return {
            "PATH": os.pathsep.join([*beside, os.environ.get("PATH", ""), os.defpath]),
            "HOME": str(self._folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": _HOST,
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false",
            "RABBITMQ_NODENAME": _NODE,
            "RUNNING_UNDER_SYSTEMD": "true",  # the script then execs the server
            **{f"RABBITMQ_{name}": str(self._folder / file) for name, file in paths.items()},
        }

    def _wait_until_ready(self, server: processes.Started, endpoint: Endpoint) -> None:
        deadline = time.monotonic() + _START_TIMEOUT
        while time.monotonic() < deadline:
            server.check()
            with contextlib.suppress(BrokerAway, AccessDenied):
                open_link(endpoint, 5).close()
                return
            time.sleep(0.1)
        raise Refused(
            f"RabbitMQ was not ready within {_START_TIMEOUT:.0f}s; its log is {self._log}"
        )


def _hash(password: str) -> str:
    salt = secrets.token_bytes(4)
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def _free_ports(*preferred: int) -> list[int]:
    """Distinct ports, each the preferred one if it is free.

    They lie below those that the system gives to outgoing connections, one of which could
    otherwise take a port before the server does, or while it is being restarted.
    """
    ports = []
    with contextlib.ExitStack() as held:
        for wish in preferred:
            for port in filter(
                None, [wish, *(10_000 + secrets.randbelow(22_000) for _ in range(200))]
            ):
                with contextlib.suppress(OSError):
                    held.enter_context(socket.create_server((_HOST, port)))
                    ports.append(port)
                    break
            else:
                raise Refused("no free port was found on the loopback address")
    return ports
