"""Connects to a port of the node itself, for `hopq forward`."""

import errno
import socket

TIMEOUT = 10.0


def connect(port: int) -> socket.socket:
    """Connects to the port on 127.0.0.1, or else on ::1. Raises the first one's OSError."""
    try:
        return _connect(socket.AF_INET, "127.0.0.1", port)
    except TimeoutError:
        raise OSError(errno.ETIMEDOUT, "it does not answer") from None
    except OSError as first:
        try:
            return _connect(socket.AF_INET6, "::1", port)
        except OSError:
            raise first from None


def _connect(family: socket.AddressFamily, host: str, port: int) -> socket.socket:
    sock = socket.socket(family)
    try:
        sock.settimeout(TIMEOUT)
        sock.connect((host, port))
        # If nothing listens, the system may give this end that very port, and join it to itself.
        if sock.getsockname() == sock.getpeername():
            raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
    except OSError:
        sock.close()
        raise
    return sock
