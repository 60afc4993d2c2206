"""The RabbitMQ connection that carries the frames of streams, for a client or for a worker."""

import contextlib
import secrets
import selectors
import socket
import time
from typing import Any

import amqp

from broker import topology
from broker.endpoint import Endpoint
from broker.protocol import addresses
from broker.protocol.addresses import Address
from broker.rabbitmq.blocking import cut_off_after, new_connection, translate_errors
from broker.transport import AccessDenied, BrokerAway, NoStreams

_AMQP_HEARTBEAT = 5  # either side gives the connection up after twice this silence
_WRITE_TIMEOUT = 10.0
_READ_TIMEOUT = 0.05  # for the rest of an AMQP frame that has begun to arrive
_MESSAGES_PER_TURN = 8
# Windows keep a queue far below these. A sender that ignores them pushes out the oldest frames.
_QUEUE_LIMITS = {"x-max-length": 20_000, "x-max-length-bytes": 2**26}
_NO_PERMISSION = (
    "the broker's permissions do not allow streams yet; "
    "its operator must load hopq's new definitions, which the scheduler's log names"
)


class RabbitStreamLink:
    """The `StreamLink` for RabbitMQ. Frames are transient, and are neither confirmed nor acked."""

    def __init__(self, endpoint: Endpoint, timeout: float, address: Address) -> None:
        self.is_blocked = False
        self._user = endpoint.user
        self._exchange = topology.exchange_for(address)
        self._arrived: list[tuple[str | None, bytes]] = []
        self._selector = selectors.DefaultSelector()
        self._connection = new_connection(
            endpoint,
            timeout,
            heartbeat=_AMQP_HEARTBEAT,
            on_blocked=lambda _reason: setattr(self, "is_blocked", True),
            on_unblocked=lambda: setattr(self, "is_blocked", False),
            client_properties={"connection_name": "hopq streams"},
        )
        try:
            with translate_errors():
                began = time.monotonic()
                self._connection.connect()
                with cut_off_after(self._connection, timeout - (time.monotonic() - began)):
                    self._listen(address)
            self.socket: socket.socket = self._connection.sock
            self.socket.settimeout(_WRITE_TIMEOUT)
            self._selector.register(self.socket, selectors.EVENT_READ)
        except BaseException:
            self.close()
            raise

    def send(self, address: Address, frame: bytes) -> None:
        if not self.is_blocked:
            with translate_errors():
                self._publish(address, frame)

    def receive(self) -> list[tuple[str | None, bytes]]:
        with translate_errors():
            with contextlib.suppress(TimeoutError):
                # Bytes that TLS has decrypted already would not make the socket readable.
                while getattr(self.socket, "pending", int)() or (
                    len(self._arrived) < _MESSAGES_PER_TURN and self._selector.select(0)
                ):
                    self._connection.blocking_read(_READ_TIMEOUT)
            self._connection.heartbeat_tick()
        arrived, self._arrived = self._arrived, []
        return arrived

    def flush(self) -> None:
        if not self.is_blocked:
            with (
                contextlib.suppress(BrokerAway, AccessDenied),
                translate_errors(),
                cut_off_after(self._connection, 1.0),
            ):
                self._connection.close()

    def close(self) -> None:
        self._selector.close()
        self._connection.collect()

    def _listen(self, address: Address) -> None:
        """Makes the queue, and proves that the account may do all that streams need."""
        self._channel = channel = self._connection.channel()
        # The name is new each time, because the broker may still hold an earlier link's queue.
        queue = f"hopq.{address}.{secrets.token_hex(6)}"
        try:
            channel.queue_declare(queue, exclusive=True, auto_delete=False, arguments=_QUEUE_LIMITS)
            channel.queue_bind(queue, self._exchange, address)
            if self._exchange != topology.STREAMS:
                self._publish(addresses.NO_STREAM, b"")  # a refusal comes before the next answer
            channel.basic_consume(queue, no_ack=True, callback=self._on_message)
        except amqp.exceptions.AccessRefused:
            raise NoStreams(_NO_PERMISSION) from None

    def _publish(self, address: Address, frame: bytes) -> None:
        # `basic_publish` would first read without a timeout, and spin if half a frame had arrived.
        self._channel.send_method(
            amqp.spec.Basic.Publish,
            "Bssbb",
            (0, topology.exchange_for(address), address, False, False),
            amqp.Message(frame, user_id=self._user),
        )

    def _on_message(self, message: Any) -> None:
        # A message that the broker has forwarded keeps the user_id of its first sender.
        is_direct = message.delivery_info["exchange"] == self._exchange
        if is_direct and "x-death" not in (message.headers or ()):
            body = message.body
            frame = b"" if isinstance(body, str) else bytes(body)
            self._arrived.append((message.properties.get("user_id"), frame))
