"""A keeper's own cgroup (v2), beneath the worker's: a kill and a freeze that nothing outruns."""

import contextlib
import os
import sys
from collections.abc import Iterator

assert sys.platform != "win32"


def _own_folder() -> str | None:
    with contextlib.suppress(OSError, StopIteration):
        with open("/proc/self/cgroup") as file:
            own = next(line[3:].strip() for line in file if line.startswith("0::"))
        with open("/proc/self/mountinfo") as file:
            _, _, _, root, point, *_ = next(line.split() for line in file if " - cgroup2 " in line)
        inside = os.path.relpath(own, root)
        if not inside.startswith(".."):
            return os.path.normpath(os.path.join(point, inside))
    return None


class Cgroup:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._doors: tuple[int, int] | None = None

    @classmethod
    def of(cls, keeper: str) -> "Cgroup | None":
        """Where a keeper's would be, for a process in the cgroup that it was started in."""
        parent = _own_folder()
        return cls(os.path.join(parent, f"hopq-{keeper}")) if parent else None

    @classmethod
    def create(cls, keeper: str) -> "Cgroup | None":
        """None where this process may not make one, or the kernel is older than 5.14."""
        cgroup = cls.of(keeper)
        if cgroup is None:
            return None
        with contextlib.suppress(OSError):
            os.mkdir(cgroup.folder)
            if os.path.exists(os.path.join(cgroup.folder, "cgroup.kill")):
                into, back = (
                    os.open(os.path.join(folder, "cgroup.procs"), os.O_WRONLY)
                    for folder in (cgroup.folder, os.path.dirname(cgroup.folder))
                )
                cgroup._doors = into, back
                return cgroup
        cgroup.remove()
        return None

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """A process that is started meanwhile is inside from its first instruction."""
        assert self._doors is not None
        try:
            os.write(self._doors[0], b"0")
        except OSError:
            yield  # the subreaper still holds everything
            return
        try:
            yield
        finally:
            os.write(self._doors[1], b"0")

    def pids(self) -> set[int]:
        found: set[int] = set()
        for folder, _, _ in os.walk(self.folder):
            with contextlib.suppress(OSError), open(os.path.join(folder, "cgroup.procs")) as file:
                found.update(map(int, file))
        return found

    def kill(self) -> None:
        self._set("cgroup.kill", "1")

    def set_frozen(self, frozen: bool) -> bool:
        return self._set("cgroup.freeze", "1" if frozen else "0")

    def remove(self) -> None:
        for folder, _, _ in os.walk(self.folder, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)

    def _set(self, name: str, value: str) -> bool:
        try:
            with open(os.path.join(self.folder, name), "w") as file:
                file.write(value)
        except OSError:
            return False
        return True
