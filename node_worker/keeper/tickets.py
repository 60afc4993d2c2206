"""The keeper's end of streams: the tickets of its attempts, and a thread that pumps each.

The worker opens a connection for each ticket, and only passes frames on. All buffers and offsets
are here, so they outlast the worker. The keeper's main thread never waits for any of this.
"""

import socket
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from broker.streams import frames
from broker.streams.frame_socket import FrameSocket
from broker.streams.frames import TASK_ENDED
from broker.streams.group import StreamGroup
from broker.streams.stream import Stream
from broker.streams.waker import Waker
from node_worker.keeper import system
from node_worker.keeper.errors import LaunchError

_MAX_AT_ONCE = 64
_MAX_PER_ATTEMPT = 100_000
_MAX_STREAMS = 256  # of all tickets together, each of which may hold a window each way
_PATIENCE = 60.0  # with a silent client: before a first stream, and until an endpoint sets its own
_LONGEST_DRAIN = 600.0  # after its attempt, how long a stream waits for a client that is not heard

# Connects a new stream to the endpoint that its OPEN record asks for, or raises LaunchError.
Opener = Callable[[Stream, dict[str, Any]], None]


class _Ticket:
    """One ticket's streams, and their pump. It ends with its last stream."""

    def __init__(
        self, ticket: str, tickets: "Tickets", open_stream: Opener, on_end: Callable[[], None]
    ) -> None:
        import threading  # most keepers never need it, and a node has a keeper for each CPU

        def accept(stream: Stream, request: dict[str, Any]) -> None:
            tickets.call_soon(partial(open_stream, stream, request))

        self.attempt_ended_at: float | None = None
        self._id, self._began = ticket, system.clock()
        self._on_end = partial(tickets.call_soon, on_end)
        self._waker = Waker()
        self.group = StreamGroup(ticket, system.clock, self._waker.wake, tickets.call_soon, accept)
        self._offered: deque[socket.socket] = deque()  # connections that the pump has yet to take
        self._peer: FrameSocket | None = None  # the worker's, while it can reach the broker
        self.thread = threading.Thread(target=self._run, daemon=True)
        try:
            self.thread.start()
        except RuntimeError:
            self._waker.close()
            raise

    def connect(self, peer: socket.socket) -> None:
        """Gives the pump a connection from the worker, in place of any earlier one."""
        self._offered.append(peer)
        self._waker.wake()

    def close(self) -> None:
        """Frees what is left once the pump has ended."""
        for peer in self._offered:
            peer.close()
        self._waker.close()

    def _run(self) -> None:
        import selectors

        try:
            # Unlike `select`, `poll` takes descriptors with any number. Windows lacks it.
            with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
                selector.register(self._waker.socket, selectors.EVENT_READ)
                while (pause := self._exchange()) is not None:
                    if peer := self._peer:
                        writing = selectors.EVENT_WRITE if peer.unsent else 0
                        selector.register(peer.socket, selectors.EVENT_READ | writing)
                    ready = [key.fileobj for key, _ in selector.select(pause)]
                    if self._waker.socket in ready:
                        self._waker.clear()
                    if peer:
                        selector.unregister(peer.socket)
                        if peer.socket in ready:
                            self._read(peer)
        finally:
            self.group.end(TASK_ENDED if self.attempt_ended_at else "its last stream has ended")
            last = frames.reset(self._id, frames.EVERY_STREAM, self.group.ended or "")
            self._send([*self.group.poll()[0], last])
            self._use(None)
            self._on_end()

    def _exchange(self) -> float | None:
        """Sends what is due. Returns how long to sleep, or None when the ticket has ended."""
        while self._offered:
            self._use(self._offered.popleft())
        self._send([])
        self._end_abandoned()
        pause = 1.0
        if not (self._peer and self._peer.unsent):  # or frames would pile up behind a stuck worker
            due, pause = self.group.poll()
            self._send(due)
        is_unused = self.group.highest < 0 and self.attempt_ended_at is None
        if self.group.streams or (is_unused and system.clock() < self._began + _PATIENCE):
            return pause
        return None

    def _end_abandoned(self) -> None:
        now, ended_at = system.clock(), self.attempt_ended_at
        for stream in self.group.streams:
            if stream.patience is None:
                stream.patience = _PATIENCE
            if ended_at is not None and now > max(ended_at, stream.end.heard) + _LONGEST_DRAIN:
                stream.abort(TASK_ENDED)
                self._use(None)

    def _use(self, sock: socket.socket | None) -> None:
        if self._peer:
            self._peer.socket.close()
        self._peer = FrameSocket(sock) if sock else None
        self.group.set_reachable(sock is not None)
        self._send([b""])  # which tells the worker that frames may follow its line

    def _send(self, due: list[bytes]) -> None:
        if self._peer:
            for frame in due:
                self._peer.queue(frame)
            self._peer.flush()

    def _read(self, peer: FrameSocket) -> None:
        for frame in peer.receive():
            self.group.take(frame)
        if peer.has_ended:
            self._use(None)


