"""What keepers and workers need of the operating system, under one set of names.

`linux` and `windows` each provide all of these, with the same signatures. mypy checks the callers
against each of the two in turn. The docstrings in `linux` describe what both have in common.
"""

import sys

if sys.platform == "win32":
    from node_worker.keeper.windows.control_socket import accept, connect, listen
    from node_worker.keeper.windows.cpu_claims import CpuClaims
    from node_worker.keeper.windows.guard import contain, release, start_keeper, sweep
    from node_worker.keeper.windows.loop import Loop
    from node_worker.keeper.windows.processes import (
        Process,
        boot_id,
        clock,
        identify,
        is_alive,
        kill,
        terminate,
    )
    from node_worker.keeper.windows.terminal import open_terminal, resize_terminal
    from node_worker.keeper.windows.tree import Tree
    from node_worker.keeper.windows.users import find_account
else:
    from node_worker.keeper.linux.accounts import find_account
    from node_worker.keeper.linux.control_socket import accept, connect, listen
    from node_worker.keeper.linux.cpu_claims import CpuClaims
    from node_worker.keeper.linux.guard import contain, release, start_keeper, sweep
    from node_worker.keeper.linux.loop import Loop
    from node_worker.keeper.linux.procfs import (
        Process,
        boot_id,
        clock,
        identify,
        is_alive,
        kill,
        terminate,
    )
    from node_worker.keeper.linux.terminal import open_terminal, resize_terminal
    from node_worker.keeper.linux.tree import Tree

__all__ = [
    "CpuClaims",
    "Loop",
    "Process",
    "Tree",
    "accept",
    "boot_id",
    "clock",
    "connect",
    "contain",
    "find_account",
    "identify",
    "is_alive",
    "kill",
    "listen",
    "open_terminal",
    "release",
    "resize_terminal",
    "start_keeper",
    "sweep",
    "terminate",
]
