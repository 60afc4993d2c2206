"""Takes the user's terminal over for a session, and gives it back as it was."""

import contextlib
import sys
from typing import Self

from broker.protocol.text import printable
from node_worker.keeper.screen_modes import ScreenModes

if sys.platform == "win32":
    from hopq.client.tty.windows import Device
else:
    from hopq.client.tty.posix import Device


class LocalTerminal:
    """This process's stdin and stdout. Within its context, a terminal among them is raw."""

    def __init__(self) -> None:
        self._device = Device()
        self.has_keyboard = self._device.has_keyboard
        self.read = self._device.read
        self._modes = ScreenModes()

    def __enter__(self) -> Self:
        try:
            self._device.make_raw()
        except BaseException:
            self._device.restore()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            with contextlib.suppress(OSError):  # the terminal has been closed
                self.leave_modes()
        finally:
            self._device.restore()

    def show(self, output: bytes) -> None:
        """Writes output of the node's terminal."""
        self._modes.follow(output)
        self._device.write(output)

    def leave_modes(self) -> None:
        """Switches off the modes that the output has left on."""
        if self._device.has_screen:
            self.show(self._modes.codes_to_leave())

    def say(self, message: str) -> None:
        """Writes a line of hopq's own to stderr, in the middle of a session. Any thread may."""
        with contextlib.suppress(OSError):
            sys.stderr.write(f"\r\nhopq: {printable(message)}\r\n")
            sys.stderr.flush()