class Tickets:
    """All of a keeper's tickets. Only its main thread may call it, except for `call_soon`.

    `open_stream` is called on the main thread, once for each stream of the current attempt.
    """

    def __init__(self, loop: system.Loop, open_stream: Opener) -> None:
        self._loop = loop
        self._open_stream = open_stream
        self._live: dict[str, _Ticket] = {}  # by id; those of earlier attempts are draining
        self._seen: set[str] = set()  # the id of every ticket of the current attempt
        self._calls: deque[Callable[[], None]] = deque()
        self._waker: Waker | None = None  # made with the first ticket

    def __bool__(self) -> bool:
        """Returns whether any stream may still have something to deliver."""
        return bool(self._live)

    def call_soon(self, callback: Callable[[], None]) -> None:
        """Has the main thread call `callback`. Any thread that serves a stream may call this."""
        assert self._waker is not None
        self._calls.append(callback)
        self._waker.wake()

    def connect(self, peer: socket.socket, ticket: str, is_current: bool) -> None:
        """Takes over a connection from the worker. `is_current` is false if the attempt is over."""
        if refusal := None if ticket in self._live else self._begin(ticket, is_current):
            with peer:
                worker = FrameSocket(peer)
                worker.queue(frames.reset(ticket, frames.EVERY_STREAM, refusal))
                worker.flush()
        else:
            self._live[ticket].connect(peer)

    def attempt_ended(self) -> None:
        """Takes no more input or streams. What the endpoints still send is delivered."""
        self._seen.clear()
        for ticket in self._live.values():
            ticket.attempt_ended_at = ticket.attempt_ended_at or system.clock()
            for stream in ticket.group.streams:
                stream.refuse_input(TASK_ENDED)

    def flush(self, timeout: float) -> None:
        """Waits a while for the streams' last bytes to be delivered, before the keeper exits."""
        deadline = system.clock() + timeout
        for ticket in self._live.values():
            ticket.thread.join(max(deadline - system.clock(), 0))

    def _begin(self, ticket: str, is_current: bool) -> str | None:
        """Makes a new ticket, or returns why not."""
        if not is_current:
            return TASK_ENDED
        if ticket in self._seen:
            return "its client went away"
        if len(self._live) >= _MAX_AT_ONCE or len(self._seen) >= _MAX_PER_ATTEMPT:
            return f"a task takes {_MAX_AT_ONCE} clients at once, and {_MAX_PER_ATTEMPT} in all"
        try:
            if self._waker is None:
                self._waker = Waker()
                self._loop.watch(self._waker.socket, self._run_calls)
            self._live[ticket] = _Ticket(
                ticket, self, partial(self._open, ticket), lambda: self._live.pop(ticket).close()
            )
        except (OSError, RuntimeError):
            return "the node cannot start another thread"
        self._seen.add(ticket)
        return None

    def _open(self, ticket: str, stream: Stream, request: dict[str, Any]) -> None:
        if stream.ended is not None:
            return
        try:
            if ticket not in self._live or self._live[ticket].attempt_ended_at is not None:
                raise LaunchError(TASK_ENDED)
            if sum(len(each.group.streams) for each in self._live.values()) > _MAX_STREAMS:
                raise LaunchError(f"a task takes {_MAX_STREAMS} streams at once")
            self._open_stream(stream, request)
        except LaunchError as error:
            stream.close(str(error))

    def _run_calls(self) -> None:
        assert self._waker is not None
        self._waker.clear()
        if self._calls:
            self._calls.popleft()()
        if self._calls:  # one at a time, so that the lease is looked at between two of them
            self._waker.wake()
