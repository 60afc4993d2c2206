"""The addresses that messages are sent to. On RabbitMQ, an address is a routing key."""

import re
from typing import NewType

from broker.protocol.ids import JobId

Address = NewType("Address", str)

SCHEDULER = Address("scheduler")
ACCOUNTS = Address("accounts")
ALL_WORKERS = Address("workers")
PROBE = Address("probe")  # the scheduler's test messages, which share the heartbeats' queue
DEAD_LETTERS = Address("dead")
NO_STREAM = Address("stream.-")  # leads nowhere; a client tests its permissions on it


def job(job_id: JobId) -> Address:
    return Address(f"job.{job_id}")


def node(name: str) -> Address:
    """Returns the address of the scheduler's actor for a node, to which its worker reports."""
    return Address(f"node.{name}")


def worker(name: str) -> Address:
    return Address(f"worker.{name}")


def heartbeat(name: str) -> Address:
    return Address(f"heartbeat.{name}")


def stream(name: str) -> Address:
    """Returns the address to which the frames of streams for a node are sent."""
    return Address(f"stream.{name}")


def event(kind: str) -> Address:
    """Returns the address of an event. Its routing key is just `kind`, such as `task.failed`."""
    return Address(f"event.{kind}")


def client(user: str, token: str) -> Address:
    """Returns the address of a client's replies.

    `user` comes from the account that the broker checked, and the sender chooses only `token`. So
    nobody can have a reply sent to another user.
    """
    word = re.sub(r"[^A-Za-z0-9_@-]", lambda odd: "%" + odd[0].encode().hex(), user)
    return Address(f"client.{word}.{token}")


def split(address: str) -> tuple[str, str]:
    """Splits an address into its kind and its name: `node.n1` gives `("node", "n1")`."""
    kind, _, name = address.partition(".")
    return kind, name
