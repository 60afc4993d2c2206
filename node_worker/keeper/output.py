"""Keeps a stream of an attempt's output in the spool, and reads output back."""

import base64
import contextlib
import errno
import os
import stat
import sys
from typing import NamedTuple

from node_worker.keeper import layout
from node_worker.keeper.protocol import PlanLine, RunLine, StreamFacts, StreamName

TAIL_BYTES = 2048
_TAIL_LINES = 20
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)
_NO_WAIT: int = getattr(os, "O_NONBLOCK", 0)


def read_part(path: str, offset: int, size: int, expected: os.stat_result | None = None) -> bytes:
    """Returns up to `size` bytes of a file, or none unless it is a regular file.

    If `expected` is given, it must also be that very file. A user can make a path lead anywhere.
    """
    facts = expected or os.stat(path)
    if not stat.S_ISREG(facts.st_mode):
        return b""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _NO_WAIT)) as file:
        if not os.path.samestat(facts, os.fstat(file.fileno())):
            return b""
        file.seek(offset)
        return file.read(size)


class Tail:
    """Keeps the last few lines of whatever is written to it."""

    _end = b""

    def write(self, data: bytes) -> None:
        self._end = (self._end + data[-TAIL_BYTES:])[-TAIL_BYTES:]

    def lines(self) -> bytes:
        return b"".join(self._end.splitlines(keepends=True)[-_TAIL_LINES:])

    def text(self) -> str:
        return self.lines().decode(errors="replace").strip()

    def encoded(self) -> str:
        return base64.urlsafe_b64encode(self.lines()).decode()


class SpooledStream:
    """A stream that the keeper copies to the spool, from its start until a cap is reached.

    The file is created at the first write, so a silent stream costs none.
    """

    _file = _ledger = -1
    _size = _dropped = 0  # the bytes that were kept, and the bytes that were not
    _blocks = 0  # reserved in the job's ledger

    def __init__(self, plan: PlanLine, order: RunLine, stream: StreamName) -> None:
        self._plan = plan
        self._order = order
        self._stream = stream
        self._tail = Tail()

    @property
    def is_whole(self) -> bool:
        return not self._dropped

    def write(self, data: bytes) -> None:
        self._tail.write(data)
        kept = 0
        if not self._dropped:  # nothing is kept after a drop, so the file has no gaps
            with contextlib.suppress(OSError):
                room = self._reserve(min(len(data), self._plan["caps"]["stream"] - self._size))
                kept = os.write(self._file, data[:room])
        self._size += kept
        self._dropped += len(data) - kept

    def close(self, with_tail: bool) -> StreamFacts | None:
        if not self._size and not self._dropped:
            return None
        for descriptor in (self._file, self._ledger):
            if descriptor >= 0:
                os.close(descriptor)
        tail = self._tail.encoded() if with_tail or self._dropped else ""
        return {"size": self._size, "dropped": self._dropped, "tail": tail}

    def _create(self) -> None:
        plan, order = self._plan, self._order
        if _lacks_inodes(plan["outputs"]):
            raise OSError(errno.ENOSPC, "the last inodes are kept for launches")
        self._folder = layout.job_folder(plan["outputs"], plan["job"])
        try:
            self._ledger = os.open(layout.ledger(self._folder), _APPEND, 0o600)
        except FileNotFoundError:
            os.makedirs(self._folder, layout.PRIVATE_FOLDER, exist_ok=True)
            self._ledger = os.open(layout.ledger(self._folder), _APPEND, 0o600)
        path = layout.output(
            plan["outputs"], plan["job"], order["task"], order["attempt"], self._stream
        )
        self._file = os.open(path, _APPEND | os.O_TRUNC, 0o600)

    def _reserve(self, wanted: int) -> int:
        """Reserves room in the job's ledger, and returns how many of `wanted` bytes fit."""
        if self._file < 0:
            self._create()
        caps = self._plan["caps"]
        blocks = -(-(self._size + wanted) // layout.BLOCK) - self._blocks
        if blocks > 0:
            used = os.fstat(self._ledger).st_size * layout.BLOCK
            free = free_space(self._folder).size - caps["floor"]
            # A job may never hold more than it leaves free, so it takes at most half of the disk.
            room = min(caps["job"] - used, (free - used) // 2)
            blocks = max(min(blocks, room // layout.BLOCK), 0)
            self._blocks += os.write(self._ledger, b"." * blocks)
        return min(wanted, self._blocks * layout.BLOCK - self._size)


class FreeSpace(NamedTuple):
    """What is free on one disk."""

    size: int
    inodes: float  # infinite if the file system has no fixed number of them


def free_space(folder: str) -> FreeSpace:
    if sys.platform == "win32":
        import shutil

        return FreeSpace(shutil.disk_usage(folder).free, float("inf"))
    facts = os.statvfs(folder)
    # Btrfs says that it has no inodes at all, and CephFS that -1 are free.
    has_limit = facts.f_files > 0 and facts.f_favail >= 0
    return FreeSpace(facts.f_bavail * facts.f_frsize, facts.f_favail if has_limit else float("inf"))


def _lacks_inodes(folder: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return free_space(folder).inodes < 2 * layout.MIN_INODES
    return False
