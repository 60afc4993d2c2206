"""Finds and signals processes by pid and start time, never by pid alone.

Some files in /proc wait for a lock that their process may hold while it hangs on a dead mount:
`stat` for the lock of an exec, and `environ` and `smaps_rollup` for the lock of its memory.
`status` takes neither. It is read first, and if it shows a risk, the other is read on a thread.
"""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from node_worker.keeper.side_call import SideCall

assert sys.platform != "win32"

Process = tuple[int, int]  # the pid, and its start in clock ticks since boot

_READ_BYTES = 2**14
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_PATIENCE = 0.1  # for a read on a thread
_FORGET_READS_AFTER = 10.0
_UNKNOWN_START = -1  # of a process whose `stat` hangs
_BLOCKED = b"\nState:\tD"
_libc = ctypes.CDLL(None)

# The reads that took longer than `_PATIENCE`, by path, each with when it was last asked for.
_slow_reads: dict[str, tuple[SideCall[bytes], float]] = {}


class Stat(NamedTuple):
    """The fields of /proc/PID/stat that a keeper needs."""

    pid: int
    state: str
    parent: int
    group: int
    session: int
    threads: int
    start: int
    ticks: int = 0  # its CPU time, with that of the children which it has reaped

    @property
    def process(self) -> Process:
        return self.pid, self.start

    @property
    def is_dead(self) -> bool:
        # A leader that has exited is a zombie while its other threads run on.
        return self.state in "ZX" and self.threads <= 1


# The clock for leases. It is the same in every process, and runs on while the machine is suspended.
clock = partial(time.clock_gettime, time.CLOCK_BOOTTIME)


def boot_id() -> str:
    """Returns an id that changes at a reboot or a container's start, when no process survives."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        kernel = file.read().strip()
    first = stat(1)
    return f"{kernel}/{os.stat('/proc/self/ns/pid').st_ino}/{first.start if first else 0}"


def read(path: str) -> bytes:
    """Reads a file of the kernel's, with a third of the system calls that `open` would make."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = b""
        while part := os.read(descriptor, _READ_BYTES):
            data += part
        return data
    finally:
        os.close(descriptor)


def read_memory_file(pid: int, name: str) -> bytes:
    """Reads a file that needs the lock of a process's memory. Raises TimeoutError if that hangs."""
    status, path = read(f"/proc/{pid}/status"), f"/proc/{pid}/{name}"
    is_safe = _BLOCKED not in status and b"\nThreads:\t1\n" in status
    reader = read if is_safe else _read_on_a_thread
    try:
        return reader(path)
    except PermissionError:
        # Root needs CAP_SYS_PTRACE for another user's process, and Docker withholds that.
        uid, gid = int(_field(status, b"Uid")), int(_field(status, b"Gid"))
        if os.geteuid() != 0 or uid == 0:
            raise
    with _opening_files_as(uid, gid):
        return reader(path)


@contextlib.contextmanager
def _opening_files_as(uid: int, gid: int) -> Iterator[None]:
    """Changes the ids for files alone, and only in this thread and the threads that it starts."""
    own_gid, own_uid = _libc.setfsgid(gid), _libc.setfsuid(uid)
    try:
        yield
    finally:
        _libc.setfsuid(own_uid)
        _libc.setfsgid(own_gid)


def _read_on_a_thread(path: str) -> bytes:
    """Raises TimeoutError if the read is slow. A later call then gets the result of that read."""
    now = clock()
    for old, (call, asked) in list(_slow_reads.items()):
        if call.is_done and asked < now - _FORGET_READS_AFTER:
            _slow_reads.pop(old, None)
    earlier = _slow_reads.pop(path, None)
    call = earlier[0] if earlier else SideCall(partial(read, path))
    try:
        return call.result(0 if earlier else _PATIENCE)
    except TimeoutError:
        _slow_reads[path] = call, now
        raise


def state(pid: int) -> str | None:
    """Returns the letter of a process's state. This never waits for the process."""
    try:
        return _field(read(f"/proc/{pid}/status"), b"State").decode()
    except OSError:
        return None


def ignores(pid: int, number: int) -> bool:
    """Returns whether a process ignores a signal. This never waits for the process."""
    try:
        return bool(int(_field(read(f"/proc/{pid}/status"), b"SigIgn"), 16) >> number - 1 & 1)
    except (OSError, IndexError):
        return False


