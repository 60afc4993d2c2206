"""A connection on which a daemon publishes, and the confirms that it waits for."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from pika.channel import Channel
from pika.spec import Basic, BasicProperties

from broker import topology
from broker.endpoint import Endpoint
from broker.protocol.addresses import Address
from broker.rabbitmq.connection import Connection

_MAX_UNCONFIRMED = 10_000
_NACK_RETRIES = 5


@dataclass(slots=True)
class Outgoing:
    address: Address
    body: bytes
    ttl: float | None = None
    confirmed: Callable[[], None] | None = None
    headers: dict[str, Any] | None = None
    retries: int = 0


class Publisher:
    """With `broadcast`, a message is confirmed even if nobody listens, and is sent only once."""

    def __init__(
        self, host: Endpoint, failed: asyncio.Future[Exception], *, broadcast: bool = False
    ) -> None:
        self._host = host
        self._connection = Connection(failed)
        self._broadcast = broadcast
        self._unconfirmed: dict[int, Outgoing] = {}
        self._published = 0

    @property
    def blocked(self) -> bool:
        return self._connection.blocked

    async def open(self, name: str) -> None:
        connection = self._connection
        await connection.open(self._host, name)
        await connection.call(connection.channel.confirm_delivery, self._on_confirm)
        connection.channel.add_on_return_callback(self._on_return)

    def close(self) -> None:
        self._connection.close()

    def send(self, message: Outgoing) -> None:
        channel = self._connection.channel
        is_full = len(self._unconfirmed) >= _MAX_UNCONFIRMED
        if not channel.is_open or self._connection.blocked or is_full:
            return
        self._published += 1
        self._unconfirmed[self._published] = message
        properties = BasicProperties(
            content_type="application/json",
            delivery_mode=2,
            user_id=self._host.user,
            message_id=str(self._published),
            expiration=None if message.ttl is None else str(round(message.ttl * 1000)),
            headers=message.headers,
        )
        channel.basic_publish(
            topology.exchange_for(message.address),
            topology.routing_key(message.address),
            message.body,
            properties,
            mandatory=message.confirmed is not None and not self._broadcast,
        )

    def _on_return(self, _channel: Channel, _method: Any, properties: Any, _body: bytes) -> None:
        # The broker goes on to confirm a message that it could not route. That must not count.
        self._unconfirmed.pop(int(properties.message_id), None)

    def _on_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        tags = [last]
        if frame.method.multiple:
            tags = list(takewhile(lambda tag: tag <= last, self._unconfirmed))
        for tag in tags:
            message = self._unconfirmed.pop(tag, None)
            if message is None:
                continue
            if isinstance(frame.method, Basic.Ack):
                if message.confirmed:
                    message.confirmed()
            elif message.retries < _NACK_RETRIES and not self._broadcast:
                # A quorum queue is electing a leader.
                message.retries += 1
                asyncio.get_running_loop().call_later(0.1 * message.retries, self.send, message)
