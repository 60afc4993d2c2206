"""Runs the processes of one step, passes signals on to them, and tells how they ended."""

import contextlib
import errno
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

from hopq.slurm.mapping.signals import PROXY_SIGNAL

assert sys.platform == "linux"

_PROXY_SIGNAL = signal.Signals[f"SIG{PROXY_SIGNAL}"]
_PASSED_ON = {signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
_FATAL = {signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}  # for the step, as in Slurm
_HANDLED = {signal.SIGCHLD, _PROXY_SIGNAL, *_PASSED_ON, *_FATAL}
_KILL_WAIT = 30.0
_NEVER = float("inf")


class Outcome(NamedTuple):
    """How a step ended, and what its ranks used."""

    exit_code: int  # the highest of any rank
    signal: int  # likewise, or 0
    cpu_time: float
    peak_memory: int  # in bytes, of the largest process


class Ranks:
    """The processes of one step. Each rank leads a process group of its own.

    `step` is the step's id, such as `12.0`. `keeper` is the pid from which hopq's signals to the
    job come. `warning` is the signal that the ranks get when the proxy signal arrives, or 0.
    """

    def __init__(self, step: str, node: str, keeper: int, warning: int) -> None:
        self._step = step
        self._node = node
        self._keeper = keeper
        self._warning = warning
        self._alive: dict[int, int] = {}  # pid: rank
        self._groups: list[int] = []
        self._on_terminal: int | None = None  # the pid of the rank that has the terminal
        self._endings: dict[int, int] = {}  # rank: its exit code, or its signal negated
        # Signals are blocked before any thread starts, so that only `wait` receives them, and
        # learns who sent them.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED)

    def start(
        self,
        rank: int,
        command: Sequence[str],
        env: Mapping[str, str],
        streams: Sequence[int],
        cpus: Sequence[int],
        takes_terminal: bool = False,
    ) -> None:
        """Starts a rank, confined to `cpus` if there are any. No thread may have started yet.

        With `takes_terminal`, the rank becomes the foreground of srun's terminal until it ends.
        """
        if takes_terminal:
            # This lets srun take the terminal back. It also tells a keeper that is stopping the
            # job not to wait for srun before it hangs up on the rank, which may be a shell.
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        try:
            pid = _spawn(command, env, streams, cpus, takes_terminal)
        except OSError as error:
            complain(f"execve(): {command[0]!r}: {error.strerror}")
            self._endings[rank] = error.errno or 1
        else:
            self._alive[pid] = rank
            self._groups.append(pid)
            if takes_terminal:
                self._on_terminal = pid

    def wait(self, seconds: float | None, kill_on_bad_exit: bool, linger: int | None) -> None:
        """Waits until every rank has ended, enforcing the time limit of `seconds`.

        `linger` is the time that the other ranks get after the first one has ended.
        """
        deadline, next_signal = time.monotonic() + (seconds or _NEVER), signal.SIGTERM
        limit = time.strftime("%FT%T", time.localtime(time.time() + (seconds or 0)))
        why = f"*** STEP {self._step} ON {self._node} CANCELLED AT {limit} DUE TO TIME LIMIT ***"
        while self._note_endings():
            if kill_on_bad_exit and any(self._endings.values()):
                self._signal(signal.SIGKILL)
            if linger and self._endings and time.monotonic() + linger < deadline:
                deadline, next_signal = time.monotonic() + linger, signal.SIGKILL
                why = f"First task exited {linger}s ago"
            info = signal.sigtimedwait(_HANDLED, min(max(deadline - time.monotonic(), 0), 86_400))
            if info is not None:
                self._handle_signal(info.si_signo, info.si_pid)
            elif time.monotonic() >= deadline:
                if why:
                    complain(why)
                self._signal(next_signal)
                deadline, next_signal = time.monotonic() + _KILL_WAIT, signal.SIGKILL
                why, linger = "", None
        self.kill_all()

    def kill_all(self) -> None:
        """Kills every process in the ranks' groups."""
        self._signal(signal.SIGKILL)

    def report(self) -> int:
        """Prints which ranks failed, and returns the highest exit status."""
        from hopq.slurm.notation.hostlist import compress

        for ending in sorted(set(self._endings.values()) - {0}):
            ranks = [str(rank) for rank, each in sorted(self._endings.items()) if each == ending]
            how = signal.strsignal(-ending) if ending < 0 else f"Exited with exit code {ending}"
            which = f"task{'s' * (len(ranks) > 1)} {compress(ranks).strip('[]')}"
            complain(f"{self._node}: {which}: {how}")
        return max(128 - each if each < 0 else each for each in self._endings.values())

    def _handle_signal(self, number: int, sender: int) -> None:
        if sender == self._keeper:  # the keeper has signaled the ranks too
            if number == _PROXY_SIGNAL and self._warning:
                self._signal(self._warning)
        elif number in _FATAL:
            self._signal(signal.SIGKILL)
        elif number in _PASSED_ON:
            self._signal(number)

    def _note_endings(self) -> bool:
        """Records the ranks that have ended, and returns whether any is still alive.

        They stay zombies until `collect`, so that their process groups' ids cannot be reused.
        """
        for pid in list(self._alive):
            if pid == self._on_terminal:
                _undo_ctrl_z(pid)
            if ended := os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                exited = ended.si_code == os.CLD_EXITED
                self._endings[self._alive.pop(pid)] = ended.si_status * (1 if exited else -1)
                if pid == self._on_terminal:
                    with contextlib.suppress(OSError):  # the terminal may have been closed
                        os.tcsetpgrp(0, os.getpgrp())
        return bool(self._alive)

    def _signal(self, number: int) -> None:
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def collect(self) -> Outcome:
        """Reaps the ranks, which adds their CPU time to this process's and so to the job's."""
        used = [os.wait4(pid, 0)[2] for pid in self._groups]
        return Outcome(
            exit_code=max(0, *self._endings.values()),
            signal=-min(0, *self._endings.values()),
            cpu_time=sum(each.ru_utime + each.ru_stime for each in used),
            peak_memory=1024 * max((each.ru_maxrss for each in used), default=0),
        )


def complain(message: str) -> None:
    with contextlib.suppress(OSError):
        print(f"srun: error: {message}", file=sys.stderr, flush=True)


def _undo_ctrl_z(pid: int) -> None:
    """Continues a rank that Ctrl-Z has stopped, since no shell is there to do that."""
    with contextlib.suppress(OSError):  # it has ended
        stopped = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG)
        if stopped and stopped.si_status == signal.SIGTSTP:
            os.killpg(pid, signal.SIGCONT)


