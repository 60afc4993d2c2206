"""The client's side of `forward`: a local port whose connections lead to a task's node.

Each connection is a stream. One more stream, the *watch*, keeps the ticket and ends with the
attempt. The port stays open from one attempt to the next, and closes when the task has ended.
"""

import contextlib
import errno
import selectors
import socket
import threading
import time
from collections.abc import Callable
from typing import Self

from broker.protocol import requests as rq
from broker.protocol.states import State
from broker.protocol.text import printable
from broker.protocol.views import TaskInfo
from broker.streams import tcp
from broker.streams.frames import TASK_ENDED
from broker.streams.stream import Stream, StreamEnded
from broker.streams.waker import Waker
from broker.transport import backoff
from hopq.client import listings
from hopq.client.connection import SchedulerConnection
from hopq.client.streams import Ticket
from hopq.client.timeouts import deadline_after
from hopq.errors import HopqError, InvalidInput, Refused, Unreachable, WaitTimeout
from hopq.specs.options import Id, Seconds

_LAST_BYTES = 10.0  # how long the connections may take to end, once their task has
_ACCEPT_AGAIN = 0.1  # after an error, such as a lack of descriptors


class Forward:
    """A port on this machine's loopback that leads to a task's node. `Client.forward` makes one.

    `port` is the local port, and `task` is the task as it was when its latest attempt was reached.
    """

    def __init__(
        self,
        connection: SchedulerConnection,
        task: Id,
        port: int,
        local_port: int | None,
        on_note: Callable[[str], None],
    ) -> None:
        _check_port(port, "port", lowest=1)
        local_port = port if local_port is None else local_port
        _check_port(local_port, "local_port", lowest=0)
        self.task = listings.task(connection, task, None)
        connection.ask(rq.FindOutput, rq.OutputPlace, of=self.task.id)  # refuses a stranger at once
        self._remote_port, self._on_note = port, on_note
        self._last_note: str | None = None
        self._error: HopqError | None = None
        self._is_closed, self._is_over = threading.Event(), threading.Event()
        self._carriers: dict[socket.socket, threading.Thread] = {}  # each removes itself
        self._connection = SchedulerConnection(connection.endpoint, connection.timeout)
        with contextlib.ExitStack() as undo:
            undo.callback(self._connection.close)
            self._listeners = [undo.enter_context(each) for each in _listen(local_port)]
            self.port: int = self._listeners[0].getsockname()[1]
            self._waker = undo.enter_context(contextlib.closing(Waker()))
            if not (reached := self._reach_task(is_first=True)):
                raise Refused(f"{self.task.id} is {self.task.state}, so it has no ports to forward")
            threading.Thread(target=self._run, args=(reached, undo.pop_all()), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def wait(self, timeout: Seconds | None = None) -> None:
        """Waits until the task has ended, or the port has been closed. Raises WaitTimeout."""
        deadline = deadline_after(timeout)
        # Windows cannot interrupt a wait that has no timeout.
        while not self._is_over.wait(min(max(deadline - time.monotonic(), 0), 0.25)):
            if time.monotonic() >= deadline:
                raise WaitTimeout(f"the time ran out, and {self.task.id} has not ended")
        if self._error:
            raise self._error

    def close(self) -> None:
        """Closes the port, and resets its connections. The task is not affected."""
        self._is_closed.set()
        self._waker.wake()
        self._is_over.wait(_LAST_BYTES)

    def _reach_task(self, is_first: bool) -> tuple[Ticket, Stream] | None:
        """Waits until the task runs, and returns a ticket and its watch, or None at its end."""
        for delay in backoff():
            try:
                task = listings.task(self._connection, self.task.id, None)
                if task.state in (State.RUNNING, State.STOPPING):
                    if reached := self._watch(task):
                        self.task = task
                        return reached
                elif task.state.ended:
                    self.task = task
                    break
                else:
                    why = task.waiting.detail if task.waiting else f"it is {task.state}"
                    self._note(f"waiting for {task.id} to start: {printable(why)}")
            except Unreachable as error:
                if is_first:
                    raise
                self._note(str(error))
            if self._is_closed.wait(delay):
                break
        return None

    def _watch(self, task: TaskInfo) -> tuple[Ticket, Stream] | None:
        """Returns a ticket and its watch, or None if the attempt has just ended."""
        try:
            with contextlib.ExitStack() as undo:
                ticket = undo.enter_context(Ticket(self._connection, task, self._note_trouble))
                watch = ticket.open({"kind": "watch"})
                while not (watch.receive(0.25) or self._is_closed.is_set()):
                    pass
                undo.pop_all()
                return ticket, watch
        except (Refused, StreamEnded) as error:
            if str(error) == TASK_ENDED:
                return None
            kind = type(error) if isinstance(error, Refused) else Refused
            raise kind(f"cannot forward to {task.id}: {printable(str(error))}") from None

    def _run(self, reached: tuple[Ticket, Stream] | None, cleanup: contextlib.ExitStack) -> None:
        try:
            with cleanup:
                while reached:
                    self._connection.close()  # it may not be needed for days
                    with reached[0]:
                        self._serve(*reached)
                    self._cut_connections()
                    reached = None if self._is_closed.is_set() else self._reach_task(is_first=False)
                    if reached:
                        self._note(f"forwarding to {self.task.id} on {self.task.node} again")
        except HopqError as error:
            self._error = error
        finally:
            self._is_over.set()

    def _serve(self, ticket: Ticket, watch: Stream) -> None:
        """Accepts connections until the watch ends, and then lets their last bytes arrive."""
        watch.when_ended(self._waker.wake)
        with selectors.DefaultSelector() as selector:
            for each in (*self._listeners, self._waker.socket):
                selector.register(each, selectors.EVENT_READ)
            while watch.ended is None and not self._is_closed.is_set():
                ready = [key.fileobj for key, _ in selector.select()]
                self._waker.clear()
                for listener in self._listeners:
                    if listener in ready:
                        self._accept(listener, ticket)
        deadline = time.monotonic() + _LAST_BYTES
        while self._carriers and time.monotonic() < deadline and not self._is_closed.wait(0.01):
            pass

    def _accept(self, listener: socket.socket, ticket: Ticket) -> None:
        try:
            sock = listener.accept()[0]
        except OSError:
            self._is_closed.wait(_ACCEPT_AGAIN)
            return
        self._carriers[sock] = threading.Thread(
            target=self._carry, args=(sock, ticket), daemon=True
        )
        try:
            self._carriers[sock].start()
        except RuntimeError:
            del self._carriers[sock]
            tcp.reset(sock)

    def _carry(self, sock: socket.socket, ticket: Ticket) -> None:
        try:
            stream = ticket.open({"kind": "connect", "port": self._remote_port})
            next(stream)
        except StreamEnded as error:
            if not self._is_closed.is_set():
                place = f"port {self._remote_port} on {self.task.node}"
                self._note(f"cannot connect to {place}: {printable(str(error))}")
            tcp.reset(sock)
        else:
            self._last_note = None
            tcp.carry(sock, stream)
        finally:
            del self._carriers[sock]

    def _cut_connections(self) -> None:
        """Waits a moment for the connections of an ended ticket, and frees any that is stuck."""
        deadline = time.monotonic() + 1
        for sock, thread in self._carriers.copy().items():
            thread.join(max(deadline - time.monotonic(), 0))
            if thread.is_alive():  # it is writing to a program that does not read
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)

    def _note_trouble(self, trouble: str | None) -> None:
        self._note(
            f"{trouble}; connections will resume after the outage"
            if trouble
            else "connections have resumed"
        )

    def _note(self, note: str) -> None:
        if note != self._last_note:
            self._last_note = note
            self._on_note(note)


def _check_port(port: object, option: str, lowest: int) -> None:
    if type(port) is not int or not lowest <= port < 2**16:
        raise InvalidInput(f"a port is a number from {lowest} to 65535", option)


def _listen(port: int) -> list[socket.socket]:
    """Listens on 127.0.0.1, and on ::1 if this machine has it, since `localhost` can be either."""
    listeners: list[socket.socket] = []
    try:
        listeners.append(socket.create_server(("127.0.0.1", port)))
        try:
            chosen = listeners[0].getsockname()[1]
            listeners.append(socket.create_server(("::1", chosen), family=socket.AF_INET6))
        except OSError as error:
            if error.errno == errno.EADDRINUSE and port:
                listeners[0].close()
                raise
    except OSError as error:
        why = (
            "it is in use"
            if error.errno == errno.EADDRINUSE
            else str(error.strerror).partition(" (")[0]
        )
        raise Refused(
            f"cannot listen on this machine's port {port}: {why}; name another, or 0 for any"
        ) from None
    for listener in listeners:
        listener.setblocking(False)
    return listeners
