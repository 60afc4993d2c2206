"""A user's terminal for tests: a real pseudo-terminal, and a screen that shows its output."""

import contextlib
import fcntl
import os
import select
import struct
import termios

import pyte

from tests.support.waiting import PATIENCE, until


class Terminal:
    """Runs one command at a time. `start` takes a function like `Cluster.spawn`."""

    def __init__(self, rows=24, columns=80):
        self._master, self._slave = os.openpty()
        self.screen = pyte.Screen(columns, rows)
        self._emulator = pyte.ByteStream(self.screen)
        self.output = b""
        self.resize(rows, columns)
        self._first_modes = termios.tcgetattr(self._slave)
        self.process = None

    def close(self):
        """Closes the window, which hangs the command up."""
        if self._master is not None:
            os.close(self._master)
            os.close(self._slave)
            self._master = None

    def start(self, spawn, *words, **options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        self.process = spawn(*words, prefix=("setsid", "--ctty"), **streams, **options)
        return self

    def type(self, keys):
        os.write(self._master, keys.encode())

    def resize(self, rows, columns):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    @property
    def text(self):
        while select.select([self._master], [], [], 0)[0]:
            data = os.read(self._master, 2**16)
            self.output += data
            with contextlib.suppress(TypeError):  # pyte fails on some codes that it does not know
                self._emulator.feed(data)
        return "\n".join(line.rstrip() for line in self.screen.display)

    def shows(self, text):
        """Waits until the text is on the screen. It may run over the end of a line."""
        try:
            until(lambda: text in self.text or text in "".join(self.screen.display))
        except AssertionError:
            raise AssertionError(f"{text!r} is not on this screen:\n{self.text}") from None

    def ends(self):
        """Waits for the command to end, and returns its exit status."""
        until(lambda: self.text is None or self.process.poll() is not None)
        assert "Traceback" not in self.text, self.text
        return self.process.wait(PATIENCE)

    @property
    def is_restored(self):
        return termios.tcgetattr(self._slave) == self._first_modes
