"""Times, sizes and accounts as Slurm prints them."""

import grp
import math
import os
import pwd
import time
from datetime import datetime
from functools import cache
from typing import NamedTuple

NULL = "(null)"
MIB = 2**20

_UNITS = "KMGTP"
_NOBODY = 65_534


def moment(at: datetime | float | None, unknown: str = "Unknown") -> str:
    """Formats a time in the local zone, in the form that SLURM_TIME_FORMAT names."""
    if at is None:
        return unknown
    local = time.localtime(at.timestamp() if isinstance(at, datetime) else at)
    form = os.environ.get("SLURM_TIME_FORMAT") or "standard"
    if form == "relative":
        form = _relative(local)
    return time.strftime(form if "%" in form else "%Y-%m-%dT%H:%M:%S", local)


def _relative(local: time.struct_time) -> str:
    days = datetime(*local[:3]).toordinal() - datetime.now().toordinal()
    near = {-1: "Ystday %H:%M", 0: "%H:%M:%S", 1: "Tomorr %H:%M"}
    if abs(days) > 365:
        return "%-d %b %Y"
    return near.get(days, "%a %H:%M" if 1 < days < 7 else "%-d %b %H:%M")


def duration(seconds: float | None) -> str:
    """Formats seconds as `00:05:00` or `2-00:05:00`."""
    if seconds is None:
        return "UNLIMITED"
    minutes, rest = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    return f"{days}-" * bool(days) + f"{hours:02}:{minutes:02}:{rest:02}"


def short_duration(seconds: float | None) -> str:
    """Formats seconds as `5:00`, `1:05:00` or `2-00:05:00`."""
    text = duration(seconds)
    return text if "-" in text else text.removeprefix("00:").removeprefix("0")


def cpu_time(seconds: float | None) -> str:
    """Formats seconds as `05:00.250`, or from an hour on as `duration` does."""
    if not seconds or seconds >= 3600:
        return duration(seconds or 0)
    whole, thousandths = divmod(math.floor(seconds * 1000), 1000)
    return f"{duration(whole)[3:]}.{thousandths:03}"


def size(amount: int, least: str = "M", unit: str | None = None) -> str:
    """Formats bytes, rounded up to the unit `least`.

    Without a `unit`, it uses the largest one in which the amount is a multiple of a half.
    """
    power = _UNITS.index(least)
    number: float = math.ceil(amount / 1024 ** (power + 1))
    if not number:
        return "0"
    if unit:
        number, power = number / 1024 ** (_UNITS.index(unit) - power), _UNITS.index(unit)
    while not unit and number >= 1024 and number % 512 == 0 and power + 1 < len(_UNITS):
        number, power = number / 1024, power + 1
    return f"{number:.{0 if number == int(number) else 2}f}{_UNITS[power]}"


class UnixIds(NamedTuple):
    """A user's numeric ids and group name on this machine."""

    uid: int
    gid: int
    group: str


@cache
def unix_ids(user: str) -> UnixIds:
    """Looks up a user. A user of the cluster who has no account on this machine is `nobody`."""
    try:
        entry = pwd.getpwnam(user)
    except (KeyError, ValueError):
        return UnixIds(_NOBODY, _NOBODY, "nobody")
    try:
        return UnixIds(entry.pw_uid, entry.pw_gid, grp.getgrgid(entry.pw_gid).gr_name)
    except KeyError:
        return UnixIds(entry.pw_uid, entry.pw_gid, str(entry.pw_gid))


def full_name(user: str) -> str:
    """Returns the user's full name, if this machine knows it."""
    try:
        return pwd.getpwnam(user).pw_gecos.partition(",")[0]
    except (KeyError, ValueError):
        return ""


def user_named(word: str) -> str:
    """Returns the user's name, given a name or a numeric uid."""
    try:
        return pwd.getpwuid(int(word)).pw_name if word.isdecimal() else word
    except (KeyError, OverflowError):
        return word
