"""Reads the bounds of a report's period: a day, a month, a year, or a time ago. All are in UTC."""

import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta

from broker.protocol.base import quote
from broker.protocol.units import parse_duration
from hopq.errors import InvalidInput

Bound = datetime | date | timedelta | float | str  # a number is in seconds since 1970

_HOW = "write 2031-01-20, 2031-01, 2031, today, yesterday, or a time ago such as 30d"
_DAYS_AGO = {"today": 0, "yesterday": 1}
_LAST = datetime(4000, 1, 1, tzinfo=UTC).timestamp()


def timestamp(
    name: str, bound: Bound | None, now: Callable[[], datetime], *, is_end: bool = False
) -> float | None:
    """Converts the option `name` to seconds since 1970. `now` reads the scheduler's clock.

    A day, a month or a year stands for its first second, or with `is_end` for its last.
    """
    if bound is None:
        return None
    try:
        moment = _moment(bound, now, is_end)
    except (ValueError, OverflowError, OSError):
        raise InvalidInput(f"{quote(str(bound))} is not a date; {_HOW}", name) from None
    return min(max(moment.timestamp(), 0), _LAST)


def _moment(bound: Bound, now: Callable[[], datetime], is_end: bool) -> datetime:
    if isinstance(bound, datetime):
        return bound.astimezone(UTC)
    if isinstance(bound, int | float):
        return datetime.fromtimestamp(bound, UTC)
    if isinstance(bound, timedelta):
        return now() - bound
    text = str(bound).strip().lower()
    if text == "now":
        return now()
    if text in _DAYS_AGO:
        text = str(now().astimezone(UTC).date() - timedelta(_DAYS_AGO[text]))
    if match := re.fullmatch("([0-9]{4})(?:-([0-9]{1,2})(?:-([0-9]{1,2}))?)?", text):
        year, month, day = (int(part or 1) for part in match.groups())
        first = datetime(year, month, day, tzinfo=UTC)
        if not is_end:
            return first
        following = first + timedelta(1 if match[3] else 31 if match[2] else 366)
        return (following if match[3] else following.replace(day=1)) - timedelta(seconds=1)
    if re.match("[0-9]{4}-[0-9]{2}-", text):
        moment = datetime.fromisoformat(text.upper())
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    if not text[-1:].isalpha():  # a bare number could be a date, or days, or seconds
        raise ValueError(text)
    return now() - timedelta(seconds=parse_duration(text))
