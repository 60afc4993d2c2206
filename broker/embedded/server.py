"""The embedded broker. Its queues are in memory; reconciling repairs the loss of any message."""

import asyncio
import contextlib
import itertools
import logging
import os
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from broker import topology
from broker.embedded import frames
from broker.protocol import addresses
from broker.protocol.text import printable

log = logging.getLogger("hopq.broker")

_PREFETCH = 256
_MAX_UNSENT_FRAMES = 2**26  # in bytes, for one listener; further frames of streams are dropped


class _Entry(NamedTuple):
    """A message in a queue."""

    address: str
    body: bytes
    expires: float  # on the monotonic clock


@dataclass(eq=False)
class _Queue:
    """A queue. Each of its messages is either waiting, or delivered and not yet acknowledged."""

    ttl: float | None
    patterns: tuple[str, ...]
    waiting: deque[_Entry] = field(default_factory=deque)
    unacked: dict[int, _Entry] = field(default_factory=dict)
    reader: "_Peer | None" = None


class EmbeddedBroker:
    """The queues and the routes to them, which all connections share."""

    def __init__(self, user: str) -> None:
        self.user = user  # the socket's owner, who is the sender of every message
        self.peers: set[asyncio.WriteTransport] = set()
        self.owners: set[str] = set()  # the addresses whose mailbox a connected daemon holds
        self.clients: dict[str, _Peer] = {}  # the connected clients, by address
        self.listeners: dict[str, _Peer] = {}  # the latest link for streams at each address
        self.queues: dict[str, _Queue] = {}
        self._bindings: dict[str, list[_Queue]] = {}  # every declared queue, under each pattern
        self._to_delete: dict[str, list[str]] = {}  # queues' names, by the owner that holds them
        self._tags = itertools.count(1)

    def declare(self, spec: topology.Queue) -> _Queue:
        if spec.name not in self.queues:
            self.queues[spec.name] = _Queue(spec.ttl, spec.patterns)
            for pattern in spec.patterns:
                self._bindings.setdefault(pattern, []).append(self.queues[spec.name])
        return self.queues[spec.name]

    def delete(self, owner: str, names: list[str]) -> None:
        """Deletes a mailbox's queues, now or when its owner lets go of them."""
        if owner in self.owners:
            self._to_delete[owner] = names
            return
        for name in names:
            if queue := self.queues.pop(name, None):
                for pattern in queue.patterns:
                    self._bindings[pattern].remove(queue)
                    if not self._bindings[pattern]:
                        del self._bindings[pattern]

    def let_go(self, owner: str) -> None:
        self.owners.discard(owner)
        self.delete(owner, self._to_delete.pop(owner, []))

    def route(self, address: str, body: bytes, ttl: float | None) -> bool:
        """Passes a message on, and returns whether any client or queue has that address."""
        if client := self.clients.get(address):
            client.send({"op": "deliver"}, body)
            return True
        wildcard = addresses.split(address)[0] + ".*"
        queues = self._bindings.get(address) or self._bindings.get(wildcard, [])
        for queue in queues:
            life = min(each for each in (ttl, queue.ttl, float("inf")) if each is not None)
            queue.waiting.append(_Entry(address, body, time.monotonic() + life))
            self.deliver(queue)
        return bool(queues)

    def deliver(self, queue: _Queue) -> None:
        """Delivers as many waiting messages as the reader may hold, and drops expired ones."""
        now = time.monotonic()
        while queue.waiting:
            entry = queue.waiting[0]
            if entry.expires > now:
                if not queue.reader or len(queue.unacked) >= _PREFETCH:
                    return
                tag = next(self._tags)
                queue.unacked[tag] = entry
                header = {"op": "deliver", "address": entry.address, "user": self.user, "tag": tag}
                queue.reader.send(header, entry.body)
            queue.waiting.popleft()


class _Peer(asyncio.Protocol):
    """The broker's end of one connection, to a daemon or a client."""

    _transport: asyncio.WriteTransport

    def __init__(self, broker: EmbeddedBroker) -> None:
        self._broker = broker
        self._decoder = frames.FrameDecoder()
        self._queues: list[_Queue] = []
        self._address = ""
        self._listens_at = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        self._transport = transport
        self._broker.peers.add(transport)

    def send(self, header: frames.Header, body: bytes = b"") -> None:
        if not self._transport.is_closing():
            self._transport.write(frames.pack(header, body))

    def pass_frame(self, body: bytes) -> None:
        if self._transport.get_write_buffer_size() < _MAX_UNSENT_FRAMES:
            self.send({"op": "deliver", "user": self._broker.user}, body)

    def data_received(self, data: bytes) -> None:
        try:
            for header, body in self._decoder.feed(data):
                self._handle(header, body)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            log.warning("closed a connection that sent a bad frame: %r", error)
            self._transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._broker.peers.discard(self._transport)
        self._broker.let_go(self._address)
        self._broker.clients.pop(self._address, None)
        if self._broker.listeners.get(self._listens_at) is self:
            del self._broker.listeners[self._listens_at]
        for queue in self._queues:
            queue.reader = None
            queue.waiting.extendleft(reversed(queue.unacked.values()))
            queue.unacked.clear()

    def _handle(self, header: frames.Header, body: bytes) -> None:
        broker = self._broker
        match header["op"]:
            case "publish":
                routed = broker.route(header["address"], body, header["ttl"])
                if "confirm" in header:
                    self.send({"op": "confirm", "number": header["confirm"], "routed": routed})
            case "stream":
                if listener := broker.listeners.get(header["address"]):
                    listener.pass_frame(body)
            case "listen":
                self._listens_at = header["address"]
                broker.listeners[self._listens_at] = self
                self.send({"op": "ready"})
            case "ack":
                for queue in self._queues:
                    if queue.unacked.pop(header["tag"], None):
                        broker.deliver(queue)
            case "dead_letter":
                log.warning("dead letter: %s: %r", printable(header["reason"]), body)
            case "delete":
                broker.delete(header["owner"], header["queues"])
            case "client":
                self._address = addresses.client(broker.user, header["token"])
                broker.clients[self._address] = self
            case "own" if header["owner"] in broker.owners:
                self.send({"op": "taken"})
            case "own":
                self._address = header["owner"]
                broker.owners.add(self._address)
                self.send({"op": "ready", "can": ["delete"]})
                self._queues = [broker.declare(topology.Queue(**each)) for each in header["queues"]]
                for queue in self._queues:
                    queue.reader = self
                    broker.deliver(queue)
            case unknown:
                raise ValueError(f"unknown operation {unknown!r}")


async def serve(path: str, user: str) -> None:
    """Runs the broker until canceled. The caller must ensure that no other broker uses `path`."""
    broker = EmbeddedBroker(user)
    with frames.new_socket() as sock:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        with frames.short_name(path) as name:
            sock.bind(name)
        os.chmod(path, 0o600)  # before it listens, so nobody else can get in first
        server = await asyncio.get_running_loop().create_server(lambda: _Peer(broker), sock=sock)
        try:
            await asyncio.Future()
        finally:
            server.close()
            for peer in broker.peers:
                peer.abort()
