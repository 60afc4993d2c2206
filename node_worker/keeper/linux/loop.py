"""Waits for whichever comes first: an order, output, a child's end, or a deadline."""

import ctypes
import os
import select
import signal
import socket
import sys
from collections.abc import Callable
from functools import partial

assert sys.platform != "win32"

_READ_BYTES = 2**16  # what a pipe holds
_DRAIN_READS = 64  # a bound, since a process outside the tree could hold a pipe and write for ever
_SIGINFO_BYTES = 128
_SIGSET_WORDS = 1024 // (8 * ctypes.sizeof(ctypes.c_ulong))


class Loop:
    """The keeper's event loop. It takes over SIGCHLD and SIGTERM, so a process has only one."""

    def __init__(self) -> None:
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        # By each pipe's read end: its write end, and the function that reads it once.
        self._pipes: dict[int, tuple[int, Callable[[], bool]]] = {}
        self._terminated = False
        wake, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._add(wake, partial(os.read, wake, 4096))
        signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
        child_ended = _descriptor_for(signal.SIGCHLD)
        self._add(child_ended, partial(os.read, child_ended, _SIGINFO_BYTES))
        signal.signal(signal.SIGTERM, self._note_termination)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])

    def watch(self, sock: socket.socket, on_readable: Callable[[], None]) -> None:
        self._add(sock.fileno(), on_readable)

    def forget(self, sock: socket.socket) -> None:
        self._remove(sock.fileno())

    def pipe(self, on_data: Callable[[bytes], None]) -> int:
        """Makes a pipe whose data goes to `on_data`, and returns the end to give to a child.

        That end stays open here until `finish_pipes`. Otherwise a child's exit would wake the
        keeper once for each pipe, and once more with SIGCHLD.
        """
        reader, writer = os.pipe()
        self.add_pipe(reader, writer, on_data)
        return writer

    def add_pipe(self, reader: int, writer: int, on_data: Callable[[bytes], None]) -> None:
        """Does what `pipe` does, with ends that exist already, such as a terminal's."""
        os.set_blocking(reader, False)
        read = partial(_read, reader, on_data)
        self._pipes[reader] = writer, read
        self._add(reader, read)

    def pause_pipe(self, writer: int, is_paused: bool) -> None:
        """Stops reading a pipe in `wait`, or goes on. A paused pipe can still be drained."""
        for reader, (end, _) in self._pipes.items():
            if end == writer:
                self._poll.modify(reader, 0 if is_paused else select.POLLIN)

    def drain_pipes(self) -> None:
        """Passes on all that has been written so far."""
        for _, read in self._pipes.values():
            _drain(read)

    def finish_pipes(self) -> None:
        """Drains and closes every pipe."""
        while self._pipes:
            reader, (writer, read) = self._pipes.popitem()
            os.close(writer)
            if read():
                _drain(read)
            self._remove(reader)
            os.close(reader)

    def take_termination(self) -> bool:
        """Returns whether the keeper has been asked to exit since the last call."""
        terminated, self._terminated = self._terminated, False
        return terminated

    def wait(self, timeout: float) -> None:
        """Waits for an event or for `timeout`, and calls the handlers of whatever is readable."""
        ready = self._poll.poll(0 if timeout < 0 else min(timeout, 3600) * 1000)
        handlers = self._handlers
        # A handler may close a descriptor and open another with its number.
        for descriptor, handler in [(each, handlers[each]) for each, _ in ready]:
            if handlers.get(descriptor) is handler:
                handler()

    def _add(self, descriptor: int, handler: Callable[[], object]) -> None:
        self._handlers[descriptor] = handler
        self._poll.register(descriptor, select.POLLIN)

    def _remove(self, descriptor: int) -> None:
        del self._handlers[descriptor]
        self._poll.unregister(descriptor)

    def _note_termination(self, *_: object) -> None:
        self._terminated = True


def _descriptor_for(number: int) -> int:
    """Blocks a signal, and returns a descriptor that is readable while the signal is pending.

    This costs far less than a Python handler, and SIGCHLD comes with every task.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    mask = (ctypes.c_ulong * _SIGSET_WORDS)(1 << number - 1)
    descriptor: int = ctypes.CDLL(None, use_errno=True).signalfd(-1, mask, os.O_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot wait for signals")
    return descriptor


def _read(reader: int, on_data: Callable[[bytes], None]) -> bool:
    """Reads once without waiting, and returns whether there was any data."""
    try:
        data = os.read(reader, _READ_BYTES)
    except OSError:  # EAGAIN, or EIO from a terminal that nobody has open
        return False
    if data:
        on_data(data)
    return bool(data)


def _drain(read: Callable[[], bool]) -> None:
    for _ in range(_DRAIN_READS):
        if not read():
            return
