"""Encodes and decodes messages. Each is a JSON object, with a version `v` and a `type`."""

from functools import cache
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import from_json, to_json

from broker.protocol import limits, new_values
from broker.protocol.base import VERSION, Message, explain, quote
from broker.protocol.units import format_size


class BadMessage(Exception):
    """A message that cannot be used. `fields` holds its JSON object, if that could be parsed."""

    def __init__(self, reason: str, fields: dict[str, Any] | None = None) -> None:
        super().__init__(reason)
        self.fields = fields or {}


def encode(message: Message) -> bytes:
    body = message.model_dump_json(exclude_none=message.sparse).encode()
    if not (message.for_clients and new_values.may_need_pairs(body)):
        return body
    fields = from_json(body)
    new_values.add_pairs(message, fields)
    return to_json(fields)


def decode(body: bytes, expected: Any) -> Any:
    """Returns the message in `body`, or raises BadMessage.

    `expected` is the class that the message must have, or a union of such classes.
    """
    if len(body) > limits.MESSAGE_BYTES:
        raise BadMessage(
            f"the message is {format_size(len(body))}, "
            f"and the limit is {format_size(limits.MESSAGE_BYTES)}"
        )
    try:
        fields = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise BadMessage(f"the message is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise BadMessage("the message is not a JSON object")
    if fields.get("v") != VERSION:
        found = f"version {quote(str(fields['v']))}" if "v" in fields else 'no "v"'
        raise BadMessage(f"the message has {found}, and this hopq speaks {VERSION}", fields)
    name = str(fields.get("type"))
    kind = kinds(expected).get(name)
    if kind is None:
        raise BadMessage(f"{quote(name)} is not a type of message for this address", fields)
    try:
        message = kind.model_validate(fields)
        if kind.for_clients and new_values.may_have_pairs(body):
            new_values.resolve_pairs(message, fields)
            return kind.model_validate(fields)
        return message
    except ValidationError as error:
        raise BadMessage(f"bad '{name}' message: {explain(error)}", fields) from None


@cache
def kinds(expected: Any) -> dict[str, type[Message]]:
    """Returns the message classes in `expected`, by their `type`."""
    return {kind.model_fields["type"].default: kind for kind in get_args(expected) or [expected]}
