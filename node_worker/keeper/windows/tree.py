"""All the processes of a keeper's attempt: those in its Job Object, and those it has adopted.

Windows cannot fork, so the keeper starts each command itself. Before it starts one beside a running
task, a thread checks that the paths answer. Threads also write, close and measure the output files.
"""

import _winapi
import contextlib
import errno
import os
import socket
import sys
from collections.abc import Callable
from functools import partial

from node_worker.keeper import loopback, task_folders, user_paths
from node_worker.keeper.account import SystemAccount
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.protocol import CommandLine, StreamFacts, StreamName, UsageFacts
from node_worker.keeper.side_call import SideCall
from node_worker.keeper.user_paths import Launch, Launching, LaunchOutcome, Pipes, UserFiles
from node_worker.keeper.windows import (
    api,
    appender,
    console,
    events,
    job_object,
    launch,
    processes,
    users,
)

assert sys.platform == "win32"

_BREAKS = ("BREAK", "TERM", "INT")
_SIGKILL = 9
_MAX_ROUNDS = 100
_PATIENCE = 0.5  # for a folder to answer, which is less than the scheduler waits after a lease


class Tree:
    """The processes of a keeper's current attempt. `linux.tree.Tree` describes the methods."""

    def __init__(self) -> None:
        # The attempt's own Job Object comes first. Each adopted process gets another, because Job
        # Objects must nest, and only an empty one can take a process that is in any other.
        self._jobs = [job_object.JobObject()]
        # These two map pids to handles. A pid is not reused while a handle of its process is open.
        self._children: dict[int, int] = {}  # until they are reaped
        self._suspended: dict[int, int] = {}
        self._execs: dict[int, job_object.JobObject] = {}  # by the pid of each exec command
        self._killed_execs: set[int] = set()  # the keys of `_execs` that have been killed
        self._killed = False
        self._peak_memory = self._memory_used = 0
        self._outcome: LaunchOutcome | None = None  # of the task's launch, until it is taken
        self._launches: list[Launching] = []  # whose files are still open
        self._appenders: list[appender.Appender] = []
        self._measuring: SideCall[dict[StreamName, StreamFacts]] | None = None
        self._removing: SideCall[str | None] | None = None

    def expect_by(self, deadline: float) -> None:
        """Does nothing, since a keeper has no guard here."""

    def get_ready(self) -> None:
        """Does nothing, since `finish` has made the next attempt's Job Object already."""

    def launch(self, what: Launch, account: SystemAccount, pipes: Pipes, limit: int) -> None:
        self._jobs[0].limit(limit, what.get("cpu_list", ()))
        self._outcome = self._start(what, account, pipes, self._jobs[0])

    def look_for_launch_at(self, now: float) -> float:
        return now

    def take_launch(self) -> LaunchOutcome | None:
        outcome, self._outcome = self._outcome, None
        return outcome

    def spawn(self, what: Launch, account: SystemAccount, pipes: Pipes) -> int:
        self._jobs[0].limit(cpus=what.get("cpu_list", ()))
        return self._start_beside(what, account, pipes, self._jobs[0])

    def connect(self, port: int, account: SystemAccount) -> Callable[[], socket.socket]:
        return partial(loopback.connect, port)  # a task here has the keeper's own account

    def take_failure(self, pid: int) -> LaunchError | None:
        """Returns None, since `spawn` and `spawn_exec` raise the error at once."""
        return None

    def measure(self, files: UserFiles, with_tail: bool, account: SystemAccount) -> None:
        launches, self._launches = self._launches, []
        appenders, self._appenders = self._appenders, []

        def close_and_measure() -> dict[StreamName, StreamFacts]:
            for copying in appenders:
                copying.wait()
            for launching in launches:
                launching.close()
            return user_paths.measure(files, with_tail, account)

        self._measuring = SideCall(close_and_measure)

    def take_measurement(self) -> dict[StreamName, StreamFacts] | None:
        with contextlib.suppress(TimeoutError):
            return self._measuring.result(0.01) if self._measuring else None
        return None

    def spawn_exec(self, what: Launch, account: SystemAccount, pipes: Pipes, as_task: bool) -> int:
        if as_task:
            raise LaunchError("a Windows node cannot add a command to a task", 0)
        job = job_object.JobObject()
        job.limit(cpus=what.get("cpu_list", ()))
        try:
            pid = self._start_beside(what, account, pipes, job)
        except LaunchError:
            job.close()
            raise
        if earlier := self._execs.get(pid):  # its processes were killed, and its pid is free
            earlier.close()
        self._execs[pid] = job
        self._killed_execs.discard(pid)
        return pid

    def remove_folders(self, wrappers: list[str], account: SystemAccount) -> None:
        self._removing = SideCall(partial(task_folders.remove_all, wrappers, account))

    def take_removal(self) -> bool | None:
        with contextlib.suppress(TimeoutError):
            return self._removing.result(0.01) is None if self._removing else None
        return None

    def kill_exec(self, pid: int) -> None:
        if pid in self._execs:
            self._killed_execs.add(pid)
            with contextlib.suppress(OSError):
                self._execs[pid].kill()

    def memory(self) -> tuple[int, int]:
        used = self._memory_used = sum(map(processes.committed_memory, self.pids()))
        self._peak_memory = max(self._peak_memory, used)
        execs = [pid for job in self._execs.values() for pid in job.pids()]
        return used, sum(map(processes.committed_memory, execs))

    def use_so_far(self) -> tuple[float, int, int]:
        peak = max(self._peak_memory, *(job.peak_memory() for job in self._jobs))
        return sum(job.cpu_time() for job in self._jobs), self._memory_used, peak

    def use_of_children(self, pid: int) -> list[tuple[float, int]] | None:
        """Returns nothing, since only `srun` needs this, and that runs on Linux alone."""
        return []

    def hit_memory_limit(self) -> bool:
        return self._jobs[0].hit_memory_limit()

    def reap(self) -> list[tuple[int, int | None, int | None]]:
        ended: list[tuple[int, int | None, int | None]] = []
        for pid in [pid for pid, handle in self._children.items() if processes.has_ended(handle)]:
            with api.closing(self._children.pop(pid)) as handle:
                code = _winapi.GetExitCodeProcess(handle)
            was_killed = (self._killed or pid in self._killed_execs) and code == processes.KILLED
            ended.append((pid, None, _SIGKILL) if was_killed else (pid, code, None))
        for pid in self._killed_execs.difference(self._children):
            if self._execs[pid].is_empty():
                self._execs.pop(pid).close()
                self._killed_execs.remove(pid)
        return ended

    def alive(self) -> bool:
        # A child counts until it is reaped, or its exit code would be lost.
        return bool(self._children) or not all(job.is_empty() for job in self._all_jobs())

    def poll_interval(self, stopping: bool) -> float:
        # A stop must poll, because only the exits of the keeper's own children wake the loop.
        return 0.01 if stopping and not self._suspended else 1.0

    def pids(self) -> list[int]:
        return list(dict.fromkeys(pid for job in self._jobs for pid in job.pids()))

    def signal(self, name: str, *, wake: bool = False, only: int | None = None) -> None:
        """Sends CTRL_BREAK, or kills. With `wake`, as at a stop, any name but KILL is a break.

        `only` has no effect, because Windows sends a break to a whole process group or to nobody.
        """
        if name == "KILL":
            self.kill()
        elif wake or name in _BREAKS:
            console.send_break(self._children.keys() - self._execs.keys())
        else:
            raise OSError(errno.EINVAL, "Windows has only BREAK (also TERM and INT) and KILL")

    def kill(self) -> None:
        self._killed = True
        for job in self._all_jobs():
            with contextlib.suppress(OSError):  # what survives is reported after kill_timeout
                job.kill()

    def freeze(self) -> None:
        seen: set[int] = set()
        for _ in range(_MAX_ROUNDS):  # until no new process has appeared
            fresh = self._all_pids() - seen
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

    def adopt(self, pid: int, account: SystemAccount) -> processes.Process:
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
        for _ in range(_MAX_ROUNDS):  # a child that is born from here on is in its parent's job
            parents = processes.parents()
            fresh = {child for child, parent in parents.items() if parent in family} - family
            if not fresh:
                break
            family |= fresh
            for child in fresh:
                with contextlib.suppress(OSError):  # it has ended, or is another user's
                    self._take(child)
        return process

    def finish(self) -> UsageFacts:
        cpu_time, _, peak_memory = self.use_so_far()
        usage: UsageFacts = {"cpu_time": round(cpu_time, 6), "peak_memory": peak_memory}
        for job in self._all_jobs():
            job.close()
        for handles in (self._children, self._suspended):
            while handles:
                _winapi.CloseHandle(handles.popitem()[1])
        while self._launches:
            SideCall(self._launches.pop().close)
        self._outcome = self._measuring = self._removing = None
        self._appenders = []
        self._jobs, self._killed = [job_object.JobObject()], False
        self._execs, self._killed_execs, self._peak_memory = {}, set(), 0
        return usage

    def _start_beside(
        self, what: Launch, account: SystemAccount, pipes: Pipes, job: job_object.JobObject
    ) -> int:
        """Starts a command while the task may be running. Raises LaunchError."""
        paths = [file["path"] for file in what.get("reopen", {}).values()]
        for path in filter(None, [what.get("cwd"), *paths]):
            try:
                SideCall(partial(os.path.exists, path)).result(_PATIENCE)
            except TimeoutError:
                raise LaunchError(f"{path!r} does not answer") from None
        result = self._start(what, account, pipes, job).pid_or_error
        if isinstance(result, LaunchError):
            raise result
        return result

    def _start(
        self, what: Launch, account: SystemAccount, pipes: Pipes, job: job_object.JobObject
    ) -> LaunchOutcome:
        """Starts a command in a process group of its own. A string is for cmd.exe."""

        def spawn(command: CommandLine, env: dict[str, str], *streams: int | None) -> int:
            with contextlib.ExitStack() as stack:
                ends = {each: each for each in streams}
                for file in [end for end in ends if end is not None and appender.is_file(end)]:
                    self._appenders.append(pipe := appender.Appender(file))
                    stack.callback(os.close, pipe.writer)
                    ends[file] = pipe.writer
                pid, handle = launch.create_process(command, env, [ends[s] for s in streams], job)
            self._children[pid] = handle
            events.announce_end_of(handle)
            return pid

        launching = Launching(what, account, pipes)
        if "create" in what or "reopen" in what:
            self._launches.append(launching)
        return launching.start(spawn)

    def _all_jobs(self) -> list[job_object.JobObject]:
        return [*self._jobs, *self._execs.values()]

    def _all_pids(self) -> set[int]:
        return {pid for job in self._all_jobs() for pid in job.pids()}

    def _suspend(self, pid: int) -> None:
        handle = _winapi.OpenProcess(processes.SUSPEND_RESUME, False, pid)
        self._suspended[pid] = handle
        if pid in self._all_pids():  # checked after opening, so the handle is of this very process
            api.NtSuspendProcess(handle)
        else:
            _winapi.CloseHandle(self._suspended.pop(pid))

    def _take(self, process: processes.Process) -> None:
        """Puts a process of the keeper's own user into a new Job Object of this tree."""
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
