"""Slurm's lists of hosts, such as `n[01-03,7],m1`."""

from hopq.slurm.errors import SlurmError, quoted
from hopq.terminal.node_ranges import compress

__all__ = ["compress", "expand"]

_MOST = 65_536


def expand(text: str) -> list[str]:
    if not text:
        return []
    from hopq.specs import node_list  # it loads pydantic, which would slow every step

    try:
        return node_list.expand(text, _MOST)
    except node_list.TooManyNodes:
        raise SlurmError(f"{quoted(text)} names more than {_MOST:,} hosts") from None
    except ValueError:
        raise SlurmError(f"Invalid hostlist: {quoted(text)}") from None
