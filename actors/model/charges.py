"""What attempts have been charged, and what nodes have offered, by the day.

A *day* is a day in UTC, and is numbered from 1970-01-01. Each write here adds to a stored total, so
an actor must emit it exactly once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

DAY = 86_400
_FIRST_DAY = date(1970, 1, 1)


class Payer(NamedTuple):
    """Whom a charge goes to. The project and the partition are empty if the step has none."""

    user: str
    project: str
    partition: str


class Figures(NamedTuple):
    """The amounts of a charge, or of a sum of charges."""

    attempts: int = 0
    cpu_seconds: float = 0  # held
    cpu_time: float = 0  # used
    gpu_seconds: float = 0
    memory_byte_seconds: float = 0

    def plus(self, other: "Figures") -> "Figures":
        return Figures(
            self[0] + other[0],
            self[1] + other[1],
            self[2] + other[2],
            self[3] + other[3],
            self[4] + other[4],
        )


@dataclass(frozen=True, slots=True)
class AddCharge:
    """Adds to what a payer has been charged for one node on one day."""

    payer: Payer
    node: str
    day: int
    figures: Figures


@dataclass(frozen=True, slots=True)
class AddOffered:
    """Adds to what the cluster's nodes offered on one day."""

    day: int
    cpu_seconds: float
    cpu_seconds_down: float  # the part of `cpu_seconds` that no task could have had
    gpu_seconds: float


def day_of(wall: float) -> int:
    return int(wall // DAY)


def day_name(day: int) -> str:
    """Returns a day as it is written, such as 2031-01-20."""
    return (_FIRST_DAY + timedelta(day)).isoformat()


@lru_cache(maxsize=1024)
def month_name(day: int) -> str:
    """Returns the month that a day is in, such as 2031-01."""
    return day_name(day)[:7]


def by_day(begin: float, end: float) -> Iterator[tuple[int, float]]:
    """Yields each day of the period between two dates, with the seconds that fall on it."""
    while begin < end:
        day = day_of(begin)
        until = min((day + 1) * DAY, end)
        yield day, until - begin
        begin = until
