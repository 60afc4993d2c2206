"""Waits for whichever comes first: an order, output, a child's end, or a deadline."""

import _winapi
import contextlib
import math
import os
import select
import socket
import sys
from collections.abc import Callable

from node_worker.keeper.windows import api, control_socket, events

assert sys.platform == "win32"

_READ_BYTES = 2**16
_DRAIN_READS = 256  # a bound, since a process outside the tree could hold a pipe and write for ever
_READ_ACCEPT_CLOSE = 0x01 | 0x08 | 0x20
_REJECT_REMOTE_CLIENTS = 0x08


class _Pipe:
    """A named pipe, because Windows cannot wait for an anonymous one. A read is always pending."""

    def __init__(self, on_data: Callable[[bytes], None]) -> None:
        self.is_paused = False
        self._on_data = on_data
        name = rf"\\.\pipe\hopq-{os.urandom(16).hex()}"
        mode = (
            _winapi.PIPE_ACCESS_INBOUND
            | _winapi.FILE_FLAG_OVERLAPPED
            | _winapi.FILE_FLAG_FIRST_PIPE_INSTANCE
        )
        self._handle = _winapi.CreateNamedPipe(
            name, mode, _REJECT_REMOTE_CLIENTS, 1, 0, _READ_BYTES, 0, _winapi.NULL
        )
        try:
            self.writer = os.open(name, os.O_WRONLY | os.O_BINARY)
        except OSError:
            _winapi.CloseHandle(self._handle)
            raise
        self.pending: _winapi.Overlapped | None = self._start_read()

    def read(self) -> bool:
        """Passes on what has arrived. Returns False if nothing has, or the last writer has gone."""
        if self.pending is None or not _is_set(self.pending.event):
            return False
        try:
            self.pending.GetOverlappedResult(True)
            data = self.pending.getbuffer()
            self.pending = None
        except OSError:
            self.pending = None
            return False
        if data:
            self._on_data(data)
        with contextlib.suppress(OSError):
            self.pending = self._start_read()
        return True

    def close(self) -> None:
        if self.pending:
            with contextlib.suppress(OSError):
                self.pending.cancel()
                self.pending.GetOverlappedResult(True)  # until then Windows may use the buffer
        _winapi.CloseHandle(self._handle)
        os.close(self.writer)

    def _start_read(self) -> _winapi.Overlapped:
        return _winapi.ReadFile(self._handle, _READ_BYTES, overlapped=True)[0]


class Loop:
    """The keeper's event loop. `linux.loop.Loop` describes the methods."""

    def __init__(self) -> None:
        self._handlers: dict[socket.socket, Callable[[], None]] = {}
        self._pipes: list[_Pipe] = []
        self._network = events.new_event()
        self._termination = events.termination()
        self._terminated = False

    def watch(self, sock: socket.socket, on_readable: Callable[[], None]) -> None:
        # What a listener accepts inherits this, so its strangers wake the loop too.
        api.WSAEventSelect(sock.fileno(), self._network, _READ_ACCEPT_CLOSE)
        self._handlers[sock] = on_readable

    def forget(self, sock: socket.socket) -> None:
        del self._handlers[sock]
        with contextlib.suppress(OSError):  # it may pass to a thread, and must not wake the loop
            api.WSAEventSelect(sock.fileno(), self._network, 0)

    def pipe(self, on_data: Callable[[bytes], None]) -> int:
        self._pipes.append(_Pipe(on_data))
        return self._pipes[-1].writer

    def add_pipe(self, reader: int, writer: int, on_data: Callable[[bytes], None]) -> None:
        raise OSError("Windows can wait only for the pipes that `pipe` makes")

    def pause_pipe(self, writer: int, is_paused: bool) -> None:
        for pipe in self._pipes:
            if pipe.writer == writer:
                pipe.is_paused = is_paused

    def drain_pipes(self) -> None:
        for pipe in self._pipes:
            for _ in range(_DRAIN_READS):
                if not pipe.read():
                    break

    def finish_pipes(self) -> None:
        self.drain_pipes()
        while self._pipes:
            self._pipes.pop().close()

    def take_termination(self) -> bool:
        terminated, self._terminated = self._terminated, False
        return terminated

    def wait(self, timeout: float) -> None:
        # The network's event says only that something has changed, not that all has been read.
        timeout = 0 if self._readable() else min(max(timeout, 0), 3600)
        handles = [self._termination, events.child_ended(), self._network]
        pipes = [pipe for pipe in self._pipes if not pipe.is_paused]
        handles += [pipe.pending.event for pipe in pipes if pipe.pending]
        woken_by = _winapi.WaitForMultipleObjects(handles, False, math.ceil(timeout * 1000))
        self._terminated |= woken_by == _winapi.WAIT_OBJECT_0
        for pipe in pipes:
            pipe.read()
        for sock in self._readable():
            if sock in self._handlers:  # an earlier handler may have closed it
                self._handlers[sock]()

    def _readable(self) -> list[socket.socket]:
        """Returns the readable sockets. A listener counts if one of its strangers is readable."""
        owners = {sock: sock for sock in self._handlers}
        for sock in self._handlers:
            if isinstance(sock, control_socket.SecretListener):
                owners |= dict.fromkeys(sock.strangers, sock)
        ready = select.select(list(owners), [], [], 0)[0] if owners else []
        return list(dict.fromkeys(owners[sock] for sock in ready))


def _is_set(event: int) -> bool:
    return _winapi.WaitForSingleObject(event, 0) == _winapi.WAIT_OBJECT_0
