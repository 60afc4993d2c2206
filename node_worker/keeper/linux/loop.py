"""Waits for whichever comes first: an order, output, a child's end, or a deadline."""

import contextlib
import math
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

assert sys.platform != "win32"

_READ_BYTES = 2**18
_DRAIN_READS = 64  # something that was handed a pipe from outside could write for ever


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._pipes: dict[int, Callable[[bytes], None]] = {}
        self._terminated = False
        wake, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._add(wake, partial(os.read, wake, 4096))
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._note_termination)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM, signal.SIGCHLD])

    def watch(self, sock: socket.socket, on_readable: Callable[[], None]) -> None:
        self._add(sock.fileno(), on_readable)

    def forget(self, sock: socket.socket) -> None:
        self._remove(sock.fileno())

    def pipe(self, on_data: Callable[[bytes], None]) -> int:
        """The end to give a child. The caller closes its own copy."""
        reader, writer = os.pipe()
        os.set_blocking(reader, False)
        self._pipes[reader] = on_data
        self._add(reader, partial(self._read, reader))
        return writer

    def drain_pipes(self) -> None:
        """Passes on all that has been written so far."""
        for reader in list(self._pipes):
            for _ in range(_DRAIN_READS):
                if not self._read(reader):
                    break

    def close_pipes(self) -> None:
        for reader in list(self._pipes):
            self._close(reader)

    def take_termination(self) -> bool:
        """Whether the keeper has been asked to end, since the last call."""
        terminated, self._terminated = self._terminated, False
        return terminated

    def wait(self, timeout: float) -> None:
        ready = self._poll.poll(math.ceil(min(max(timeout, 0), 3600) * 1000))
        # A handler may close a descriptor and open another with its number.
        for descriptor, handler in [(each, self._handlers[each]) for each, _ in ready]:
            if self._handlers.get(descriptor) is handler:
                handler()

    def _read(self, reader: int) -> bool:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(reader, _READ_BYTES):
                self._pipes[reader](data)
                return True
            self._close(reader)
        return False

    def _close(self, reader: int) -> None:
        self._remove(reader)
        del self._pipes[reader]
        os.close(reader)

    def _add(self, descriptor: int, handler: Callable[[], object]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN)

    def _remove(self, descriptor: int) -> None:
        del self._handlers[descriptor]
        self._poll.unregister(descriptor)

    def _note_termination(self, *_: object) -> None:
        self._terminated = True
