"""This process's terminal on a POSIX system. `windows` has a class with the same methods."""

import contextlib
import os
import select
import sys
import termios
import tty

assert sys.platform != "win32"

_STDIN, _STDOUT = 0, 1
_READ_BYTES = 2**14


class Device:
    """Stdin and stdout, either of which may be a terminal, a pipe or a file."""

    def __init__(self) -> None:
        self.has_keyboard, self.has_screen = os.isatty(_STDIN), os.isatty(_STDOUT)
        self._modes = termios.tcgetattr(_STDIN) if self.has_keyboard else None

    def make_raw(self) -> None:
        """Lets every key through as it is. What has been typed already is kept."""
        if self.has_keyboard:
            tty.setraw(_STDIN, termios.TCSANOW)

    def restore(self) -> None:
        if self._modes:
            with contextlib.suppress(termios.error):  # the terminal has been closed
                termios.tcsetattr(_STDIN, termios.TCSANOW, self._modes)

    def read(self, timeout: float) -> bytes | None:
        """Returns the next keys, None if there are none in time, or nothing at the input's end."""
        try:
            if select.select([_STDIN], [], [], timeout)[0]:
                return os.read(_STDIN, _READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            return b""
        return None

    def write(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(_STDOUT, data) :]
            except BlockingIOError:  # another program has left the terminal non-blocking
                select.select([], [_STDOUT], [])
