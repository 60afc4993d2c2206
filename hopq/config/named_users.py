"""Finds the names in a settings file that are no user's, and so are probably misspelt."""

import difflib
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from broker.protocol.base import quote
from hopq.config.settings import Settings, SettingsFile

_MOST_NAMED = 10


class Mention(NamedTuple):
    """A user's name, and the key under which the settings have it."""

    place: tuple[str, ...]
    user: str


def mentions(settings: Settings) -> Iterator[Mention]:
    for user in settings.access.admins or ():
        yield Mention(("access", "admins"), user)
    for user in settings.scheduling.users:
        yield Mention(("scheduling", "users", user), user)
    for name, partition in settings.partitions.items():
        yield from (Mention(("partitions", name, "users"), user) for user in partition.users or ())
    for name, project in settings.projects.items():
        yield from (Mention(("projects", name, "users"), user) for user in project.users or ())


def unknown(settings: Settings, is_user: Callable[[str], bool]) -> list[Mention]:
    return [each for each in dict.fromkeys(mentions(settings)) if not is_user(each.user)]


def nearest(name: str, users: Collection[str]) -> str | None:
    """Returns the user whose name is most like this one, if any is much like it."""
    by_lower_case = {user.lower(): user for user in sorted(users)}
    near = difflib.get_close_matches(name.lower(), by_lower_case, 1)
    return by_lower_case[near[0]] if near else None


def describe(
    found: list[Mention], file: SettingsFile, users: Collection[str], complaint: str
) -> list[str]:
    """Returns a line for each of the first few, with the nearest of `users` if one is near.

    `complaint` has `{}` in place of the name.
    """
    lines = []
    for place, user in found[:_MOST_NAMED]:
        hint = f"; did you mean {near}?" if (near := nearest(user, users)) else ""
        lines.append(f"{file.where(place)}: {complaint.format(quote(user))}{hint}")
    if more := found[_MOST_NAMED:]:
        lines.append(f"{file.path} has {len(more):,} more such names")
    return lines
