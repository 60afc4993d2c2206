"""Registers the worker as a Windows service, and speaks for it to the service manager."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from ctypes import wintypes

from hopq.errors import Refused
from hopq.services.plan import HOPQ, Plan

assert sys.platform == "win32"

NAME = "hopq-worker"

_OWN_PROCESS = 0x10
_STOPPED, _STOP_PENDING, _RUNNING = 1, 3, 4
_STOP, _INTERROGATE, _PRESHUTDOWN = 1, 4, 15
_ACCEPTS = 0x1 | 0x100  # a stop, and notice of a shutdown
_NOT_IMPLEMENTED = 120
_ACCESS_DENIED, _EXISTS = 5, 1073
_STOP_WITHIN_MS = 30_000

_Main = ctypes.WINFUNCTYPE(None, wintypes.DWORD, wintypes.LPVOID)
_Handler = ctypes.WINFUNCTYPE(
    wintypes.DWORD, wintypes.DWORD, wintypes.DWORD, wintypes.LPVOID, wintypes.LPVOID
)


class _Entry(ctypes.Structure):
    _fields_ = (("name", wintypes.LPWSTR), ("main", _Main))


def command_line(plan: Plan) -> str:
    words = [*HOPQ, "service", "run", "--home", str(plan.home.path), "--", *plan.flags]
    # The program is always quoted, or Windows would try each part of its path up to a space.
    return f'"{words[0]}" {subprocess.list2cmdline(words[1:])}'


def install(plan: Plan) -> str:
    """Returns its account. By default that is one of its own, since tasks run as it."""
    account = plan.user or f"NT SERVICE\\{NAME}"
    settings = ["binPath=", command_line(plan), "start=", "auto", "obj=", account]
    if _sc("create", NAME, *settings, harmless=_EXISTS):
        _sc("config", NAME, *settings)
    _sc("failure", NAME, "reset=", "86400", "actions=", "restart/5000")
    return account


def _sc(*words: str, harmless: int = 0) -> int:
    program = os.path.join(os.environ["SYSTEMROOT"], "System32", "sc.exe")
    done = subprocess.run([program, *words], capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode == _ACCESS_DENIED:
        raise Refused("only an administrator can install a service; use an elevated prompt")
    if done.returncode not in (0, harmless):
        said = " ".join(done.stdout.decode("oem", "replace").split())
        raise Refused(f"`sc {words[0]}` failed with {done.returncode}: {said}")
    return done.returncode


class Service:
    """The worker keeps the main thread, which alone takes signals; a stop arrives as SIGTERM."""

    def __init__(self) -> None:
        self._api = ctypes.WinDLL("advapi32", use_last_error=True)
        self._api.RegisterServiceCtrlHandlerExW.restype = wintypes.HANDLE
        self._handle: wintypes.HANDLE | None = None
        self._settled = threading.Event()
        self._is_shutting_down = False
        self._callbacks = _Main(self._begin), _Handler(self._control)  # must outlive the calls

    def run(self, work: Callable[[], object], at_shutdown: Callable[[], None]) -> None:
        """If `work` raises, no stop is reported, so that the manager restarts the service."""
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # until the worker has its own
        threading.Thread(target=self._dispatch, daemon=True).start()
        try:
            self._settled.wait()
            if self._handle is None:
                raise Refused(f"this is for the service manager; run `sc start {NAME}`")
            work()
        except SystemExit:
            pass
        if self._is_shutting_down:
            at_shutdown()
        self._report(_STOPPED)

    def _dispatch(self) -> None:
        self._api.StartServiceCtrlDispatcherW((_Entry * 2)(_Entry(NAME, self._callbacks[0])))
        self._settled.set()

    def _begin(self, _count: int, _words: int) -> None:
        if handle := self._api.RegisterServiceCtrlHandlerExW(NAME, self._callbacks[1], None):
            self._handle = wintypes.HANDLE(handle)
            self._report(_RUNNING)
        self._settled.set()

    def _control(self, control: int, _kind: int, _data: int, _context: int) -> int:
        if control not in (_STOP, _PRESHUTDOWN):
            return 0 if control == _INTERROGATE else _NOT_IMPLEMENTED
        self._is_shutting_down = control == _PRESHUTDOWN
        self._report(_STOP_PENDING)
        signal.raise_signal(signal.SIGTERM)
        return 0

    def _report(self, state: int) -> None:
        accepts = _ACCEPTS if state == _RUNNING else 0
        wait = _STOP_WITHIN_MS if state == _STOP_PENDING else 0
        status = (wintypes.DWORD * 7)(_OWN_PROCESS, state, accepts, 0, 0, 0, wait)
        self._api.SetServiceStatus(self._handle, status)
