"""Lets one thread wake another that waits for sockets."""

import contextlib
import socket


class Waker:
    """`socket` becomes readable at `wake`. The woken thread calls `clear` before it looks."""

    def __init__(self) -> None:
        self.socket, self._writer = socket.socketpair()
        self.socket.setblocking(False)
        self._writer.setblocking(False)
        if self._writer.family == socket.AF_INET:  # as it is on Windows
            self._writer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._is_woken = False

    def wake(self) -> None:
        if not self._is_woken:
            self._is_woken = True
            with contextlib.suppress(OSError):  # it has been closed
                self._writer.send(b"\0")

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.recv(4096)
        self._is_woken = False

    def close(self) -> None:
        self._writer.close()
        self.socket.close()