def _spawn(
    command: Sequence[str],
    env: Mapping[str, str],
    streams: Sequence[int],
    cpus: Sequence[int],
    takes_terminal: bool,
) -> int:
    # Only a fork can put the rank's own pid in its environment. A shell in between could too, but
    # it would drop or rewrite other variables.
    program = _find(command[0])
    if (pid := os.fork()) == 0:
        _become_rank(program, command, env, streams, cpus, takes_terminal)
    with contextlib.suppress(OSError):  # both sides do this, since either may run first
        os.setpgid(pid, pid)
    return pid


def _become_rank(
    program: str,
    command: Sequence[str],
    env: Mapping[str, str],
    streams: Sequence[int],
    cpus: Sequence[int],
    takes_terminal: bool,
) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        if takes_terminal:
            os.tcsetpgrp(0, os.getpid())
            signal.signal(signal.SIGTTOU, signal.SIG_DFL)
        for number, end in enumerate(streams):
            if end != number:
                os.dup2(end, number)
        if cpus:
            os.sched_setaffinity(0, cpus)
        for each in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGQUIT):
            signal.signal(each, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        env = {**env, "SLURM_TASK_PID": str(os.getpid())}
        try:
            os.execve(program, [program, *command[1:]], env)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
        from node_worker.keeper.linux.launch import shell_for  # importing this is slow

        shell = shell_for(env)  # for a script with no #! line
        os.execve(shell[0], [*shell, program, *command[1:]], env)
    except OSError as error:
        complain(f"execve(): {command[0]!r}: {error.strerror}")
        status = error.errno or 1
    finally:
        os._exit(status)


def _find(program: str) -> str:
    """Looks for a program on srun's own PATH, and then in the step's folder."""
    folders = [""] if "/" in program else [*os.get_exec_path(), "."]
    files = list(filter(os.path.isfile, (os.path.join(folder, program) for folder in folders)))
    for file in files:
        if os.access(file, os.X_OK):
            return file
    problem = errno.EACCES if files else errno.ENOENT
    raise OSError(problem, os.strerror(problem))
