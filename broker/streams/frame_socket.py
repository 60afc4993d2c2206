"""The connection between a worker and a keeper for one ticket. Each frame follows its length."""

import contextlib
import socket
import struct
import sys

from broker.streams import frames
from broker.streams.byte_queue import ByteQueue
from broker.streams.end import WINDOW

_LENGTH = struct.Struct("!I")
_FRAMES_PER_TURN = 16
_PIECES_PER_SEND = 32


class FrameSocket:
    """Sends and receives frames on a socket, and never waits."""

    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self.unsent = ByteQueue()
        self.has_ended = False  # the other side has hung up, and `receive` has returned everything
        self._length: int | None = None  # of the frame that is arriving, once that is known
        self._arrived = b""  # of that frame, or else of its length
        sock.setblocking(False)
        with contextlib.suppress(OSError):  # with room for more, each side wakes less often
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, WINDOW)

    def queue(self, frame: bytes) -> None:
        self.unsent.append(_LENGTH.pack(len(frame)))
        self.unsent.append(frame)

    def flush(self) -> None:
        """Sends as much as the socket takes. If some is left, call it again once it is writable."""
        try:
            while self.unsent:
                self.unsent.drop(self._send(self.unsent.front(_PIECES_PER_SEND)))
        except BlockingIOError:
            return
        except OSError:  # the other side has gone, which `receive` will show after its last frames
            self.unsent.drop(len(self.unsent))

    def receive(self) -> list[bytes]:
        """Returns some of the frames that have arrived. Call it when the socket is readable."""
        found: list[bytes] = []
        try:
            while len(found) < _FRAMES_PER_TURN:
                if self._length is None:
                    (self._length,) = _LENGTH.unpack(self._read(_LENGTH.size))
                found.append(self._read(self._length))
                self._length = None
        except BlockingIOError:
            pass
        except OSError:
            self.has_ended = True
        return found

    def _send(self, pieces: list[memoryview]) -> int:
        if sys.platform == "win32":
            return self.socket.send(b"".join(pieces))
        return self.socket.sendmsg(pieces)

    def _read(self, size: int) -> bytes:
        """Returns the next `size` bytes, or raises BlockingIOError and keeps what has come."""
        while missing := size - len(self._arrived):
            if size > frames.FRAME_BYTES or not (data := self.socket.recv(missing)):
                raise ConnectionError
            self._arrived += data
        whole, self._arrived = self._arrived, b""
        return whole
