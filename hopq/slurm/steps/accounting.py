"""Tells the task's keeper of a step's start and end, so that `sacct` and `sstat` can list it.

The keeper adds the steps to the attempt's result. A step runs whether or not it can be recorded.
"""

import contextlib
import os
import socket
from collections.abc import Mapping

from hopq.slurm.steps.ranks import Outcome
from node_worker.keeper import lines
from node_worker.keeper.linux.control_socket import connect
from node_worker.keeper.protocol import SrunLine

_NAME_CHARS = 64  # so that the line fits in the one read that a keeper makes
_PATIENCE = 2.0


class StepAccount:
    """The record of the step that this process runs."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._keeper = environment.get("HOPQ_KEEPER")

    def begin(self, number: int, name: str, cpus: int, ranks: int) -> None:
        line: SrunLine = {"op": "srun", "pid": os.getpid(), "name": name[:_NAME_CHARS]}
        self._tell({**line, "number": number, "cpus": cpus, "ranks": ranks})

    def end(self, outcome: Outcome) -> None:
        self._tell(
            {
                "op": "srun",
                "pid": os.getpid(),
                "exit_code": outcome.exit_code,
                "signal": outcome.signal,
                "cpu_time": outcome.cpu_time,
                "peak_memory": outcome.peak_memory,
            }
        )

    def _tell(self, line: SrunLine) -> None:
        """Waits until the keeper hangs up, or the job might end before the keeper has the line."""
        if not self._keeper:
            return
        with contextlib.suppress(OSError), connect(self._keeper) as keeper:
            keeper.settimeout(_PATIENCE)
            keeper.sendall(lines.pack(line))
            keeper.shutdown(socket.SHUT_WR)
            keeper.recv(1)
