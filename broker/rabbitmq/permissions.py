"""The least that each kind of account needs, in the form of RabbitMQ's definitions.

These keep queues private, and say who may publish on which exchange. They cannot vouch for a
routing key: whoever may declare a queue can have it dead-letter under any key, and the CC header is
not checked either. So receivers go by `user_id`, and these are the first of two guards.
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
# So that a listener that has gone away cannot fill the broker, and raise an alarm for everyone.
_CAP_ON_USERS_QUEUES: dict[str, Any] = {
    "name": "hopq-users-queues",
    "pattern": r"^(hopq\.client\.|amq\.gen-)",
    "apply-to": "queues",
    "priority": 0,
    "definition": {"max-length": 100_000, "max-length-bytes": 2**27, "expires": 7 * 86_400_000},
}


@dataclass
class _Rights:
    """Regular expressions. A name stands for both the queue and the exchange that have it."""

    own: list[str] = field(default_factory=list)  # to declare, bind, read and delete
    publish: dict[str, str] = field(default_factory=dict)  # routing keys, by exchange
    bind: dict[str, str] = field(default_factory=dict)
    declare: list[str] = field(default_factory=list)


def new_password() -> str:
    return secrets.token_urlsafe(24)


def hash_password(password: str) -> str:
    salt = secrets.token_bytes(4)
    return base64.b64encode(salt + hashlib.sha256(salt + password.encode()).digest()).decode()


def tag(virtual_host: str) -> str:
    """Marks the accounts that one cluster made. hopq changes no other."""
    return "hopq-" + re.sub("[^A-Za-z0-9_-]", lambda odd: "%" + odd[0].encode().hex(), virtual_host)


def definitions(virtual_host: str, accounts: Iterable[Account]) -> Definitions:
    """An import never deletes, so a revoked account is listed, with no password and no rights."""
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
    if account.declares:  # its file lies beside the scheduler's, so its holder gains nothing
        rights.declare = list(topology.EXCHANGES)
        if account.role == "node":
            rights.bind[topology.DEAD] = addresses.DEAD_LETTERS
    return rights


def _user(name: str) -> _Rights:
    replies = re.escape(addresses.client(name, ""))
    return _Rights(
        own=[rf"hopq\.{replies}.*", r"amq\.gen-.*"],  # names that the broker picks are secret
        publish={topology.REQUESTS: rf"{addresses.SCHEDULER}|{addresses.ACCOUNTS}|job\.[0-9]+"},
        bind={topology.REPLIES: replies + _ONE_WORD, topology.EVENTS: _ANY},
    )


def _node(name: str) -> _Rights:
    node = re.escape(name) or _ONE_WORD
    return _Rights(
        own=[rf"hopq\.(lock\.)?worker\.{node}"],
        publish={
            topology.REPORTS: rf"node\.{node}",
            topology.HEARTBEATS: rf"heartbeat\.{node}",
            topology.REPLIES: r"client\..*",
            topology.DEAD: addresses.DEAD_LETTERS,
        },
        bind={topology.COMMANDS: rf"worker\.{node}|{addresses.ALL_WORKERS}"},
    )


def _one_of(patterns: list[str]) -> str:
    return f"^({'|'.join(patterns)})$" if any(patterns) else "^$"
