"""All the processes beneath a keeper, and those that its task has adopted.

The keeper is a child subreaper, so a process that loses its parent becomes the keeper's child.
Neither `setsid` nor a double fork leads out, and the tree is empty exactly when the keeper has no
child left.
"""

import contextlib
import errno
import os
import signal
import sys

from node_worker.keeper.lines import Line
from node_worker.keeper.linux import procfs
from node_worker.keeper.linux.cgroup import Cgroup
from node_worker.keeper.linux.procfs import Process, Stat

assert sys.platform != "win32"

_SHELL = "/bin/sh"
_DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_FREEZE_ROUNDS = 100
# What a task would otherwise inherit as ignored, from Python or from whoever started the worker.
_RESET_SIGNALS = [
    number
    for number in signal.valid_signals()
    if number in (signal.SIGPIPE, signal.SIGXFSZ) or signal.getsignal(number) == signal.SIG_IGN
]


class Tree:
    def __init__(self, cgroup: Cgroup | None) -> None:
        self._cgroup = cgroup
        self._has_children = False
        self._adopted: set[Process] = set()
        self._stopped: list[Process] = []
        self._cgroup_frozen = False
        self._cpu_time = 0.0
        self._peak_memory = 0

    def spawn(self, command: str | list[str], env: dict[str, str], out: int, err: int) -> int:
        """In the current folder, and in a session of its own. A string is for the shell."""
        argv = [_SHELL, "-c", command] if isinstance(command, str) else command
        program = _find_program(argv[0], env.get("PATH", _DEFAULT_PATH))
        self._set_cgroup_frozen(False)
        with self._cgroup.entered() if self._cgroup else contextlib.nullcontext():
            try:
                pid = _spawn(program, argv, env, out, err)
            except OSError as error:
                if error.errno == errno.ENOENT:
                    _blame_interpreter(program)
                if error.errno != errno.ENOEXEC or _looks_binary(program):
                    raise
                pid = _spawn(_SHELL, [_SHELL, program, *argv[1:]], env, out, err)  # no #! line
        self._has_children = True
        return pid

    def reap(self) -> list[tuple[int, int | None, int | None]]:
        """The pid, exit code and signal of each child that has ended since the last call."""
        ended: list[tuple[int, int | None, int | None]] = []
        while self._has_children and len(ended) < 1_000:  # a fork loop must not keep it here
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self._has_children = False
                break
            if not pid:
                break
            self._cpu_time += usage.ru_utime + usage.ru_stime
            self._peak_memory = max(self._peak_memory, usage.ru_maxrss * 1024)
            code = os.waitstatus_to_exitcode(status)
            ended.append((pid, code, None) if code >= 0 else (pid, None, -code))
        return ended

    def alive(self) -> bool:
        return bool(self._trace_adopted()) or self._has_children

    def poll_interval(self, stopping: bool) -> float:
        """An adopted process sends no SIGCHLD, and its children must be seen before it ends."""
        if not self._adopted:
            return 1.0
        return 0.01 if stopping else 0.2

    def pids(self) -> list[int]:
        return [each.pid for each in self._members()]

    def signal(self, name: str, *, wake: bool = False) -> None:
        number = getattr(signal, f"SIG{name}", signal.SIGTERM)  # BREAK is Windows's word for it
        for each in self._members():
            procfs.send(each.process, number)
            if wake and each.state == "T":  # or it could not act on the signal
                procfs.send(each.process, signal.SIGCONT)

    def kill(self) -> None:
        adopted = self._trace_adopted()
        if self._cgroup:
            self._cgroup.kill()
        kill_descendants()
        for each in adopted:
            procfs.kill(each.process)

    def freeze(self) -> None:
        frozen = self._cgroup.pids() if self._set_cgroup_frozen(True) and self._cgroup else set()
        seen: set[Process] = set()
        for _ in range(_FREEZE_ROUNDS):  # until no new process has appeared
            fresh = [m for m in self._members() if m.process not in seen and m.pid not in frozen]
            if not fresh:
                return
            for each in fresh:
                seen.add(each.process)
                if each.state != "T":  # one that was stopped already stays so after the thaw
                    self._stopped.append(each.process)
                    procfs.send(each.process, signal.SIGSTOP)

    def thaw(self) -> None:
        # Children first, or a shell would wake to find its child stopped, and go on without it.
        while self._stopped:
            procfs.send(self._stopped.pop(), signal.SIGCONT)
        self._set_cgroup_frozen(False)

    def adopt(self, pid: int) -> Process:
        found = procfs.stat(pid)
        if found is None or found.is_dead:
            raise OSError(errno.ESRCH, "there is no such process")
        if _real_user(pid) != os.getuid():
            raise OSError(errno.EPERM, "it belongs to another user")
        ancestor = procfs.stat(os.getpid())
        while ancestor:
            if ancestor.pid == pid:
                raise OSError(errno.EPERM, "the task itself runs beneath it")
            ancestor = procfs.stat(ancestor.parent)
        if pid == 1 or not found.group:  # the kernel's threads are in no group
            raise OSError(errno.EPERM, "it is part of the system")
        self._adopted.add(found.process)
        return found.process

    def finish(self) -> Line:
        """What the attempt used. The tree is then ready for the next."""
        usage = {"cpu_time": round(self._cpu_time, 6), "peak_memory": self._peak_memory}
        self._cpu_time, self._peak_memory = 0.0, 0
        self._stopped.clear()
        self._adopted.clear()
        return usage

    def _members(self) -> list[Stat]:
        found = {
            each.pid: each for each in procfs.descendants([os.getpid()]) + self._trace_adopted()
        }
        return [each for each in found.values() if not each.is_dead]

    def _trace_adopted(self) -> list[Stat]:
        if not self._adopted:
            return []
        known = sorted(
            filter(None, map(procfs.current, self._adopted)), key=lambda each: each.start
        )
        known += [each for each in procfs.descendants(k.pid for k in known) if not each.is_dead]
        self._adopted = {each.process for each in known}
        return known

    def _set_cgroup_frozen(self, frozen: bool) -> bool:
        if self._cgroup and frozen != self._cgroup_frozen and self._cgroup.set_frozen(frozen):
            self._cgroup_frozen = frozen
        return self._cgroup_frozen


