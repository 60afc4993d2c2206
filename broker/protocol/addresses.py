"""Where a message is sent. An address is also the message's routing key on RabbitMQ."""

import re
from typing import NewType

from broker.protocol.ids import JobId

Address = NewType("Address", str)

SCHEDULER = Address("scheduler")
ACCOUNTS = Address("accounts")
ALL_WORKERS = Address("workers")
PROBE = Address("probe")  # the scheduler's test messages, which share the heartbeats' queue
DEAD_LETTERS = Address("dead")


def job(job_id: JobId) -> Address:
    return Address(f"job.{job_id}")


def node(name: str) -> Address:
    return Address(f"node.{name}")


def worker(name: str) -> Address:
    return Address(f"worker.{name}")


def heartbeat(name: str) -> Address:
    return Address(f"heartbeat.{name}")


def event(kind: str) -> Address:
    """For whoever listens. The routing key is `kind` alone, such as `task.failed`."""
    return Address(f"event.{kind}")


def client(user: str, token: str) -> Address:
    """A client's own address. The broker vouches for `user`, so a sender picks only `token`."""
    word = re.sub(r"[^A-Za-z0-9_@-]", lambda odd: "%" + odd[0].encode().hex(), user)
    return Address(f"client.{word}.{token}")


def split(address: str) -> tuple[str, str]:
    """`("node", "n1")` for `node.n1`."""
    kind, _, name = address.partition(".")
    return kind, name
