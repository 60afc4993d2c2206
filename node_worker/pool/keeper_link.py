"""The worker's end of one keeper: starts or finds it, talks to it, and clears up after it."""

import asyncio
import os
import secrets
import subprocess
import sys
from collections.abc import Callable
from typing import Self

from node_worker.keeper import layout, lines, system
from node_worker.keeper.protocol import AttemptReply, HelloLine, Order, PlanLine, Reply, RunLine
from node_worker.spool.store import KeeperRecord, Spool

_START_SCRIPT = os.path.join(os.path.dirname(layout.__file__), "start.py")
_ATTACH_TIMEOUT = 30.0
# A longer gap between two tries to connect means that the worker itself stood still. A new keeper
# waits twice this long for its worker, and then exits.
_STALL = 5.0
_CLEAR_UP_TIMEOUT = 6.0

OnReply = Callable[["KeeperLink", AttemptReply], None]


class KeeperLink(asyncio.Protocol):
    """The connection to one keeper. `on_reply` gets every line from the keeper but its hello."""

    def __init__(self, spool: Spool, name: str, on_reply: OnReply) -> None:
        self.name = name
        self.socket_path = layout.control_socket(spool.path, name)
        self.on_reply = on_reply
        self.closed = asyncio.Event()
        self.runs = 0  # how many attempts it has been sent
        self.user: str | None = None  # the owner of its first attempt; it runs no other user's
        self.features: list[str] = []  # from its hello
        self._spool = spool
        self._child: subprocess.Popen[bytes] | None = None  # None: an earlier worker started it
        self._last_try = system.clock()
        self._transport: asyncio.WriteTransport | None = None
        self._unsent: list[bytes] = []  # orders that were given before the connection was made
        self._reader = lines.LineReader[Reply]()
        self._hello: asyncio.Future[HelloLine | None] = asyncio.Future()
        self._plan: PlanLine | None = None  # the latest plan that it was sent

    @classmethod
    def start(cls, spool: Spool, use_cgroup: bool, on_reply: OnReply) -> Self:
        """Starts a new keeper. Its record is created first, so that no keeper is ever unlisted."""
        link = cls(spool, secrets.token_hex(6), on_reply)
        try:
            spool.append(link.name, {"op": "born", "boot": system.boot_id()})
            python = [sys.executable, "-I", "-S", "-X", "utf8", _START_SCRIPT]
            link._child = system.start_keeper(
                [*python, spool.path, link.name, "cgroup" if use_cgroup else "plain"]
            )
            spool.append(link.name, {"op": "guard", "process": system.identify(link._child.pid)})
        except OSError:
            if link._child is None:
                spool.remove(link.name)
                raise
        return link

    async def attach(self) -> HelloLine | None:
        """Connects, and returns the keeper's hello, or None if it has gone or does not answer."""
        try:
            async with asyncio.timeout(_ATTACH_TIMEOUT):
                while True:
                    now = system.clock()  # read first, so that a stall anywhere below is counted
                    try:
                        sock = system.connect(self.socket_path)
                        break
                    except OSError:
                        if self._child is None or self._child.poll() is not None:
                            return None
                        self._last_try = now
                        await asyncio.sleep(0.004)
                await asyncio.get_running_loop().create_connection(lambda: self, sock=sock)
                return await self._hello
        except TimeoutError:
            return None

    def was_kept_waiting(self) -> bool:
        """Returns, just after `attach` has failed, whether a stall of the worker was the cause."""
        return self._transport is None and system.clock() - self._last_try > _STALL

    def was_given_up_by_guard(self) -> bool:
        """Returns whether the guard has killed all that it could, and has exited."""
        return self._child is not None and self._child.poll() == 0

    def send(self, *orders: Order) -> None:
        """Sends orders. Before `attach` has connected, they are queued."""
        data = b"".join(map(lines.pack, orders))
        if self._transport is None:
            self._unsent.append(data)
        elif not self._transport.is_closing():
            self._transport.write(data)

    def send_run(self, plan: PlanLine, run: RunLine) -> None:
        """Sends a `run`, after its plan unless that is the plan which the keeper has."""
        self.runs += 1
        if plan is self._plan:
            self.send(run)
            return
        line = plan.copy()
        if self._plan and plan["env"] == self._plan["env"]:
            del line["env"]  # the environment is most of a plan, and seldom changes
        self._plan = plan
        self.send(line, run)

    def hang_up(self) -> None:
        """Disconnects. An idle keeper then exits, and a busy one waits for the next worker."""
        if self._transport:
            self._transport.abort()

    async def clear_up(self) -> tuple[KeeperRecord, list[int]]:
        """Kills the keeper and all its processes. Returns its record, and the pids that survive."""
        self.hang_up()
        await self._kill_keeper()
        record = self._spool.read(self.name)
        if record.boot == system.boot_id() and record.starts.keys() - record.results.keys():
            return record, await self._sweep(record)
        system.release(self.name)
        return record, []

    async def _kill_keeper(self) -> None:
        record = self._spool.read(self.name)
        if record.keeper and record.keeper in record.live_processes():
            system.kill(record.keeper)
        deadline = system.clock() + _CLEAR_UP_TIMEOUT
        while record.live_processes() and system.clock() < deadline:  # the guard is killing
            await asyncio.sleep(0.01)
        for process in record.live_processes():
            system.kill(process)
        if self._child:
            self._child.kill()
            deadline = system.clock() + _CLEAR_UP_TIMEOUT
            while self._child.poll() is None and system.clock() < deadline:
                await asyncio.sleep(0.002)

    async def _sweep(self, record: KeeperRecord) -> list[int]:
        """Kills what the guard has not, and returns the pids that are left when time is up."""
        deadline = system.clock() + _CLEAR_UP_TIMEOUT
        while True:
            left = await asyncio.to_thread(
                system.sweep, self.name, self.socket_path, record.adopted
            )
            if not left or system.clock() > deadline:
                return left
            await asyncio.sleep(0.01)

    # The methods of asyncio.Protocol.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        self._transport = transport
        transport.write(b"".join([lines.pack({"op": "attach"}), *self._unsent]))
        self._unsent.clear()

    def data_received(self, data: bytes) -> None:
        for line in self._reader.feed(data):
            if line["op"] != "hello":
                self.on_reply(self, line)
            elif not self._hello.done():
                self.features = line.get("can", [])
                self._hello.set_result(line)

    def connection_lost(self, exc: Exception | None) -> None:
        if not self._hello.done():
            self._hello.set_result(None)
        self.closed.set()
