"""Parses the times that begin and end a period of sacct or sreport."""

import re
from datetime import date, datetime, time, timedelta

from hopq.slurm.errors import SlurmError, quoted

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
_HOURS = {"today": 0, "midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_DAY = (
    r"([0-9]{4})-([0-9]{2})-([0-9]{2})"
    # Beside a separator, a month or a day may have one digit.
    r"|([0-9]{2}|[0-9](?=[/.]))[/.]?([0-9]{2}|(?<=[/.])[0-9])(?:[/.]?([0-9]{2}))?"
)
_CLOCK = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))? ?(am|pm)?"


def parse(text: str, now: datetime) -> float:
    """Returns seconds since 1970. `now` supplies the zone, and a missing day or year."""
    try:
        return max(_parse(text.strip().lower(), now), 0)
    except (ValueError, OverflowError):
        raise SlurmError(
            f"Invalid time specification: {quoted(text)}; "
            "write 2030-12-31, 2030-12-31T14:00, 14:00 or now-2hours"
        ) from None


def _parse(text: str, now: datetime) -> float:
    if offset := re.fullmatch("now(?:([+-][0-9]{1,9}) ?([a-z]*))?", text):
        units = [n for name, n in _UNITS.items() if name.startswith(offset[2] or "")]
        if not units:
            raise ValueError(text)
        return now.timestamp() + int(offset[1] or 0) * units[0]
    if text in _HOURS:
        return datetime.combine(now, time(_HOURS[text]), now.tzinfo).timestamp()
    if text == "tomorrow":
        return datetime.combine(now + timedelta(1), time(), now.tzinfo).timestamp()
    match = re.fullmatch(f"(?:{_DAY})?(?:(?:^|[t -]){_CLOCK})?", text)
    if not match or not text:
        raise ValueError(text)
    day = now.date()
    if match[1]:
        day = date(int(match[1]), int(match[2]), int(match[3]))
    elif match[4]:
        day = date(2000 + int(match[6]) if match[6] else now.year, int(match[4]), int(match[5]))
    hour, minute, second = (int(part or 0) for part in match.group(7, 8, 9))
    if match[10]:
        hour = (hour % 12 if hour <= 12 else 24) + 12 * (match[10] == "pm")
    return datetime.combine(day, time(hour, minute, second), now.tzinfo).timestamp()
