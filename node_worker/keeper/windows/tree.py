"""All the processes of a keeper's attempt: those in its Job Object, and those it has adopted."""

import _winapi
import contextlib
import errno
import os
import sys

from node_worker.keeper.lines import Line
from node_worker.keeper.windows import api, console, events, job_object, launch, processes, users

assert sys.platform == "win32"

_BREAKS = ("BREAK", "TERM", "INT")
_SIGKILL = 9
_ROUNDS = 100


class Tree:
    def __init__(self) -> None:
        # The attempt's own first. Jobs must nest, and only an empty one can take a process from
        # any other, so each adopted process gets one to itself.
        self._jobs = [job_object.JobObject()]
        self._children: dict[int, int] = {}  # a pid is not reused while its handle is open
        self._suspended: dict[int, int] = {}
        self._killed = False

    def spawn(self, command: str | list[str], env: dict[str, str], out: int, err: int) -> int:
        """In the current folder, and in a process group of its own. A string is for cmd.exe."""
        pid, handle = launch.create_process(command, env, out, err, self._jobs[0])
        self._children[pid] = handle
        events.announce_end_of(handle)
        return pid

    def reap(self) -> list[tuple[int, int | None, int | None]]:
        """The pid, exit code and signal of each child that has ended since the last call."""
        ended: list[tuple[int, int | None, int | None]] = []
        for pid in [pid for pid, handle in self._children.items() if processes.has_ended(handle)]:
            with api.closing(self._children.pop(pid)) as handle:
                code = _winapi.GetExitCodeProcess(handle)
            was_killed = self._killed and code == processes.KILLED
            ended.append((pid, None, _SIGKILL) if was_killed else (pid, code, None))
        return ended

    def alive(self) -> bool:
        # A child counts until it is reaped, or its exit code would be lost.
        return bool(self._children) or not all(job.is_empty() for job in self._jobs)

    def poll_interval(self, stopping: bool) -> float:
        """Only the end of the keeper's own children wakes it."""
        return 0.01 if stopping and not self._suspended else 1.0

    def pids(self) -> list[int]:
        return list(dict.fromkeys(pid for job in self._jobs for pid in job.pids()))

    def signal(self, name: str, *, wake: bool = False) -> None:
        """`wake` marks the start of the grace, which any stop signal announces as CTRL_BREAK."""
        if name == "KILL":
            self.kill()
        elif wake or name in _BREAKS:
            console.send_break(self._children)
        else:
            raise OSError(errno.EINVAL, "Windows has only BREAK (also TERM and INT) and KILL")

    def kill(self) -> None:
        self._killed = True
        for job in self._jobs:
            with contextlib.suppress(OSError):  # what survives is reported after kill_timeout
                job.kill()

    def freeze(self) -> None:
        seen: set[int] = set()
        for _ in range(_ROUNDS):  # until no new process has appeared
            fresh = set(self.pids()) - seen
            if not fresh:
                return
            seen |= fresh
            for pid in fresh:
                with contextlib.suppress(OSError):  # it has just ended
                    self._suspend(pid)

    def thaw(self) -> None:
        # Suspensions are counted, so a thread that was suspended already stays so.
        while self._suspended:
            with api.closing(self._suspended.popitem()[1]) as handle, contextlib.suppress(OSError):
                api.NtResumeProcess(handle)

    def adopt(self, pid: int) -> processes.Process:
        try:
            _winapi.CloseHandle(_winapi.OpenProcess(processes.LOOK, False, pid))
        except PermissionError:
            raise OSError(errno.EPERM, "it belongs to another user") from None
        except OSError:
            raise OSError(errno.ESRCH, "there is no such process") from None
        process = processes.identify(pid)
        if process is None:
            raise OSError(errno.ESRCH, "there is no such process")
        if process in _keeper_and_ancestors():
            raise OSError(errno.EPERM, "the task itself runs beneath it")
        self._take(process)
        family = {process}
        for _ in range(_ROUNDS):  # a child that is born from here on is in its parent's job
            parents = processes.parents()
            fresh = {child for child, parent in parents.items() if parent in family} - family
            if not fresh:
                break
            family |= fresh
            for child in fresh:
                with contextlib.suppress(OSError):  # it has ended, or is another user's
                    self._take(child)
        return process

    def finish(self) -> Line:
        """What the attempt used. The tree is then ready for the next."""
        usage = {
            "cpu_time": round(sum(job.cpu_time() for job in self._jobs), 6),
            "peak_memory": max(job.peak_memory() for job in self._jobs),
        }
        for job in self._jobs:
            job.close()
        for handles in (self._children, self._suspended):
            while handles:
                _winapi.CloseHandle(handles.popitem()[1])
        self._jobs, self._killed = [job_object.JobObject()], False
        return usage

    def _suspend(self, pid: int) -> None:
        handle = _winapi.OpenProcess(processes.SUSPEND_RESUME, False, pid)
        self._suspended[pid] = handle
        if pid in self.pids():  # checked after opening, so the handle is of this very process
            api.NtSuspendProcess(handle)
        else:
            _winapi.CloseHandle(self._suspended.pop(pid))

    def _take(self, process: processes.Process) -> None:
        try:
            with processes.opened(process, processes.SET_QUOTA | processes.TERMINATE) as handle:
                if users.user_of(handle) != users.own_user():
                    raise PermissionError
                if process[0] not in self.pids():
                    self._jobs.append(job_object.JobObject())
                    self._jobs[-1].add(handle)
        except PermissionError:
            raise OSError(errno.EPERM, "it belongs to another user, or is protected") from None


def _keeper_and_ancestors() -> set[processes.Process]:
    parents, found = processes.parents(), set()
    process = processes.identify(os.getpid())
    while process and process not in found:
        found.add(process)
        process = parents.get(process)
    return found
