"""Checks the users that a settings file names, and that the cluster keeps an administrator."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from actors.access.authorizer import administrators
from broker.endpoint import Endpoint
from broker.protocol.accounts import Account
from hopq.config import named_users
from hopq.config.settings import Settings, SettingsFile
from hopq.config.system import system_user
from hopq.errors import InvalidInput

_NO_USER = "there is no user {}"
_ADMINS = ("access", "admins")


def default_admins(endpoint: Endpoint) -> tuple[str, ...]:
    """Returns the administrators of a cluster that keeps no accounts, and names none."""
    return tuple(filter(None, [system_user(), endpoint.user]))


@dataclass(frozen=True)
class ClusterUsers:
    """Who can use a cluster. `accounts` is None if hopq does not keep the cluster's accounts."""

    endpoint: Endpoint
    accounts: Sequence[Account] | None

    def doubts(self, file: SettingsFile) -> list[str]:
        """Returns what is surely wrong with a file that is in force, or that a daemon starts on."""
        found = self._no_administrator(file)
        if self.accounts is not None:
            unknown = named_users.unknown(file.settings, self._names().__contains__)
            found += named_users.describe(unknown, file, self._names(), _NO_USER)
        return found

    def check_reload(self, old: Settings, file: SettingsFile, by: str | None) -> list[str]:
        """Raises InvalidInput for a mistake that the file adds to `old`. Returns warnings.

        A name that is in force already only earns a warning. Otherwise no reload would work once
        a user had been removed.
        """
        new, in_force, names = file.settings, set(named_users.mentions(old)), self._names()
        strangers = [m for m in named_users.unknown(new, names.__contains__) if m not in in_force]
        if self.accounts is None:
            seen = {each.user for each in in_force} | ({by} if by else set())
            strangers = [m for m in strangers if not (m.user in seen or _is_system_account(m.user))]
            names |= seen
        if misspelt := [each for each in strangers if self._is_surely_misspelt(each.user)]:
            raise InvalidInput("\n".join(named_users.describe(misspelt, file, names, _NO_USER)))
        if new.access.admins != old.access.admins and (lockout := self._no_administrator(file)):
            raise InvalidInput(lockout[0])
        complaint = "{} has no system account on the scheduler's host"
        warnings = self.doubts(file) + named_users.describe(strangers, file, names, complaint)
        if by and by not in self._admins(new):
            warnings.append(
                f"with these settings {by} is no longer an administrator; without one, "
                "SIGHUP still makes the scheduler reload its file"
            )
        return warnings

    def _is_surely_misspelt(self, stranger: str) -> bool:
        """Says whether a name that is not known to be a user's is a reason to refuse the file.

        Any account of a shared broker may be a user. The embedded broker has only one user, but
        people try out a file there that is meant for a cluster with more.
        """
        if self.endpoint.kind == "embedded":
            return named_users.nearest(stranger, self._names()) is not None
        return self.accounts is not None

    def _names(self) -> set[str]:
        """Returns the users that are known to exist."""
        if self.accounts is None:
            return set(default_admins(self.endpoint))
        return {a.name or a.login for a in self.accounts if a.role != "node" and not a.revoked}

    def _admins(self, settings: Settings) -> set[str]:
        named = settings.access.admins
        if self.accounts is None:
            return set(default_admins(self.endpoint) if named is None else named)
        return administrators(named, self.accounts)

    def _no_administrator(self, file: SettingsFile) -> list[str]:
        admins = self._admins(file.settings)
        # On the embedded broker, whoever connects is the user who runs it.
        if self.accounts is not None or self.endpoint.kind == "embedded":
            admins &= self._names()
        problem = "with this list, none of the cluster's users is an administrator"
        return [] if admins else [f"{file.where(_ADMINS)}: {problem}"]


def _is_system_account(name: str) -> bool:
    if sys.platform == "win32":
        return True  # there is no simple way to tell
    import pwd

    try:
        pwd.getpwnam(name)
    except (KeyError, ValueError):
        return False
    return True
