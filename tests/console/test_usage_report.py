"""How the console's server turns a usage report into a chart and a table."""

from datetime import date

import pytest
from pydantic import ValidationError

from hopq import InvalidInput, UsageRow
from hopq.console.usage import Period, UsageQuery, summarise


def charge(cpu_seconds, gpu_seconds=0, **keys):
    amounts = {"cpu_seconds": cpu_seconds, "cpu_time": cpu_seconds / 2, "gpu_seconds": gpu_seconds}
    return UsageRow(attempts=1, memory_byte_seconds=0, **amounts, **keys)


@pytest.mark.parametrize(
    ("asked", "today", "first", "last", "columns"),
    [
        ({}, "2032-03-01", "2032-03-01", "2032-03-01", 1),
        ({"period": "last-month"}, "2032-03-31", "2032-02-01", "2032-02-29", 29),
        ({"period": "last-month"}, "2032-01-01", "2031-12-01", "2031-12-31", 31),
        ({"period": "week"}, "2032-01-03", "2031-12-28", "2032-01-03", 7),
        ({"period": "quarter"}, "2031-03-31", "2031-01-01", "2031-03-31", 90),
        ({"period": "year"}, "2032-02-29", "2031-03-01", "2032-02-29", 12),
        ({"period": "year"}, "2031-12-31", "2031-01-01", "2031-12-31", 12),
        (
            {"first": "2031-07-01", "last": "2031-09-30"},
            "2032-01-01",
            "2031-07-01",
            "2031-09-30",
            92,
        ),
        ({"first": "2031-07-01"}, "2031-10-01", "2031-07-01", "2031-10-01", 4),
    ],
)
def test_a_period_is_whole_days_and_a_long_one_is_charted_by_month(
    asked, today, first, last, columns
):
    period = UsageQuery(**asked).days(date.fromisoformat(today))
    assert (str(period.first), str(period.last), len(period.columns())) == (first, last, columns)


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"first": "2031-02-02", "last": "2031-02-01"}, "cannot end on 2031-02-01"),
        ({"first": "2001-01-01"}, "10 years at most"),
        ({"last": "9999-12-31"}, "less than"),
        ({"by": "colour"}, "partition"),
    ],
)
def test_a_wrong_period_or_grouping_is_explained(asked, words):
    with pytest.raises((InvalidInput, ValidationError), match=words):
        UsageQuery(**asked).days(date(2031, 6, 1))


def test_small_groups_share_a_series_and_keep_their_own_totals():
    period = Period(date(2031, 1, 30), date(2031, 2, 1))
    rows = [
        charge(size, gpu_seconds=size == 1, user=f"u{size}", day=day)
        for size in range(1, 11)
        for day in ("2031-01-30", "2031-02-01")
    ]
    found = summarise(rows, period, "user", "cpu_seconds")
    assert found["columns"] == ["2031-01-30", "2031-01-31", "2031-02-01"]
    assert found["series"] == [
        *({"name": f"u{size}", "values": [size, 0, size]} for size in range(10, 3, -1)),
        {"name": None, "values": [6, 0, 6]},
    ]
    totals = [(g["name"], g["attempts"], g["cpu_seconds"], g["cpu_time"]) for g in found["groups"]]
    assert totals == [(f"u{size}", 2, 2 * size, size) for size in range(10, 0, -1)]

    of_gpus = summarise(rows, period, "user", "gpu_seconds")
    assert of_gpus["series"] == [{"name": "u1", "values": [1, 0, 1]}]
    assert of_gpus["groups"][0]["name"] == "u1"
