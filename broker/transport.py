"""The interfaces that RabbitMQ and the embedded broker both implement.

A transport carries bytes. A message may be lost, repeated or late, and the actors repair that by
reconciling, so nothing is buffered while the broker is away.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from broker.protocol.addresses import Address

if TYPE_CHECKING:  # a client never needs these here, and starts faster without them
    import socket

    from broker.snapshots import LinkStatus
    from broker.topology import Mailbox

# The longest pause between two tries to connect. It is well below the default `suspect_after`, so
# that nodes are back before the scheduler takes a restart of the broker for their death.
MAX_BACKOFF = 1.0
# How long a starting daemon waits for the broker to free the mailbox that its last run held.
LOCK_PATIENCE = 4.0
# How long RabbitMQ may take to free the mailbox of a daemon whose machine has lost power, with a
# margin. Nothing closes such a connection until its AMQP heartbeats have been missed.
DEAD_CONNECTION_PATIENCE = 45.0


@dataclass(frozen=True, slots=True)
class Delivery:
    """A message that has arrived in a daemon's mailbox."""

    address: Address
    body: bytes
    user: str | None  # the sender's account, as checked by the broker
    receipt: object = None  # what the transport needs to acknowledge the delivery
    login: str | None = None  # the account, once the scheduler has put its user's name in `user`


class BrokerAway(Exception):
    """The broker cannot be reached, or takes no messages."""


class AccessDenied(Exception):
    """The broker refused the account, or one side did not trust the other's certificate."""


class NoStreams(Exception):
    """The broker cannot carry streams until an administrator acts. The message says how."""


class MailboxTaken(Exception):
    """Another live daemon reads this mailbox."""


class Outlet(Protocol):
    """The sending half of a transport. None of its methods blocks."""

    def publish(
        self,
        address: Address,
        body: bytes,
        *,
        ttl: float | None = None,
        confirmed: Callable[[], None] | None = None,
    ) -> None:
        """Sends a message, or drops it if the broker is away or blocked.

        `confirmed` is called only once the broker has put the message in a queue. An event is the
        exception: it is confirmed even if nobody listens.
        """

    def ack(self, delivery: Delivery) -> None:
        """Marks a delivery as handled. Until then, it comes again after a crash or a reconnect."""

    def dead_letter(self, delivery: Delivery, reason: str) -> None:
        """Sets a delivery aside for an administrator to read, and acknowledges it."""


class Receiver(Protocol):
    """The daemon, as its transport sees it."""

    def connected(self) -> None:
        """Called at every connect, before any delivery."""

    def delivered(self, delivery: Delivery) -> None: ...


class Transport(Outlet, Protocol):
    """A daemon's connection, which owns one mailbox."""

    async def run(self, receiver: Receiver) -> None:
        """Stays connected until canceled.

        It raises MailboxTaken or AccessDenied only if it has never been connected.
        """

    def delete_mailbox(self, mailbox: "Mailbox") -> None:
        """Has another daemon's mailbox deleted soon, but not while that daemon holds it.

        Only the scheduler may ask this. A daemon that comes back makes its mailbox anew.
        """

    def link(self) -> "LinkStatus":
        """Returns the state of the connection, for metrics."""


class ClientLink(Protocol):
    """A client's connection. Each call raises BrokerAway rather than outlast its timeout."""

    token: str  # replies to client.<user>.<token> arrive here

    def send(self, address: Address, body: bytes, *, ttl: float) -> None: ...

    def receive(
        self, timeout: float, from_node: Callable[[bytes], bool] | None = None
    ) -> bytes | None:
        """Returns the next reply, or None if none arrives in time.

        A reply that the scheduler did not send is dropped, unless `from_node` returns true for it.
        """

    def trouble(self) -> str | None:
        """Returns why the broker has not confirmed what was sent, or None if it has."""

    def close(self) -> None: ...


class StreamLink(Protocol):
    """A connection for the frames of streams, with an exclusive queue for one address.

    One thread uses it. `send` and `receive` raise BrokerAway.
    """

    socket: "socket.socket"  # call `receive` when this is readable, and every second
    is_blocked: bool  # by an alarm, so frames are being dropped

    def send(self, address: Address, frame: bytes) -> None: ...

    def receive(self) -> list[tuple[str | None, bytes]]:
        """Returns the frames that have arrived, each with its sender. It does not wait."""

    def flush(self) -> None:
        """Gives the broker a moment to take what was sent. Only `close` may follow."""

    def close(self) -> None: ...


def backoff() -> Iterator[float]:
    """Yields the pauses between tries, which double up to MAX_BACKOFF."""
    delay = 0.05
    while True:
        yield delay
        delay = min(delay * 2, MAX_BACKOFF)
