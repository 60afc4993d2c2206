"""Which queues exist, and which addresses lead to each. Both transports follow it."""

from dataclasses import dataclass

from broker.protocol import addresses
from broker.protocol.addresses import Address

# One exchange for each direction, so that an account can be allowed some and not others.
_EXCHANGE_FOR = {
    "scheduler": "hopq.requests",
    "job": "hopq.requests",
    "node": "hopq.reports",
    "heartbeat": "hopq.heartbeats",
    "probe": "hopq.heartbeats",
    "worker": "hopq.commands",
    "workers": "hopq.commands",
    "client": "hopq.replies",
    "dead": "hopq.dead",
}
EXCHANGES = tuple(dict.fromkeys(_EXCHANGE_FOR.values()))


def exchange_for(address: str) -> str:
    return _EXCHANGE_FOR[addresses.split(address)[0]]


@dataclass(frozen=True, slots=True)
class Queue:
    name: str
    patterns: tuple[str, ...]  # addresses, where * stands for a name
    ttl: float | None = None
    max_length: int | None = None  # beyond it, the oldest go


@dataclass(frozen=True, slots=True)
class Mailbox:
    """The queues that one daemon reads, and no other at the same time."""

    owner: Address
    queues: tuple[Queue, ...]


DEAD_LETTERS = Queue("hopq.dead", (addresses.DEAD_LETTERS,), max_length=1_000)

SCHEDULER = Mailbox(
    addresses.SCHEDULER,
    (
        Queue("hopq.scheduler", (addresses.SCHEDULER, "job.*", "node.*")),
        # It must never drop a message that is younger than a lease, so it has no length limit.
        # Each message carries its own TTL, because the lease is a setting and may change.
        Queue("hopq.heartbeats", ("heartbeat.*", addresses.PROBE)),
    ),
)


def worker(name: str) -> Mailbox:
    # A worker that was away for longer than the TTL learns what it missed by reconciling.
    address = addresses.worker(name)
    return Mailbox(address, (Queue(f"hopq.{address}", (address, addresses.ALL_WORKERS), ttl=600),))
