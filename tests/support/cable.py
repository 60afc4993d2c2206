"""A relay on loopback between one daemon and the broker, which a test can cut."""

import contextlib
import socket
import threading
from dataclasses import replace


class Cable:
    """While it is cut, nothing passes and nothing is closed: both ends hear only silence."""

    def __init__(self, endpoint):
        self._target = (endpoint.host, endpoint.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = replace(endpoint, host="127.0.0.1", port=self._listener.getsockname()[1])
        self._whole = threading.Event()
        self._whole.set()
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._whole.clear()

    def mend(self):
        self._whole.set()

    def snap(self):
        """Closes every connection, and drops what was on its way."""
        for sock in self._sockets[1:]:
            _close(sock)

    def close(self):
        self.snap()
        _close(self._listener)
        self.mend()

    def _accept(self):
        while True:
            try:
                near, _ = self._listener.accept()
            except OSError:
                return
            try:
                far = socket.create_connection(self._target)
            except OSError:
                near.close()
                continue
            self._sockets += [near, far]
            for source, sink in ((near, far), (far, near)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._relay, args=(source, sink), daemon=True).start()

    def _relay(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                self._whole.wait()
                sink.sendall(data)
        self._whole.wait()
        _close(sink)


def _close(sock):
    with contextlib.suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
    sock.close()
