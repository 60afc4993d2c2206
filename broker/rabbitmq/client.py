"""A client's RabbitMQ connection, on kombu."""

import contextlib
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import amqp
import kombu

from broker import topology
from broker.endpoint import Endpoint
from broker.protocol import addresses
from broker.protocol.addresses import Address
from broker.transport import AccessDenied, BrokerAway


class RabbitLink:
    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.token = secrets.token_hex(12)
        self._user = endpoint.user
        self._timeout = timeout
        self._replies: deque[bytes] = deque()
        self._sent = self._confirmed = 0
        self._alarm: str | None = None
        self._broken = False
        host = f"[{endpoint.host}]" if ":" in endpoint.host else endpoint.host
        self._connection: Any = kombu.Connection(
            host,
            endpoint.user,
            endpoint.password,
            endpoint.path,
            endpoint.port,
            transport="pyamqp",
            connect_timeout=timeout,
            heartbeat=0,  # an idle client could not send them; a dead link shows at its next use
            transport_options={
                "on_blocked": self._set_alarm,
                "on_unblocked": self._set_alarm,
                "client_properties": {"connection_name": "hopq client"},
            },
        )
        try:
            with self._errors():
                began = time.monotonic()
                self._connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
                with self._cut_off_after(timeout - (time.monotonic() - began)):
                    self._open_mailbox()
        except BaseException:
            self._broken = True
            self.close()
            raise

    def send(self, address: Address, body: bytes, *, ttl: float) -> None:
        with self._errors():
            self._sent += 1
            self._producer.publish(
                body,
                exchange=topology.exchange_for(address),
                routing_key=address,
                content_type="application/json",
                content_encoding="utf-8",
                delivery_mode=2,
                expiration=ttl,
                user_id=self._user,
                timeout=ttl,
            )

    def receive(self, timeout: float) -> bytes | None:
        deadline = time.monotonic() + timeout
        with self._errors(), contextlib.suppress(TimeoutError):
            while not self._replies and (left := deadline - time.monotonic()) > 0:
                self._connection.drain_events(timeout=left)
        return self._replies.popleft() if self._replies else None

    def trouble(self) -> str | None:
        if self._alarm:
            return f"it takes no messages because of an alarm: {self._alarm}"
        return "it does not answer" if self._confirmed < self._sent else None

    def close(self) -> None:
        if not self._broken and not self._alarm:
            with contextlib.suppress(BrokerAway), self._errors(), self._cut_off_after(0.5):
                self._connection.release()
        self._connection.collect(socket_timeout=0.1)

    def _open_mailbox(self) -> None:
        channel = self._connection.channel()
        address = addresses.client(self._user, self.token)
        # Declared here too, so that a broker that no scheduler has met yet is not an error.
        requests, replies = (
            kombu.Exchange(topology.exchange_for(each), "topic", channel=channel)
            for each in (addresses.SCHEDULER, address)
        )
        requests.declare()
        queue = kombu.Queue(
            f"hopq.{address}", replies, address, durable=False, exclusive=True, channel=channel
        )
        kombu.Consumer(channel, [queue], no_ack=True, on_message=self._on_reply).consume()
        channel.events["basic_ack"].add(self._on_confirm)
        channel.confirm_select()
        self._producer: Any = kombu.Producer(channel, auto_declare=False)

    def _on_reply(self, message: Any) -> None:
        body = message.body
        self._replies.append(body.encode() if isinstance(body, str) else bytes(body))

    def _on_confirm(self, tag: int, _multiple: bool) -> None:
        self._confirmed = max(self._confirmed, tag)

    def _set_alarm(self, reason: str | None = None) -> None:
        self._alarm = reason

    @contextlib.contextmanager
    def _cut_off_after(self, seconds: float) -> Iterator[None]:
        """Bounds kombu's calls that have no timeout of their own."""
        sock = self._connection.connection.sock

        def cut() -> None:
            with contextlib.suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(max(seconds, 0.1), cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except amqp.exceptions.AccessRefused as error:
            self._broken = True
            raise AccessDenied("it refused the account's name, password or permissions") from error
        except amqp.exceptions.NotAllowed as error:
            self._broken = True
            raise AccessDenied(
                "it has no such virtual host, or the account may not use it"
            ) from error
        except (OSError, amqp.exceptions.AMQPError) as error:
            self._broken = True
            raise BrokerAway(getattr(error, "strerror", None) or str(error)) from error
