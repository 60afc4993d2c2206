"""The errors of Slurm's commands, and Slurm's words for them."""

import os

from hopq.errors import HopqError, Unreachable

# Where the rules are that Slurm's commands would change, or that were put in hopq-slurm.toml.
IN_THE_SETTINGS = (
    "partitions and projects are declared in the scheduler's settings file, "
    "which `hopq reload` applies"
)


class SlurmError(HopqError):
    """An error that is printed as `sbatch: error: MESSAGE`, or with `bare` as just the message."""

    def __init__(self, message: str, status: int = 1, *, bare: bool = False) -> None:
        super().__init__(message)
        self.exit_status = status
        self.bare = bare


def chosen_status(variable: str) -> int:
    """Returns the exit status that a variable such as SLURM_EXIT_ERROR chooses, or else 1."""
    text = os.environ.get(variable, "")
    return int(text) if text in map(str, range(1, 256)) else 1


def quoted(text: str) -> str:
    """Quotes a user's text for an error message, shortened and with control codes escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def unreachable(error: Unreachable) -> str:
    """Describes an outage in Slurm's words, by which tools tell an outage from a refusal."""
    return f"Unable to contact slurm controller (connect failure): {error}"
