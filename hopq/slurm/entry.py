"""The entry point of the installed programs. It runs a command, and prints its errors."""

import contextlib
import sys
from importlib import import_module
from typing import NoReturn

from hopq.errors import HopqError, Unreachable
from hopq.slurm.commands import unavailable
from hopq.slurm.errors import SlurmError, chosen_status, unreachable
from hopq.startup import own_process
from hopq.terminal.process import INTERRUPTED, PIPE_CLOSED, tolerant_streams

# Each is a module in `commands`, with `main(words) -> int`.
PROGRAMS = (
    "sbatch",
    "srun",
    "salloc",
    "squeue",
    "sacct",
    "scancel",
    "scontrol",
    "sinfo",
    "sacctmgr",
    "sshare",
    "sreport",
    "seff",
    "sstat",
)


def run(program: str) -> NoReturn:
    """Runs one of Slurm's commands, and exits. Installed programs import this function by name."""
    with own_process():
        with tolerant_streams():
            status = _run(program)
        sys.exit(status)


def _run(program: str) -> int:
    for name in ("stdout", "stderr"):
        getattr(sys, name).reconfigure(errors="backslashreplace")
    try:
        if program in unavailable.INSTEAD:
            raise unavailable.error(program)
        status: int = import_module(f"hopq.slurm.commands.{program}").main(sys.argv[1:])
        sys.stdout.flush()
    except HopqError as error:
        status = error.exit_status if isinstance(error, SlurmError) else 1
        status = _error_status(program) if status == 1 else status
        _complain(program, error)
    except KeyboardInterrupt:
        status = INTERRUPTED
    except BrokenPipeError:
        status = PIPE_CLOSED
    except OSError as error:
        status = _error_status(program)
        where = f"{error.filename!r}: " if error.filename else ""
        _complain(program, SlurmError(f"{where}{error.strerror or error}"))
    return status


def _error_status(program: str) -> int:
    """Returns the exit status for the command's own errors, which SLURM_EXIT_ERROR may choose."""
    return chosen_status("SLURM_EXIT_ERROR") if program in ("sbatch", "srun", "salloc") else 1


def _complain(program: str, error: HopqError) -> None:
    from broker.protocol.text import printable

    prefix = "" if isinstance(error, SlurmError) and error.bare else f"{program}: error: "
    text = unreachable(error) if isinstance(error, Unreachable) else str(error)
    with contextlib.suppress(OSError):
        sys.stderr.write("".join(f"{prefix}{printable(line)}\n" for line in text.split("\n")))
        sys.stderr.flush()
