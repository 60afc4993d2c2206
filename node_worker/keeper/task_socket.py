"""The socket on which a task that runs as another user reaches its keeper."""

import contextlib
import os
import socket
from collections.abc import Callable
from functools import partial

from node_worker.keeper import lines, system
from node_worker.keeper.account import SystemAccount
from node_worker.keeper.protocol import AdoptedLine, AdoptLine, SrunLine

_MAX_CALLERS = 32
_MAX_REQUEST_BYTES = 1_024


class TaskSocket:
    """Takes `adopt` requests and the notes of `srun` from one user, and nothing else.

    That user must not reach the control socket, whose orders a keeper carries out as root. Callers
    are not trusted here: none can make the keeper wait, or make it use more than a little memory.
    """

    def __init__(
        self,
        path: str,
        account: SystemAccount,
        loop: system.Loop,
        adopt: Callable[[AdoptLine], AdoptedLine],
        note_srun: Callable[[SrunLine], None],
    ) -> None:
        self.path, self.uid = path, account.uid
        self._loop = loop
        self._adopt = adopt
        self._note_srun = note_srun
        self._callers: list[socket.socket] = []  # oldest first
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        umask = os.umask(0o177)
        try:
            self._listener = system.listen(path)
        finally:
            os.umask(umask)
        account.give(path)
        self._listener.setblocking(False)
        loop.watch(self._listener, self._accept)

    def close(self) -> None:
        while self._callers:
            self._drop(self._callers[0])
        self._loop.forget(self._listener)
        self._listener.close()
        with contextlib.suppress(OSError):
            os.unlink(self.path)

    def _accept(self) -> None:
        if caller := system.accept(self._listener):
            caller.setblocking(False)
            self._callers.append(caller)
            self._loop.watch(caller, partial(self._serve, caller))
            if len(self._callers) > _MAX_CALLERS:
                self._drop(self._callers[0])

    def _serve(self, caller: socket.socket) -> None:
        """Answers the first line of a single read, and hangs up."""
        with contextlib.suppress(OSError):
            data = caller.recv(_MAX_REQUEST_BYTES)
            for line in lines.LineReader[AdoptLine | SrunLine]().feed(data)[:1]:
                if line["op"] == "adopt":
                    caller.send(lines.pack(self._adopt(line)))
                elif line["op"] == "srun":
                    self._note_srun(line)
        self._drop(caller)

    def _drop(self, caller: socket.socket) -> None:
        self._callers.remove(caller)
        self._loop.forget(caller)
        caller.close()
