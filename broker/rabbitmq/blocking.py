"""A synchronous connection to one host of the broker, on py-amqp.

`tls` is imported only when it is needed, because loading it slows the start of every command.
"""

import contextlib
import socket
import threading
from collections.abc import Iterator
from typing import Any

import amqp
from amqp.transport import SSLTransport

from broker.endpoint import Endpoint
from broker.transport import AccessDenied, BrokerAway


def new_connection(host: Endpoint, timeout: float, heartbeat: int = 0, **options: Any) -> Any:
    """Returns an amqp.Connection that is not yet connected. `options` are passed to py-amqp.

    An idle client cannot send heartbeats, so by default a dead link shows only at its next use.
    """
    secure: dict[str, Any] | bool = False
    if host.tls:
        from broker.rabbitmq import tls

        secure = {"context": tls.context(host.tls), "name": host.host}
    # Windows takes two seconds to find that nothing listens on ::1.
    name = "127.0.0.1" if host.host == "localhost" else host.host
    return _Connection(
        f"[{name}]:{host.port}" if ":" in name else f"{name}:{host.port}",
        host.user,
        host.password,
        login_method="PLAIN" if host.password else "EXTERNAL",
        virtual_host=host.path,
        ssl=secure,
        connect_timeout=timeout,
        heartbeat=heartbeat,
        **options,
    )


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    """Turns the errors of py-amqp and of the socket into AccessDenied or BrokerAway."""
    try:
        yield
    except amqp.exceptions.AccessRefused as error:
        raise AccessDenied("it refused the account's name, password or permissions") from error
    except amqp.exceptions.NotAllowed as error:
        raise AccessDenied("it has no such virtual host, or the account may not use it") from error
    except (OSError, amqp.exceptions.AMQPError) as error:
        from broker.rabbitmq import tls

        away = BrokerAway(getattr(error, "strerror", None) or str(error))
        raise tls.distrust(error) or away from error


@contextlib.contextmanager
def cut_off_after(connection: Any, seconds: float) -> Iterator[None]:
    """Shuts an open connection's socket down if the block takes longer than `seconds`.

    This puts a limit on those calls of py-amqp that have no timeout of their own.
    """
    sock = connection.sock

    def cut() -> None:
        with contextlib.suppress(OSError):
            # SSLSocket.shutdown would also drop the TLS state, which the blocked thread is using.
            socket.socket.shutdown(sock, socket.SHUT_RDWR)

    timer = threading.Timer(max(seconds, 0.1), cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class _TlsTransport(SSLTransport):  # type: ignore[misc]
    """py-amqp's TLS transport, made to use hopq's SSL context.

    py-amqp reads certificates only from files, and by default does not check the host's name. It
    has no public way to accept a context, so this class overrides three private methods. That is
    why pyproject.toml has an upper bound on amqp.
    """

    def _wrap_socket(self, sock: socket.socket, context: Any, name: str) -> Any:
        return context.wrap_socket(sock, server_hostname=name, do_handshake_on_connect=False)

    def _write(self, data: bytes) -> None:
        try:
            super()._write(data)
        except OSError as error:
            from broker.rabbitmq import tls

            # In TLS 1.3 a broker rejects a certificate after the handshake, and may have hung up
            # before the first write. Its reason is then waiting to be read.
            try:
                self.sock.settimeout(0)
                self.sock.recv(1)
            except (OSError, AttributeError, ValueError) as alert:
                if tls.distrust(alert):
                    raise alert from None
            raise error

    def _shutdown_transport(self) -> None:
        """Skips TLS's closing handshake, which would wait for a broker that may be gone."""


class _Connection(amqp.Connection):  # type: ignore[misc]
    """A py-amqp connection that uses `_TlsTransport` for TLS."""

    def Transport(self, host: str, timeout: float, ssl: Any, *args: Any, **options: Any) -> Any:
        if not ssl:
            return super().Transport(host, timeout, ssl, *args, **options)
        return _TlsTransport(host, timeout, ssl=ssl, **options)
