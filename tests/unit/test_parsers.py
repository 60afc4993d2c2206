"""Ids, arrays, durations, sizes and text: the right value, or an error that says why not."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.endpoint import Endpoint
from broker.protocol import codec
from broker.protocol.ids import Selector, check_step_name
from broker.protocol.indices import Array, IndexSet
from broker.protocol.requests import AnyRequest
from broker.protocol.specs import WarnSignal, fill_path
from broker.protocol.text import from_wire, printable, to_wire
from broker.protocol.units import (
    format_duration,
    format_size,
    parse_duration,
    parse_signal,
    parse_size,
)

pieces = st.lists(
    st.builds(range, st.integers(0, 60), st.integers(0, 60), st.integers(1, 5)), max_size=5
)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        *(
            (parse_duration, text, 5400)
            for text in ("90m", "1h30m", "1H 30M", "01:30:00", "5400", "1.5h")
        ),
        (parse_duration, "2d", 172800),
        (parse_duration, "1-12:00:00", 129600),
        (parse_duration, "250ms", 0.25),
        *(
            (parse_size, text, 3 * 2**29)
            for text in ("1.5GiB", "1.5g", "1536M", "1536 mb", "1610612736")
        ),
        *((parse_signal, text, "USR1") for text in ("USR1", "sigusr1", "10")),
        (WarnSignal.parse, "usr1@1m", WarnSignal("USR1", 60)),
        (format_duration, 5400, "1h30m"),
        (format_duration, 86_401, "1d"),
        (format_size, 3 * 2**29, "1.5G"),
    ],
)
def test_values(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "words"),
    [
        *(
            (parse_duration, text, "not a duration")
            for text in ("", "-1", "1x", "30:00", "nan", "1,5s", "\u0663")
        ),
        (parse_duration, "99999d", "10 years"),
        *((parse_size, text, "not a size") for text in ("G", "-1G", "1,5G", "4X")),
        *((parse_signal, text, "not a signal") for text in ("0", "99", "NOPE")),
        (Array.parse, "5-1", "runs backwards"),
        (Array.parse, "1-5:0", "step of 0"),
        (Array.parse, "1-5%0", "not a throttle"),
        (Array.parse, "1,,2", "not a range"),
        (Array.parse, "0-2000000000", "at most 10,000,000 tasks"),
        (Array.parse, "0-9999999:2,1-9999999:2", "at most 100,000"),
        (Array.parse, "9999999999", "at most 2,147,483,647"),
        *((Selector.parse, text, "not an id") for text in ("", "x", "12_", "12.7", "-1", "12_7_8")),
        *((check_step_name, text, "not a step name") for text in ("7up", "sim_7", "a/b")),
        (lambda text: fill_path(text, job=1), "{jbo}", "not one of {job}"),
    ],
)
def test_errors(parse, text, words):
    with pytest.raises(ValueError, match=words):
        parse(text)


def test_arrays():
    array = Array.parse("9-12, 1,5,10, 20-29:3%8")
    assert (list(array.indices), array.throttle) == ([1, 5, 9, 10, 11, 12, 20, 23, 26, 29], 8)
    assert str(array) == "1,5,9-12,20-29:3%8"


@pytest.mark.parametrize(
    ("text", "step", "indices"),
    [
        ("12", None, None),
        ("12_7", "", [7]),
        ("12_[3-5,9]", "", [3, 4, 5, 9]),
        ("12_summary", "summary", None),
        ("12_my_sim2_7", "my_sim2", [7]),
        ("12_sim_[1-2]", "sim", [1, 2]),
    ],
)
def test_ids(text, step, indices):
    parsed = Selector.parse(text)
    assert (parsed.job, parsed.step, parsed.indices and list(parsed.indices)) == (12, step, indices)
    assert str(parsed) == text


@given(pieces, pieces, st.integers(0, 60), st.integers(0, 60))
def test_an_index_set_agrees_with_a_sorted_list(mine, others, low, high):
    indices, members = IndexSet(mine), sorted({index for piece in mine for index in piece})
    assert (list(indices), len(indices)) == (members, len(members))
    assert [indices.at(at) for at in range(len(members))] == members
    assert (low in indices, indices.position(low)) == (
        low in members,
        sum(m < low for m in members),
    )
    assert [index for piece in indices.indices(range(low, high)) for index in piece] == members[
        low:high
    ]
    wanted = IndexSet(others)
    assert [members[at] for span in indices.positions(wanted) for at in span] == [
        m for m in members if m in wanted
    ]
    assert not members or list(IndexSet.parse(str(indices))) == members


@given(st.text() | st.text("0123456789_-:%,[]@. smhdGiB"))
def test_no_text_crashes_a_parser(text):
    for parse in (
        parse_duration,
        parse_size,
        parse_signal,
        Array.parse,
        Selector.parse,
        WarnSignal.parse,
        Endpoint.parse,
    ):
        with contextlib.suppress(ValueError):
            assert parse(text) is not None


@given(st.binary().filter(lambda data: b"\0" not in data))
def test_any_bytes_cross_the_wire_as_valid_text(data):
    wire = to_wire(data.decode(errors="surrogateescape"))
    assert from_wire(wire.encode().decode()).encode(errors="surrogateescape") == data
    assert printable(wire).isprintable()


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["steps", "command", "array", "env", "cpus", "node"]), inner
        )
    ),
)


@given(st.sampled_from(sorted(codec.kinds(AnyRequest))), st.data())
def test_no_json_crashes_the_decoder(kind, data):
    names = st.sampled_from(sorted(codec.kinds(AnyRequest)[kind].model_fields))
    fields = {"id": "a", **data.draw(st.dictionaries(names, values)), "v": 1, "type": kind}
    with contextlib.suppress(codec.BadMessage):
        message = codec.decode(json.dumps(fields).encode(), AnyRequest)
        assert codec.decode(codec.encode(message), AnyRequest) == message


def test_a_brokers_url_keeps_odd_passwords_and_never_shows_them():
    endpoint = Endpoint("rabbitmq", "/", "::1", 5672, "a@b", "p/#?@:%w")
    assert Endpoint.parse(endpoint.url(with_password=True)) == endpoint
    assert str(endpoint) == "amqp://a%40b@[::1]:5672/%2F"
    assert "p/#" not in repr(endpoint)
