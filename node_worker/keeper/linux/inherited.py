"""What a command inherits from the process that starts it: its CPUs, limits and terminal.

`posix_spawn` can set none of these. So the starter takes the CPUs and the soft limits on for the
moment of the spawn. If a limit is so low that it could harm the starter, or if the command has a
terminal, it is started by a fork instead.
"""

import contextlib
import os
import resource
import sys
from collections.abc import Mapping, Sequence

assert sys.platform != "win32"

_OWN_CPUS = os.sched_getaffinity(0)  # read at the start, since a cpuset narrows it later
# How far each of these limits can be lowered without harm to a process that only spawns another.
_HARMLESS = {
    resource.RLIMIT_STACK: 2**20,
    resource.RLIMIT_NOFILE: 256,
    resource.RLIMIT_CORE: 0,
    resource.RLIMIT_FSIZE: 0,
    resource.RLIMIT_MEMLOCK: 0,
    resource.RLIMIT_RSS: 0,
}
_UNLIMITED = 2**63


class Inherited:
    """The CPUs and limits of one command. As a context, it applies them and then undoes them."""

    def __init__(self, cpus: Sequence[int], limits: Mapping[str, int], terminal: bool) -> None:
        self._cpus = cpus
        self.has_terminal = terminal
        # For each limit that must change: its number, its new value, and its soft and hard values.
        self._changes: list[tuple[int, int, int, int]] = []
        self.is_harmless = not terminal
        for name, wanted in limits.items():
            if (number := getattr(resource, f"RLIMIT_{name.upper()}", None)) is None:
                continue
            soft, hard = resource.getrlimit(number)
            size = min(_size(wanted), _size(hard))
            if size != _size(soft):
                self._changes.append((number, hard if size == _size(hard) else size, soft, hard))
                self.is_harmless &= size >= min(_size(soft), _HARMLESS.get(number, _UNLIMITED))

    def apply(self) -> None:
        if self._cpus:
            _set_cpus(self._cpus)
        for number, value, _, hard in self._changes:
            resource.setrlimit(number, (value, hard))

    def __enter__(self) -> None:
        self.apply()

    def __exit__(self, *_: object) -> None:
        for number, _value, soft, hard in self._changes:
            resource.setrlimit(number, (soft, hard))
        if self._cpus:
            _set_cpus(_OWN_CPUS)


def _size(limit: int) -> int:
    return limit if 0 <= limit < _UNLIMITED else _UNLIMITED


def _set_cpus(cpus: Sequence[int] | set[int]) -> None:
    with contextlib.suppress(OSError):  # all are offline, and any CPU is better than none
        os.sched_setaffinity(0, cpus)
