"""What a job inherits from the process that submits it: its environment, limits and terminal."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterable
from functools import cached_property

from broker.protocol import limits, soft_limits
from broker.protocol.origin import Origin
from broker.protocol.text import is_plain
from hopq import startup
from hopq.specs import options


def terminal_kind() -> str:
    """Returns this process's TERM. Windows sets none, and its console takes xterm's codes."""
    return os.environ.get("TERM") or "xterm-256color"


def terminal_size() -> tuple[int, int] | None:
    """Returns the rows and columns of this process's terminal, if it has one with a size."""
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError, ValueError):
            columns, rows = os.get_terminal_size(descriptor)
            if rows and columns:
                return rows, columns
    return None


class Submitter:
    """Reads each value once, for any number of jobs. Text is in its wire form."""

    def environment(self, given: Iterable[str] = ()) -> dict[str, str]:
        """Returns the inherited variables. The caller is going to add those named in `given`."""
        return self._variables | self.origin(given)

    def origin(self, given: Iterable[str] = ()) -> dict[str, str]:
        """Returns the variable that tells a node where an environment comes from."""
        host, folder = self._place
        return Origin(host=host, folder=folder, given=tuple(given)).as_variable()

    @cached_property
    def umask(self) -> int:
        """This process's umask, or the usual one where /proc does not tell."""
        # `os.umask` reads it only by changing it, which the caller's other threads would notice.
        try:
            with open("/proc/self/status", "rb") as file:
                return next(int(line.split()[1], 8) for line in file if line.startswith(b"Umask:"))
        except (OSError, StopIteration):
            return 0o022

    @cached_property
    def soft_limits(self) -> dict[str, int] | None:
        """This process's soft resource limits by name, or None on a system that has none."""
        if sys.platform == "win32":
            return None
        import resource

        numbers = {name: getattr(resource, f"RLIMIT_{name.upper()}") for name in soft_limits.NAMES}
        found = {name: resource.getrlimit(number)[0] for name, number in numbers.items()}
        unlimited = soft_limits.UNLIMITED
        return {name: n if 0 <= n <= limits.NUMBER else unlimited for name, n in found.items()}

    @cached_property
    def _variables(self) -> dict[str, str]:
        variables = options.without_job_variables(startup.users_variables())
        plain = is_plain("".join([*variables, *variables.values()]))
        return variables if plain else options.wire_fields({"env": variables}, native=True)["env"]

    @cached_property
    def _place(self) -> tuple[str, str | None]:
        """The host's name, and the current folder if PWD is another name for it."""
        try:
            real, named = os.getcwd(), os.environ["PWD"]
            is_alias = named != real and os.path.samefile(named, real)
        except (OSError, KeyError):
            is_alias = False
        folder = options.wire_fields({"cwd": real}, native=True)["cwd"] if is_alias else None
        return socket.gethostname(), folder
