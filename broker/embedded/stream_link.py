"""The connection to the embedded broker that carries the frames of streams."""

import contextlib
import selectors
from collections.abc import Iterator

from broker.embedded import frames
from broker.protocol.addresses import Address
from broker.transport import BrokerAway, NoStreams

_WRITE_TIMEOUT = 20.0
_READ_BYTES = 2**18


class EmbeddedStreamLink:
    """The `StreamLink` for the embedded broker."""

    is_blocked = False

    def __init__(self, path: str, timeout: float, address: Address) -> None:
        self._decoder = frames.FrameDecoder()
        with _errors():
            self.socket = frames.connect(path, timeout)
        self._selector = selectors.DefaultSelector()
        try:
            with _errors():
                self.socket.sendall(frames.pack({"op": "listen", "address": address}))
                if not (answer := self.socket.recv(1)):  # release 0.1.0 hangs up
                    raise NoStreams("the embedded broker is too old for streams; restart it")
            list(self._decoder.feed(answer))
            self.socket.settimeout(_WRITE_TIMEOUT)
            self._selector.register(self.socket, selectors.EVENT_READ)
        except BaseException:
            self.close()
            raise

    def send(self, address: Address, frame: bytes) -> None:
        with _errors():
            self.socket.sendall(frames.pack({"op": "stream", "address": address}, frame))

    def receive(self) -> list[tuple[str | None, bytes]]:
        if not self._selector.select(0):
            return []
        with _errors():
            data = self.socket.recv(_READ_BYTES)
        if not data:
            raise BrokerAway("it closed the connection")
        found = self._decoder.feed(data)
        return [(header["user"], body) for header, body in found if header["op"] == "deliver"]

    def flush(self) -> None:
        """Does nothing, since the broker reads what was sent even after a close."""

    def close(self) -> None:
        self._selector.close()
        self.socket.close()


@contextlib.contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BrokerAway(error.strerror or str(error)) from error
