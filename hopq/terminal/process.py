"""How a command behaves as a process: its standard streams, its signals and its exit status."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator

# As in a shell: 128 plus the number of the signal.
INTERRUPTED = 130
PIPE_CLOSED = 141


@contextlib.contextmanager
def tolerant_streams() -> Iterator[None]:
    """Lets a command run with stdout or stderr closed, and exit quietly on a broken pipe."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # it was closed, as by >&-
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    yield
    try:
        sys.stdout.flush()
    except OSError:  # Python flushes again when it exits, and would print that error
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def interrupt_on_termination(*others: str) -> None:
    """Makes SIGTERM and the loss of the terminal raise KeyboardInterrupt, as Ctrl-C does.

    Under `nohup`, SIGHUP stays ignored. `others` names further signals.
    """
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK", *others):
        number = getattr(signal, name, None)
        if number and (name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN):
            signal.signal(number, signal.default_int_handler)
