"""Keeps the output in the spool within its limits of age and size, and within its disk."""

import contextlib
import math
import os
import shutil
import time
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import NamedTuple

from node_worker.keeper import layout
from node_worker.settings import SpoolSettings
from node_worker.spool import disk_space

_DOOMED = ".deleted"
_SHARE = 0.8  # old output may take this much of the space that output could have
_RECHECKED = 100  # folders in each round, to notice in the end what someone has deleted by hand
# Output that is this long overdue suggests a wrong clock, which gets some time to be put right.
_SUSPICIOUS = 30 * 86_400.0
_DOUBT_FOR = 86_400.0


class _Folder(NamedTuple):
    """One job's output."""

    written: float
    size: int
    inodes: int


class Retention:
    """Deletes whole jobs' output: all that is too old, then the oldest until the rest fits.

    The first round reads every folder. Only an attempt adds to a folder, so later rounds read just
    the folders of the jobs that have had an attempt here since.

    A round is a call of `note_jobs_in_use` and then of `enforce`. The second blocks, so it may run
    in a thread while the event loop goes on calling `note_attempt`.
    """

    def __init__(self, outputs: str, settings: Callable[[], SpoolSettings]) -> None:
        self._outputs = outputs
        self._settings = settings
        self._has_surveyed = False
        self._folders: OrderedDict[int, _Folder] = OrderedDict()  # by job, oldest first
        self._size = self._inodes = 0  # the sums of `_folders`
        self._active: set[int] = set()  # the jobs that may be writing, which are spared
        self._changed: set[int] = set()  # the jobs that may have written since they were read
        self._to_recheck: list[int] = []
        self._doubts_since: float | None = None  # on the steady clock

    def note_attempt(self, job: int) -> None:
        """Notes that an attempt of `job` is about to start."""
        self._active.add(job)

    def note_jobs_in_use(self, jobs: Collection[int]) -> None:
        """Notes that these are all the jobs which have an attempt on the node now."""
        self._changed.update(self._active, jobs)
        self._active = set(jobs)

    def enforce(self) -> None:
        """Deletes what is over the limits. Raises OSError."""
        self._update()
        settings, free = self._settings(), disk_space.measure_within_quota(self._outputs)
        max_size = min(settings.max_total, _allowance(self._size, free.size, settings.min_free))
        max_inodes = _allowance(self._inodes, free.inodes, layout.MIN_INODES)
        size, inodes, now = self._size, self._inodes, time.time()
        expiry = self._expiry(now)
        doomed = []
        for job, folder in self._folders.items():
            if folder.written >= expiry and size <= max_size and inodes <= max_inodes:
                if folder.written <= now:  # a date in the future says nothing of the next folders
                    break
            elif job not in self._active:
                doomed.append(job)
                size, inodes = size - folder.size, inodes - folder.inodes
        for job in doomed:
            if job not in self._active:  # it may have been requeued during this round
                self._delete(job)

    def _expiry(self, now: float) -> float:
        """Returns the date before which output is too old. None is, while the clock is in doubt."""
        expiry = now - self._settings().keep
        dates = (each.written for job, each in self._folders.items() if job not in self._active)
        if next(dates, now) > expiry - _SUSPICIOUS:
            self._doubts_since = None
            return expiry
        self._doubts_since = self._doubts_since or time.monotonic()
        return expiry if time.monotonic() - self._doubts_since > _DOUBT_FOR else -math.inf

    def _update(self) -> None:
        """Reads the folders that may have changed."""
        self._to_recheck = self._to_recheck or list(self._folders)
        jobs = {*self._changed, *self._to_recheck[-_RECHECKED:]}
        del self._to_recheck[-_RECHECKED:]
        if not self._has_surveyed:
            jobs.update(self._survey())
        found = [(folder, job) for job in jobs if (folder := self._read(job))]
        for job in jobs.difference(job for _, job in found):
            self._forget(job)
        for folder, job in sorted(found):
            if folder != self._folders.get(job):
                self._forget(job)
                self._folders[job] = folder
                self._size += folder.size
                self._inodes += folder.inodes
        self._has_surveyed = True
        self._changed.clear()

    def _survey(self) -> list[int]:
        """Returns the jobs that have a folder, and completes an earlier worker's deletions."""
        names = os.listdir(self._outputs)
        for name in names:
            if name.endswith(_DOOMED):
                shutil.rmtree(os.path.join(self._outputs, name), ignore_errors=True)
        return [int(name) for name in names if name.isdecimal()]

    def _read(self, job: int) -> _Folder | None:
        path, known = layout.job_folder(self._outputs, job), self._folders.get(job)
        try:
            try:
                ledger = os.stat(layout.ledger(path))
                written, size = ledger.st_mtime, ledger.st_size * layout.BLOCK
            except FileNotFoundError:
                written, size = os.stat(path).st_mtime, 0
            if known and (known.written, known.size) == (written, size):
                return known
            return _Folder(written, size, len(os.listdir(path)) + 1)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:  # one folder that cannot be read must not keep the others for ever
            return known

    def _forget(self, job: int) -> None:
        if folder := self._folders.pop(job, None):
            self._size -= folder.size
            self._inodes -= folder.inodes

    def _delete(self, job: int) -> None:
        path = layout.job_folder(self._outputs, job)
        doomed = f"{path}.{time.time_ns()}{_DOOMED}"
        try:
            os.rename(path, doomed)  # out of the way of any attempt that starts from now on
        except OSError:  # a full disk may refuse the new name
            doomed = path
        if job in self._active:  # an attempt started during the rename, and may have a file there
            with contextlib.suppress(OSError):  # this fails if the attempt has made a new folder
                os.rename(doomed, path)
                return
        shutil.rmtree(doomed, ignore_errors=True)
        self._forget(job)


def _allowance(kept: int, free: float, minimum: int) -> float:
    """Returns how many bytes, or inodes, the kept output may take on a disk with so many free.

    New output needs twice `minimum` to be free, and the node needs `minimum` to stay in service.
    If other files have taken so much that deleting could achieve neither, all output is kept.
    """
    for floor in (2 * minimum, minimum):
        if kept + free > floor:
            return _SHARE * (kept + free - floor)
    return kept
