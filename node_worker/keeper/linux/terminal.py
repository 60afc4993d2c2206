"""Pseudo-terminals, and what a stop or a freeze must do for the shells that run on them.

The keeper holds a terminal's *master*, where it reads what is shown and writes what is typed. The
command has the *slave* as its three streams, and as the controlling terminal of its session.
"""

import fcntl
import os
import signal
import struct
import sys
import termios
import time
from collections.abc import Iterable, Sequence

from node_worker.keeper.account import SystemAccount
from node_worker.keeper.linux import procfs
from node_worker.keeper.linux.procfs import Stat

assert sys.platform != "win32"

_IUTF8 = 0o40000  # the erase key removes a whole character; `termios` has this from Python 3.13


def open_terminal(size: Sequence[int], account: SystemAccount) -> tuple[int, int]:
    """Returns the master and the slave of a new terminal, with these rows and columns.

    Only the account may open the slave by its name. Raises OSError or LaunchError.
    """
    master, slave = os.openpty()
    try:
        os.fchmod(slave, 0o600)
        account.give_pipe(slave)
        modes = termios.tcgetattr(slave)
        modes[0] |= _IUTF8
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        resize_terminal(master, size)
    except OSError:
        os.close(master)
        os.close(slave)
        raise
    return master, slave


def resize_terminal(master: int, size: Sequence[int]) -> None:
    """Sets the rows and columns. If they change, the kernel sends SIGWINCH to the foreground."""
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", *size, 0, 0))


def take_control() -> None:
    """Makes stdin the controlling terminal of this process, which must lead a new session."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


def _is_shell(pid: int) -> bool:
    """A shell with job control ignores SIGTTOU, so that it can take the terminal back."""
    return procfs.ignores(pid, signal.SIGTTOU)


class HangUp:
    """Says when to send SIGHUP to a task on a terminal, after the stop signal.

    An interactive shell ignores SIGTERM, and would sit out the whole grace period. It exits on
    SIGHUP, but passes that on to its jobs, which may be saving their work. So the hang-up waits for
    every process other than a shell that had the stop signal.
    """

    def __init__(self, signaled: Iterable[Stat]) -> None:
        self._awaited = [each.process for each in signaled]

    def is_due(self) -> bool:
        # A shell that is only just starting is not known for one at first.
        while self._awaited:
            if procfs.is_alive(last := self._awaited[-1]) and not _is_shell(last[0]):
                return False
            self._awaited.pop()
        return True


def hang_up_shells(members: Iterable[Stat]) -> None:
    """Repeats SIGHUP for shells alone. bash can miss a SIGHUP that comes just as its job exits."""
    for each in members:
        if _is_shell(each.pid):
            procfs.send(each.process, signal.SIGHUP)


def let_shell_stop(pid: int, deadline: float) -> None:
    """Waits until a shell has acted on SIGSTOP. Returns at once for any other process.

    A shell that saw its job stop first would take the terminal from that job, as after Ctrl-Z.
    """
    if _is_shell(pid):
        while procfs.state(pid) in ("R", "S") and procfs.clock() < deadline:
            time.sleep(0.001)