def stat(pid: int) -> Stat | None:
    try:
        status, path = read(f"/proc/{pid}/status"), f"/proc/{pid}/stat"
        try:
            text = _read_on_a_thread(path) if _BLOCKED in status else read(path)
        except TimeoutError:
            names = b"PPid", b"NSpgid", b"NSsid", b"Threads"
            parent, group, session, threads = (int(_field(status, name)) for name in names)
            return Stat(pid, "D", parent, group, session, threads, _UNKNOWN_START)
        # The program's name, in parentheses, may hold any character.
        field = text.rpartition(b")")[2].split(None, 20)
        numbers = int(field[1]), int(field[2]), int(field[3]), int(field[17]), int(field[19])
        ticks = int(field[11]) + int(field[12]) + int(field[13]) + int(field[14])
    except (OSError, IndexError):
        return None
    return Stat(pid, field[0].decode(), *numbers, ticks)


def _field(status: bytes, name: bytes) -> bytes:
    return status.partition(b"\n" + name + b":")[2].split(None, 1)[0]


def identify(pid: int) -> Process | None:
    found = stat(pid)
    return found.process if found else None


def current(process: Sequence[int]) -> Stat | None:
    """Returns the process's present state, or None if it has ended."""
    found = stat(process[0])
    if found is None or found.is_dead:
        return None
    is_same = found.start == process[1] or _UNKNOWN_START in (found.start, process[1])
    return found if is_same else None


def is_alive(process: Sequence[int]) -> bool:
    return current(process) is not None


def is_owned_by(pid: int, uid: int) -> bool:
    """Returns whether the real, effective and saved user ids are all `uid`.

    So a keeper that has assumed a user's account does not count as that user's.
    """
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        ids = next(line.split()[1:4] for line in file if line.startswith(b"Uid:"))
        return set(map(int, ids)) == {uid}
    return False


def send(process: Sequence[int], number: int) -> None:
    """Signals a process, unless it has ended or its pid now belongs to another."""
    pid = process[0]
    with contextlib.suppress(ProcessLookupError, PermissionError):
        try:
            handle = os.pidfd_open(pid)
        except (OSError, AttributeError) as error:
            # Before Linux 5.3, in a sandbox or with conda's Python there are no pidfds, and the
            # check below is all there is.
            if not isinstance(error, ProcessLookupError) and is_alive(process):
                os.kill(pid, number)
            return
        try:
            if is_alive(process):  # checked after opening, so the handle is of this very process
                signal.pidfd_send_signal(handle, number)
        finally:
            os.close(handle)


def terminate(process: Sequence[int]) -> None:
    send(process, signal.SIGTERM)
    send(process, signal.SIGCONT)


def kill(process: Sequence[int]) -> None:
    send(process, signal.SIGKILL)


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def descendants(roots: Iterable[int]) -> list[Stat]:
    """Returns the descendants of `roots`, zombies included, with parents before their children."""
    children = _children_finder()
    found: list[Stat] = []
    parents = list(roots)
    seen = set(parents)
    for parent in parents:
        for pid in children(parent):
            # A parent that is not one of ours means that the pid has just been reused.
            if pid not in seen and (child := stat(pid)) and child.parent in seen:
                seen.add(pid)
                parents.append(pid)
                found.append(child)
    return found


def own_children() -> set[int]:
    """Returns the children of this process's main thread, zombies included."""
    me = os.getpid()
    if _LISTS_CHILDREN:
        return set(map(int, read(f"/proc/{me}/task/{me}/children").split()))
    return set(_children_finder()(me))


def _children_finder() -> Callable[[int], Iterable[int]]:
    if _LISTS_CHILDREN:
        return _listed_children
    by_parent: dict[int, list[int]] = {}
    for each in filter(None, map(stat, all_pids())):
        by_parent.setdefault(each.parent, []).append(each.pid)
    return lambda parent: by_parent.get(parent, ())


def _listed_children(parent: int) -> list[int]:
    pids: list[int] = []
    try:
        threads = os.listdir(f"/proc/{parent}/task")
    except OSError:
        return pids
    for thread in threads:
        try:
            pids += map(int, read(f"/proc/{parent}/task/{thread}/children").split())
        except OSError:
            continue
    return pids