def kill_descendants() -> None:
    """One round. The caller is a subreaper, and repeats it until it has no child left."""
    me = os.getpid()
    found = procfs.descendants([me])
    # A whole group dies at once, however fast it forks. Until it is reaped, even a dead child
    # keeps its group's id from being reused, and only its own session can have joined that group.
    for group in {each.group for each in found if each.parent == me} - {os.getpgrp()}:
        if group > 1:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
    for each in found:
        procfs.kill(each.process)


def _spawn(program: str, argv: list[str], env: dict[str, str], out: int, err: int) -> int:
    streams = [(os.POSIX_SPAWN_DUP2, out, 1), (os.POSIX_SPAWN_DUP2, err, 2)]
    return os.posix_spawn(
        program,
        argv,
        env,
        file_actions=streams,
        setsid=True,
        setsigdef=_RESET_SIGNALS,
        setsigmask=(),
    )


def _find_program(name: str, path: str) -> str:
    """As a shell would, on the task's own PATH."""
    if "/" in name:
        return name
    candidates = [os.path.join(folder or ".", name) for folder in path.split(":")]
    files = filter(os.path.isfile, candidates)
    first = None
    for file in files:
        if os.access(file, os.X_OK):
            return file
        first = first or file
    if first:
        return first  # to fail with the system's own words
    raise FileNotFoundError(errno.ENOENT, "no such program on the task's PATH")


def _head(program: str) -> bytes:
    try:
        with open(program, "rb") as file:
            return file.readline(256)
    except OSError:
        return b""


def _looks_binary(program: str) -> bool:
    head = _head(program)
    if head.startswith(b"\xef\xbb\xbf#!"):
        raise OSError(errno.ENOEXEC, "it starts with a byte order mark, which hides its #! line")
    return b"\0" in head


def _blame_interpreter(program: str) -> None:
    """The system says that a script is missing when it is the interpreter that is."""
    head = _head(program)
    if head.startswith(b"#!") and head.endswith(b"\r\n"):
        raise OSError(errno.ENOEXEC, "it has Windows line endings (CRLF), which spoil its #! line")
    if head.startswith(b"#!"):
        interpreter = os.fsdecode(head[2:].strip())
        raise FileNotFoundError(errno.ENOENT, f"its interpreter {interpreter!r} is missing")


def _real_user(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as file:
        return next(int(line.split()[1]) for line in file if line.startswith(b"Uid:"))
