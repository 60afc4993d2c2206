"""Joins a TCP connection to a stream. Both ends of a forwarded connection do this alike.

The end of the input in one direction is passed on by itself, as a half-close. A reset is passed on
as a reset, and so is the loss of the stream, so a transfer that was cut short never looks complete.
"""

import contextlib
import socket
import struct
import sys

from broker.streams.stream import READ_BYTES, Channel, Stream, StreamEnded

_WAS_RESET = "the connection was reset"
_LAST_BYTES = 5.0  # how long a connection may go on sending, once its task has ended
_NO_LINGER = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


def carry(sock: socket.socket, stream: Stream) -> None:
    """Passes bytes both ways until both directions have ended, and closes the two. It blocks."""
    _Connection(sock, stream).run()


def reset(sock: socket.socket) -> None:
    """Closes a socket so that its peer gets an error, and not the end of the data."""
    with sock, contextlib.suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)


class _Connection:
    def __init__(self, sock: socket.socket, stream: Stream) -> None:
        import threading  # most keepers never need it

        self._socket, self._stream = sock, stream
        self._has_sent_all = self._has_received_all = False
        self._sender = threading.Thread(target=self._send, daemon=True)

    def run(self) -> None:
        try:
            self._socket.setblocking(True)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sender.start()
        except (OSError, RuntimeError):
            self._stream.close(_WAS_RESET)
            reset(self._socket)
            return
        reason = self._receive()
        if self._stream.is_open:  # it only takes no more input, and the socket may have more to say
            self._sender.join(_LAST_BYTES)
        self._stream.close(reason)
        if sys.platform != "win32":  # there, closing the socket is what wakes the sender
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)
            self._sender.join()
        if self._has_received_all and reason != _WAS_RESET:
            self._socket.close()
        else:
            reset(self._socket)

    def _receive(self) -> str:
        """Writes what the stream brings to the socket. Returns why that has ended."""
        try:
            while True:
                record = next(self._stream)
                if record.channel == Channel.DATA:
                    self._socket.sendall(record.data)
                elif record.channel == Channel.END_OF_DATA:
                    self._has_received_all = True
                    self._socket.shutdown(socket.SHUT_WR)
                    self._close_if_done()
        except StreamEnded as ended:
            return str(ended)
        except OSError:
            self._stream.refuse_input(_WAS_RESET)
            return _WAS_RESET

    def _send(self) -> None:
        with contextlib.suppress(StreamEnded):
            try:
                while data := self._socket.recv(READ_BYTES):
                    self._stream.send(Channel.DATA, data)
            except OSError:
                self._stream.close(_WAS_RESET)
                return
            if self._is_reset():
                self._stream.close(_WAS_RESET)
                return
            self._stream.send_now(Channel.END_OF_DATA)
            self._has_sent_all = True
            self._close_if_done()

    def _is_reset(self) -> bool:
        """Returns whether the end of the data was a reset, whose error a write has taken."""
        try:
            self._socket.getpeername()
        except OSError:
            return not self._has_received_all  # which would have closed it in the ordinary way
        return False

    def _close_if_done(self) -> None:
        if self._has_sent_all and self._has_received_all:
            self._stream.close()
