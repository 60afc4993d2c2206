"""Lets a released client read a reply or an event that holds a value which is newer than it.

A client ignores a field that it does not know, but it cannot decode a value that its enum lacks.
So such a value travels in two fields. The usual field has the nearest value of release 0.1.0, and
a field with the prefix `exact_` has the real one:

    "cause": "canceled", "exact_cause": "preempted"

The sender need not know who reads the message, which for an event it cannot. The codec writes and
reads the pair, so the models on both sides hold only the real value. A reader keeps the nearest
value if the exact one is newer than the reader too.
"""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any

from broker.protocol.base import Message, Model
from broker.protocol.states import Cause

# Every value that release 0.1.0 lacks, of an enum in replies or events, with its nearest old one.
NEAREST: Mapping[StrEnum, StrEnum] = {Cause.PREEMPTED: Cause.CANCELED}
EXACT = "exact_"

_SIGNS_OF_A_NEW_VALUE = tuple(f':"{value}"'.encode() for value in NEAREST)
_SIGN_OF_A_PAIR = f'"{EXACT}'.encode()


def may_need_pairs(body: bytes) -> bool:
    """Says whether an encoded message may hold a new value. It is far quicker than a walk."""
    return any(sign in body for sign in _SIGNS_OF_A_NEW_VALUE)


def may_have_pairs(body: bytes) -> bool:
    return _SIGN_OF_A_PAIR in body


def add_pairs(message: Message, fields: dict[str, Any]) -> None:
    """Turns each new value in `fields`, which is the message's JSON object, into a pair."""
    for model, own in _objects(message, fields):
        for name, value in vars(model).items():
            # A text is equal to a member of an enum, and so is a member of another enum.
            if isinstance(value, StrEnum) and type(NEAREST.get(value)) is type(value):
                own[name], own[EXACT + name] = NEAREST[value].value, value.value


def resolve_pairs(message: Message, fields: dict[str, Any]) -> None:
    """Puts the exact value of each pair in its usual field. `message` was read from `fields`."""
    for model, own in _objects(message, fields):
        for key in [key for key in own if key.startswith(EXACT)]:
            name = key.removeprefix(EXACT)
            nearest = vars(model).get(name)
            if isinstance(nearest, StrEnum) and own[key] in list(type(nearest)):
                own[name] = own[key]


def _objects(value: object, json: Any) -> Iterator[tuple[Model, dict[str, Any]]]:
    """Yields each model in `value`, with its object in `json`. Users' own tables are skipped."""
    if isinstance(json, list) and isinstance(value, tuple):
        for pair in zip(value, json, strict=False):
            yield from _objects(*pair)
    elif isinstance(json, dict) and isinstance(value, Model):
        yield value, json
        for name, inner in json.items():
            if isinstance(inner, dict | list):
                yield from _objects(vars(value).get(name), inner)
