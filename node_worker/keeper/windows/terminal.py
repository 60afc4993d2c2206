"""Refuses terminals, which only a Linux node has. `linux.terminal` describes the functions."""

import sys
from collections.abc import Sequence

from node_worker.keeper.account import SystemAccount
from node_worker.keeper.errors import LaunchError

assert sys.platform == "win32"

_REFUSAL = "a Windows node has no --pty"


def open_terminal(size: Sequence[int], account: SystemAccount) -> tuple[int, int]:
    raise LaunchError(_REFUSAL)


def resize_terminal(master: int, size: Sequence[int]) -> None:
    raise LaunchError(_REFUSAL)
