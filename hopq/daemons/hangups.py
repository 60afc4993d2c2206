"""Tells the two meanings of SIGHUP apart: reload the settings, or the terminal has closed."""

import asyncio
import contextlib
import errno
import os
import signal
import sys
from collections.abc import Awaitable, Callable

_LOOK_EVERY = 1.0
_SETTLE = 0.3  # a closing terminal goes away just before its signal comes, or just after


class Hangups:
    """Handles SIGHUP from the moment at which it is made. Windows has no such signal."""

    def __init__(self) -> None:
        self._signalled = asyncio.Event()
        self._under_nohup = False
        if sys.platform != "win32":
            wake = asyncio.get_running_loop().call_soon_threadsafe
            before = signal.signal(signal.SIGHUP, lambda *_: wake(self._signalled.set))
            self._under_nohup = before == signal.SIG_IGN

    async def serve(self, reload: Callable[[], Awaitable[None]]) -> None:
        """Reloads at each signal. Returns if the process should end with its terminal."""
        if _has_terminal():
            await self._until_the_terminal_closes(reload)
            if self._signalled.is_set() and not self._under_nohup:
                return
            self._signalled.clear()
        while True:
            await self._signalled.wait()
            self._signalled.clear()
            await reload()

    async def _until_the_terminal_closes(self, reload: Callable[[], Awaitable[None]]) -> None:
        """Also notices a terminal that goes without a signal, as it does after `disown`."""
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY):
                    await self._signalled.wait()
            if self._signalled.is_set() or not _has_terminal():
                await asyncio.sleep(_SETTLE)
                if not _has_terminal():
                    return
                self._signalled.clear()
                await reload()


def _has_terminal() -> bool:
    if sys.platform == "win32":
        return False
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK))
    except OSError as error:
        return error.errno in (errno.EMFILE, errno.ENFILE)  # those say nothing about the terminal
    return True
