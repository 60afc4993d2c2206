"""Which queues exist, and which addresses lead to each. Both transports follow it."""

from dataclasses import dataclass

from broker.protocol import addresses
from broker.protocol.addresses import Address

# One exchange for each direction, so that an account can be allowed some and not others.
REQUESTS = "hopq.requests"
REPORTS = "hopq.reports"
HEARTBEATS = "hopq.heartbeats"
COMMANDS = "hopq.commands"
REPLIES = "hopq.replies"
EVENTS = "hopq.events"
DEAD = "hopq.dead"
STREAMS = "hopq.streams"

_EXCHANGE_FOR = {
    "scheduler": REQUESTS,
    "job": REQUESTS,
    "accounts": REQUESTS,
    "node": REPORTS,
    "heartbeat": HEARTBEATS,
    "probe": HEARTBEATS,
    "worker": COMMANDS,
    "workers": COMMANDS,
    "client": REPLIES,
    "event": EVENTS,
    "dead": DEAD,
    "stream": STREAMS,
}
EXCHANGES = tuple(dict.fromkeys(_EXCHANGE_FOR.values()))


def exchange_for(address: str) -> str:
    return _EXCHANGE_FOR[addresses.split(address)[0]]


def routing_key(address: str) -> str:
    """Returns the address as it is, except that `event.task.failed` becomes `task.failed`."""
    return address.removeprefix("event.")


def belongs_on(exchange: str, address: str) -> bool:
    """Returns whether `exchange` is the one on which messages to `address` are published."""
    return _EXCHANGE_FOR.get(addresses.split(address)[0]) == exchange


@dataclass(frozen=True, slots=True)
class Queue:
    """A daemon's queue, and the addresses that lead to it."""

    name: str
    patterns: tuple[str, ...]  # addresses, where * stands for a name
    ttl: float | None = None  # seconds after which an undelivered message is dropped
    max_length: int | None = None  # above this length, the oldest messages are dropped


@dataclass(frozen=True, slots=True)
class Mailbox:
    """The queues that a daemon reads. Only one daemon at a time can hold a mailbox."""

    owner: Address
    queues: tuple[Queue, ...]


DEAD_LETTERS = Queue("hopq.dead", (addresses.DEAD_LETTERS,), max_length=1_000)

SCHEDULER = Mailbox(
    addresses.SCHEDULER,
    (
        Queue("hopq.scheduler", (addresses.SCHEDULER, addresses.ACCOUNTS, "job.*", "node.*")),
        # This queue must keep every message that is younger than a lease, so it has no length
        # limit. Each message has its own TTL, because the lease is a setting and may change.
        Queue("hopq.heartbeats", ("heartbeat.*", addresses.PROBE)),
    ),
)


def worker(name: str) -> Mailbox:
    # A worker that was away for longer than the TTL learns what it missed by reconciling.
    address = addresses.worker(name)
    return Mailbox(address, (Queue(f"hopq.{address}", (address, addresses.ALL_WORKERS), ttl=600),))
