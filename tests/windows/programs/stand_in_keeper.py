"""A keeper with one function replaced: GenerateConsoleCtrlEvent, which Wine lacks for CTRL_BREAK.

Windows delivers the event by starting a thread at CtrlRoutine in each process of the group that is
on the sender's console. This does the same, and takes a group to be its leader's descendants.
"""

import _winapi
import contextlib
import ctypes
import sys
from ctypes import c_size_t, c_void_p
from ctypes.wintypes import DWORD, HANDLE
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))

from node_worker.keeper import server
from node_worker.keeper.windows import api, console, processes

_CTRL_ROUTINE = ctypes.cast(ctypes.WinDLL("kernelbase").CtrlRoutine, c_void_p)
_start_thread = ctypes.WinDLL("kernel32").CreateRemoteThread
_start_thread.argtypes = HANDLE, c_void_p, c_size_t, c_void_p, c_void_p, DWORD, c_void_p
_start_thread.restype = HANDLE


def deliver(event, group):
    parents = {child[0]: parent[0] for child, parent in processes.parents().items()}

    def is_member(pid):
        return pid == group or (pid in parents and is_member(parents[pid]))

    for pid in [pid for pid in console.attached() if not group or is_member(pid)]:
        with (
            contextlib.suppress(OSError),
            api.closing(_winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, pid)) as process,
        ):
            _winapi.CloseHandle(_start_thread(process, None, 0, _CTRL_ROUTINE, event, 0, None) or 0)


api.GenerateConsoleCtrlEvent = deliver
server.main(*sys.argv[1:])
