"""Every message of every family, with any one value wrong, is decoded or refused with a reason."""

import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from broker.embedded import frames
from broker.protocol import accounts, codec
from broker.protocol.events import Announcement
from broker.protocol.node_messages import Heartbeat, Probe, Report, ToWorker
from broker.protocol.requests import AnyReply, AnyRequest
from broker.protocol.upstream import FetchResults
from node_worker.keeper import lines
from tests.properties.inputs import assert_clear, mistyped, places, replaced, values

FAMILIES = {
    "requests": AnyRequest,
    "replies": AnyReply,
    "to nodes": ToWorker,
    "from nodes": Heartbeat | Report | FetchResults | Probe,
    "events": Announcement,
    "accounts": accounts.AccountRequest
    | accounts.AccountAdded
    | accounts.AccountRemoved
    | accounts.AccountList,
}
# What fits a field whose schema does not say enough.
_FITTING = {
    "v": 1, "task": "1_1", "of": "1", "ids": ["1"], "signal": "TERM", "array": "1", "memory": 2**30,
    "stop_signal": "TERM", "warn_signal": "USR1@1s", "tolerate": "1", "password_hash": "A" * 48,
    "indices": "1", "ticket": "a" * 24,
}  # fmt: skip
_PLAIN = {"integer": 1, "number": 1.0, "boolean": False, "string": "abcd", "null": None}


def example(schema, known):
    """A value with every field that the JSON schema allows."""
    if "$ref" in schema:
        return example(known[schema["$ref"].rpartition("/")[2]], known)
    for key in ("anyOf", "oneOf"):
        if key in schema:
            return example(schema[key][0], known)
    if "const" in schema or "enum" in schema:
        return schema.get("const") or schema["enum"][0]
    if schema.get("type") == "array":
        return [example(each, known) for each in schema.get("prefixItems") or [schema["items"]]]
    if schema.get("type") == "object":
        found = {name: example(each, known) for name, each in schema.get("properties", {}).items()}
        fitting = {name: _FITTING[name] for name in found.keys() & _FITTING}
        return found | fitting
    if schema.get("format") == "date-time":
        return "2025-01-01T00:00:00Z"
    return _PLAIN[schema.get("type", "string")]


def without(document, path):
    """Less the innermost field on that path that it has."""
    key, *rest = path
    inner = document[key]
    if rest and tuple(rest[:1]) in set(places(inner)):
        smaller = without(inner, rest)
        if smaller is not None:
            return replaced(document, [key], smaller)
    if isinstance(document, dict):
        return {name: value for name, value in document.items() if name != key}
    return None


@cache
def valid(kind):
    """As full a message as that class accepts."""
    schema = kind.model_json_schema()
    fields = example(schema, schema.get("$defs", {}))
    for _ in range(100):
        try:
            kind.model_validate(fields)
            return fields
        except ValidationError as error:
            place = error.errors()[0]["loc"]
            spare = [p for p in places(fields) if p[: len(place)] == place and p[-1] in _CLASHING]
            fields = without(fields, spare[0] if spare else place)
    raise AssertionError(f"no valid {kind.__name__} was found")


_CLASHING = {"once", "after", "after_any", "after_failure", "after_each", "node", "always", "items"}


def decode_or_explain(body, family):
    try:
        message = codec.decode(body, family)
    except codec.BadMessage as error:
        assert_clear(error)
        return None
    assert codec.decode(codec.encode(message), family) == message
    return message


@pytest.mark.parametrize("name", FAMILIES)
def test_every_message_survives_the_wire_with_a_field_from_a_newer_release(name):
    for kind in codec.kinds(FAMILIES[name]).values():
        body = json.dumps(valid(kind) | {"not_yet_invented": [1]}).encode()
        assert type(decode_or_explain(body, FAMILIES[name])) is kind


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=250)
@given(data=st.data())
def test_any_value_in_any_place(name, data):
    fields, place = data.draw(st.sampled_from(all_places(name)))
    body = json.dumps(replaced(fields, place, data.draw(st.none() | values))).encode()
    decode_or_explain(body, FAMILIES[name])


@cache
def all_places(name):
    messages = map(valid, codec.kinds(FAMILIES[name]).values())
    return [(fields, place) for fields in messages for place in places(fields)]


@given(st.sampled_from(sorted(FAMILIES)), st.data())
def test_damaged_bytes(name, data):
    good = [json.dumps(valid(kind)).encode() for kind in codec.kinds(FAMILIES[name]).values()]
    odd = [b"", b"\xff", b"\0", b'"', b"\\ud800", b"[" * 5_000, b"NaN", b"1e999", b"{"]
    decode_or_explain(data.draw(st.binary() | mistyped(good, odd)), FAMILIES[name])


@given(st.lists(st.binary(), max_size=4), st.integers(1, 40))
def test_frames_arrive_whole_however_the_stream_is_cut(bodies, size):
    stream = b"".join(frames.pack({"n": 1}, body) for body in bodies)
    decoder = frames.FrameDecoder()
    pieces = (stream[at : at + size] for at in range(0, len(stream), size))
    assert [body for piece in pieces for _, body in decoder.feed(piece)] == bodies


@given(st.text(), st.integers(0, 30), st.binary())
def test_a_torn_line_of_a_keepers_record_costs_no_other(text, cut, noise):
    line = {"op": "ended", "text": text}
    torn = lines.pack(line)[:-2][:cut] + noise.replace(b"}", b"")
    assert lines.LineReader().feed(lines.pack(line) + torn + b"\n" + lines.pack(line)) == [line] * 2
