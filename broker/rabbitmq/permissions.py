"""The least permissions that each kind of account needs, in RabbitMQ's JSON *definitions*.

The permissions keep queues private, and say who may publish on which exchange. They cannot make a
routing key trustworthy: an account that may declare a queue can make it dead-letter under any key,
and RabbitMQ does not check the keys in a CC header. So every receiver also checks `user_id`.
"""

import base64
import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from broker import topology
from broker.protocol import addresses
from broker.protocol.accounts import Account

Definitions = dict[str, list[dict[str, Any]]]

_ANY = ".*"
_ONE_WORD = "[^.]+"
# Without this cap, the queue of a subscriber that has gone away could fill the broker and raise an
# alarm for everyone.
_CAP_ON_USERS_QUEUES: dict[str, Any] = {
    "name": "hopq-users-queues",
    "pattern": r"^(hopq\.client\.|amq\.gen-)",
    "apply-to": "queues",
    "priority": 0,
    "definition": {"max-length": 100_000, "max-length-bytes": 2**27, "expires": 7 * 86_400_000},
}


@dataclass
class _Rights:
    """What one account may do. The names in `own` and the routing keys are regular expressions.

    RabbitMQ applies a permission on a name to both the queue and the exchange with that name.
    """

    own: list[str] = field(default_factory=list)  # queues that it may declare, use and delete
    publish: dict[str, str] = field(default_factory=dict)  # routing keys, by exchange
    bind: dict[str, str] = field(default_factory=dict)  # routing keys, by exchange
    declare: list[str] = field(default_factory=list)  # exchanges that it may declare or delete


def new_password() -> str:
    return secrets.token_urlsafe(24)


def hash_password(password: str) -> str:
    """Returns the salted SHA-256 hash in which RabbitMQ stores a password."""
    salt = secrets.token_bytes(4)
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def tag(virtual_host: str) -> str:
    """Returns the tag that marks one cluster's accounts. hopq changes no account without it."""
    return "hopq-" + re.sub("[^A-Za-z0-9_-]", lambda odd: "%" + odd[0].encode().hex(), virtual_host)


def definitions(virtual_host: str, accounts: Iterable[Account]) -> Definitions:
    """Returns the virtual host, the exchanges and the accounts, ready to be imported.

    An import never deletes anything, so a revoked account is listed with no password or rights.
    """
    here = {"vhost": virtual_host}
    kind = {"type": "topic", "durable": True, "auto_delete": False, "internal": False}
    made: Definitions = {
        "vhosts": [{"name": virtual_host}],
        "exchanges": [{"name": n, **here, **kind, "arguments": {}} for n in topology.EXCHANGES],
        "policies": [_CAP_ON_USERS_QUEUES | here],
        "users": [],
        "permissions": [],
        "topic_permissions": [],
    }
    for account in accounts:
        rights, who = _rights(account), {"user": account.login, **here}
        made["users"].append(
            {
                "name": account.login,
                "password_hash": "" if account.revoked else account.password_hash,
                "hashing_algorithm": "rabbit_password_hashing_sha256",
                "tags": tag(virtual_host),
            }
        )
        made["permissions"].append(
            who
            | {
                "configure": _one_of([*rights.own, *map(re.escape, rights.declare)]),
                "write": _one_of([*rights.own, *map(re.escape, rights.publish)]),
                "read": _one_of([*rights.own, *map(re.escape, rights.bind)]),
            }
        )
        made["topic_permissions"] += [
            who
            | {
                "exchange": exchange,
                "write": _one_of([rights.publish.get(exchange, "")]),
                "read": _one_of([rights.bind.get(exchange, "")]),
            }
            for exchange in rights.publish | rights.bind
        ]
    return made


def _rights(account: Account) -> _Rights:
    if account.revoked:
        return _Rights()
    if account.role == "scheduler":
        return _Rights(own=[r"hopq\..*", r"amq\.gen-.*"])
    rights = _user(account.name) if account.role == "user" else _node(account.name)
    if account.declares:  # whoever can read this account's file can read the scheduler's too
        rights.declare = list(topology.EXCHANGES)
    return rights


def _user(name: str) -> _Rights:
    replies = re.escape(addresses.client(name, ""))
    return _Rights(
        own=[rf"hopq\.{replies}.*", r"amq\.gen-.*"],  # names that the broker picks are secret
        publish={
            topology.REQUESTS: rf"{addresses.SCHEDULER}|{addresses.ACCOUNTS}|job\.[0-9]+",
            topology.STREAMS: rf"stream\.{_ONE_WORD}",
        },
        bind={topology.REPLIES: replies + _ONE_WORD, topology.EVENTS: _ANY},
    )


def _node(name: str) -> _Rights:
    node = re.escape(name) or _ONE_WORD
    return _Rights(
        own=[rf"hopq\.(lock\.)?worker\.{node}", rf"hopq\.stream\.{node}\.{_ONE_WORD}"],
        publish={
            topology.REPORTS: rf"node\.{node}",
            topology.HEARTBEATS: rf"heartbeat\.{node}",
            topology.REPLIES: r"client\..*",
            topology.DEAD: addresses.DEAD_LETTERS,
        },
        bind={
            topology.COMMANDS: rf"worker\.{node}|{addresses.ALL_WORKERS}",
            topology.STREAMS: rf"stream\.{node}",
        },
    )


def _one_of(patterns: list[str]) -> str:
    return f"^({'|'.join(patterns)})$" if any(patterns) else "^$"
