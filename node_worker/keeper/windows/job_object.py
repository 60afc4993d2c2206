"""A Job Object: processes that cannot leave it, and that die when the keeper's handle closes."""

import _winapi
import ctypes
import functools
import sys
from ctypes.wintypes import DWORD

from node_worker.keeper.windows import api, processes

assert sys.platform == "win32"

_ACCOUNTING = 1
_PROCESS_LIST = 3
_EXTENDED_LIMITS = 9
_DIE_ON_UNHANDLED_EXCEPTION = 0x0400  # or a crash would wait for someone to close its dialog
_KILL_ON_CLOSE = 0x2000
_TICKS_PER_SECOND = 10_000_000


class JobObject:
    def __init__(self) -> None:
        self.handle = api.CreateJobObject(None, None)
        limits = api.JobLimits(flags=_KILL_ON_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
        api.SetInformationJobObject(
            self.handle, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
        )

    def add(self, process_handle: int) -> None:
        api.AssignProcessToJobObject(self.handle, process_handle)

    def pids(self) -> list[int]:
        room = 64
        while True:
            answer = _process_list(room)()
            try:
                self._query(_PROCESS_LIST, answer)
            except OSError as error:
                if error.winerror != _winapi.ERROR_MORE_DATA:
                    raise
            else:
                if answer.listed < room:
                    return list(answer.pids[: answer.listed])
            room *= 4

    def is_empty(self) -> bool:
        return not self._accounting().active_processes

    def cpu_time(self) -> float:
        used = self._accounting()
        return float(used.user_time + used.kernel_time) / _TICKS_PER_SECOND

    def peak_memory(self) -> int:
        """The most that its processes have had committed, all together."""
        limits = api.JobLimits()
        self._query(_EXTENDED_LIMITS, limits)
        return int(limits.peak_job_memory)

    def kill(self) -> None:
        api.TerminateJobObject(self.handle, processes.KILLED)

    def close(self) -> None:
        _winapi.CloseHandle(self.handle)

    def _accounting(self) -> api.JobAccounting:
        used = api.JobAccounting()
        self._query(_ACCOUNTING, used)
        return used

    def _query(self, kind: int, answer: ctypes.Structure) -> None:
        api.QueryInformationJobObject(
            self.handle, kind, ctypes.byref(answer), ctypes.sizeof(answer), None
        )


@functools.cache
def _process_list(room: int) -> type[ctypes.Structure]:
    class ProcessList(ctypes.Structure):
        _fields_ = (("total", DWORD), ("listed", DWORD), ("pids", ctypes.c_size_t * room))

    return ProcessList
