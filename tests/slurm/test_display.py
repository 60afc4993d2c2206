"""Times and sizes, as Slurm prints and reads them."""

from datetime import datetime

import pytest

from hopq.slurm.errors import SlurmError
from hopq.slurm.notation import display, past_times

NOW = datetime(2031, 3, 10, 14, 30)


@pytest.mark.parametrize(
    ("seconds", "short", "long", "cpu"),
    [
        (0, "0:00", "00:00:00", "00:00:00"),
        (5.25, "0:05", "00:00:05", "00:05.250"),
        (600, "10:00", "00:10:00", "10:00.000"),
        (3600, "1:00:00", "01:00:00", "01:00:00"),
        (36_000, "10:00:00", "10:00:00", "10:00:00"),
        (172_805, "2-00:00:05", "2-00:00:05", "2-00:00:05"),
    ],
)
def test_durations(seconds, short, long, cpu):
    forms = display.short_duration, display.duration, display.cpu_time
    assert [form(seconds) for form in forms] == [short, long, cpu]


def test_sizes():
    sizes = [display.size(n * 2**20) for n in (0, 100, 1024, 1536, 4000, 2**20)]
    assert sizes == ["0", "100M", "1G", "1.50G", "4000M", "1T"]
    assert display.size(100 * 2**20, unit="G") == "0.10G"
    assert display.size(1_300_000, "K") == "1270K"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("2030-12-31", (2030, 12, 31)),
        ("2030-12-31T09:00", (2030, 12, 31, 9)),
        ("12/31/30-09:05:07", (2030, 12, 31, 9, 5, 7)),
        ("2/3/30", (2030, 2, 3)),
        ("0102", (2031, 1, 2)),
        ("09:00", (2031, 3, 10, 9)),
        ("12:15 AM", (2031, 3, 10, 0, 15)),
        ("midnight", (2031, 3, 10)),
        ("now-2hours", (2031, 3, 10, 12, 30)),
        ("now-60", (2031, 3, 10, 14, 29)),
    ],
)
def test_the_times_of_saccts_window(text, meant):
    assert past_times.parse(text, NOW) == datetime(*meant).timestamp()


@pytest.mark.parametrize("text", ["", "yesterday", "now-1fortnight", "25:00", "13:00pm", "1332"])
def test_a_time_that_is_none_is_refused(text):
    with pytest.raises(SlurmError, match="Invalid time specification"):
        past_times.parse(text, NOW)
