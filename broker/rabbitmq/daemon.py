"""A daemon's RabbitMQ transport: quorum queues, publisher confirms and dead letters."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from pika.channel import Channel
from pika.exceptions import AMQPError
from pika.spec import Basic, BasicProperties

from broker import topology
from broker.endpoint import Endpoint, most_telling
from broker.protocol import addresses
from broker.protocol.addresses import Address
from broker.rabbitmq.connection import Connection
from broker.reconnect import stay_connected
from broker.transport import AccessDenied, BrokerAway, Delivery, Listener

_PREFETCH = 256
_MAX_UNCONFIRMED = 10_000
_NACK_RETRIES = 5
_DEAD_LETTER_BYTES = 2**16
# RabbitMQ 4 drops a message after 20 redeliveries by default, and 3.10 reads -1 as "after one".
_DELIVERY_LIMIT = 1_000_000


@dataclass(slots=True)
class _Outgoing:
    address: Address
    body: bytes
    ttl: float | None = None
    confirmed: Callable[[], None] | None = None
    headers: dict[str, Any] | None = None
    retries: int = 0


class RabbitTransport:
    """Publishes and consumes on two connections, because an alarm freezes one that publishes."""

    def __init__(self, endpoint: Endpoint, mailbox: topology.Mailbox) -> None:
        self._endpoint = endpoint
        self._mailbox = mailbox
        self._is_scheduler = mailbox.owner == addresses.SCHEDULER
        self._publisher: Connection | None = None
        self._unconfirmed: dict[int, _Outgoing] = {}
        self._published = 0
        self._turn = 0  # which of the broker's hosts to try first

    async def run(self, listener: Listener) -> None:
        await stay_connected(str(self._endpoint), partial(self._session, listener))

    def publish(
        self,
        address: Address,
        body: bytes,
        *,
        ttl: float | None = None,
        confirmed: Callable[[], None] | None = None,
    ) -> None:
        self._send(_Outgoing(address, body, ttl, confirmed))

    def ack(self, delivery: Delivery) -> None:
        assert isinstance(delivery.receipt, tuple)
        channel, tag = delivery.receipt
        if channel.is_open:
            channel.basic_ack(tag)

    def dead_letter(self, delivery: Delivery, reason: str) -> None:
        # Published anew, because a plain reject could not say what was wrong.
        headers = {"reason": reason[:1000], "address": delivery.address, "user": delivery.user}
        body = delivery.body[:_DEAD_LETTER_BYTES]
        self._send(_Outgoing(addresses.DEAD_LETTERS, body, headers=headers))
        self.ack(delivery)

    async def _session(self, listener: Listener, connected: Callable[[], None]) -> None:
        host, consumer, failed = await self._reach_any_host()
        publisher = Connection(failed)
        try:
            await self._declare(consumer)
            await publisher.open(host, f"hopq {self._mailbox.owner} publisher")
            self._unconfirmed, self._published = {}, 0
            await publisher.call(publisher.channel.confirm_delivery, self._on_confirm)
            publisher.channel.add_on_return_callback(self._on_return)
            self._publisher = publisher
            connected()
            listener.connected()
            for queue in self._mailbox.queues:
                deliver = partial(self._on_message, listener)
                await consumer.call(consumer.channel.basic_consume, queue.name, deliver)
            raise await asyncio.shield(failed)
        except AMQPError as error:
            raise BrokerAway(repr(error)) from error
        finally:
            self._publisher = None
            publisher.close()
            consumer.close()

    async def _reach_any_host(self) -> tuple[Endpoint, Connection, asyncio.Future[Exception]]:
        errors: list[Exception] = []
        for host in self._endpoint.each_host(self._turn):
            self._turn += 1  # so that a host that has failed us is the last to be tried again
            failed: asyncio.Future[Exception] = asyncio.Future()
            consumer = Connection(failed)
            try:
                await consumer.open(host, f"hopq {self._mailbox.owner} consumer")
                return host, consumer, failed
            except BaseException as error:
                consumer.close()
                if not isinstance(error, BrokerAway | AccessDenied | AMQPError):
                    raise
                errors.append(BrokerAway(repr(error)) if isinstance(error, AMQPError) else error)
        raise most_telling(errors)

    async def _declare(self, connection: Connection) -> None:
        channel, call = connection.channel, connection.call
        # Quorum queues accept several "exclusive" consumers, so the lock is a queue of its own.
        await call(channel.queue_declare, f"hopq.lock.{self._mailbox.owner}", exclusive=True)
        queues = self._mailbox.queues
        if self._is_scheduler:  # whoever may declare what is shared may also delete it
            for exchange in topology.EXCHANGES:
                await call(channel.exchange_declare, exchange, "topic", durable=True)
            queues = (topology.DEAD_LETTERS, *queues)
        for queue in queues:
            arguments: dict[str, Any] = {
                "x-queue-type": "quorum",
                "x-delivery-limit": _DELIVERY_LIMIT,
            }
            if queue.ttl:
                arguments["x-message-ttl"] = round(queue.ttl * 1000)
            if queue.max_length:
                arguments["x-max-length"] = queue.max_length
            await call(channel.queue_declare, queue.name, durable=True, arguments=arguments)
            for pattern in queue.patterns:
                await call(channel.queue_bind, queue.name, topology.exchange_for(pattern), pattern)
        await call(channel.basic_qos, prefetch_count=_PREFETCH)

    def _send(self, message: _Outgoing) -> None:
        publisher = self._publisher
        if not publisher or not publisher.channel.is_open or publisher.blocked:
            return
        if len(self._unconfirmed) >= _MAX_UNCONFIRMED:
            return
        self._published += 1
        self._unconfirmed[self._published] = message
        properties = BasicProperties(
            content_type="application/json",
            delivery_mode=2,
            user_id=self._endpoint.user,
            message_id=str(self._published),
            expiration=None if message.ttl is None else str(round(message.ttl * 1000)),
            headers=message.headers,
        )
        publisher.channel.basic_publish(
            topology.exchange_for(message.address),
            topology.routing_key(message.address),
            message.body,
            properties,
            mandatory=message.confirmed is not None,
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
            elif topology.exchange_for(message.address) == topology.EVENTS:
                continue  # one listener's full queue must not bring the others repeats
            elif message.retries < _NACK_RETRIES:  # a quorum queue is electing a leader
                message.retries += 1
                asyncio.get_running_loop().call_later(0.1 * message.retries, self._send, message)

    def _on_message(
        self, listener: Listener, channel: Channel, method: Any, properties: Any, body: bytes
    ) -> None:
        key = method.routing_key
        address = Address(key if isinstance(key, str) else key.decode(errors="replace"))
        user = properties.user_id if isinstance(properties.user_id, str) else None
        delivery = Delivery(address, body, user, (channel, method.delivery_tag))
        scheduler = self._endpoint.scheduler
        # A message keeps its user_id when its receiver has the broker pass it on, by dead-lettering
        # or through a binding between exchanges.
        if "x-death" in (properties.headers or ()) or not topology.belongs_on(
            method.exchange, address
        ):
            self.dead_letter(delivery, "it did not come straight from its sender")
        elif scheduler and not self._is_scheduler and user != scheduler:
            self.dead_letter(delivery, "only the scheduler may command a worker")
        else:
            listener.delivered(delivery)
