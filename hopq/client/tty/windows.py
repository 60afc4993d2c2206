"""This process's console on Windows. `posix.Device` describes the methods.

In its "virtual terminal" modes a console takes and sends the codes of xterm. Text passes through
the console's Unicode functions, so its code page does not matter.
"""

import codecs
import contextlib
import ctypes
import msvcrt
import os
import queue
import sys
import threading
from ctypes import wintypes

assert sys.platform == "win32"

_STDIN, _STDOUT = 0, 1
_COOKED_INPUT = 0x1 | 0x2 | 0x4  # ENABLE_PROCESSED_INPUT, ENABLE_LINE_INPUT, ENABLE_ECHO_INPUT
_TERMINAL_INPUT = 0x200  # ENABLE_VIRTUAL_TERMINAL_INPUT
# ENABLE_PROCESSED_OUTPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING, DISABLE_NEWLINE_AUTO_RETURN
_TERMINAL_OUTPUT = 0x1 | 0x4 | 0x8
_KEY_EVENT = 1
_EVENTS_AT_ONCE = 1024
_READ_BYTES = 2**14

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)


class _InputRecord(ctypes.Structure):
    """INPUT_RECORD, with the fields of a key event."""

    _fields_ = (
        ("kind", wintypes.WORD),
        ("is_down", wintypes.BOOL),
        ("repeats", wintypes.WORD),
        ("key", wintypes.WORD),
        ("scan_code", wintypes.WORD),
        ("character", wintypes.WORD),  # a unit of UTF-16
        ("modifiers", wintypes.DWORD),
    )


class Device:
    def __init__(self) -> None:
        self._input, self._output = _handle(_STDIN), _handle(_STDOUT)
        self._input_mode, self._output_mode = _mode(self._input), _mode(self._output)
        self.has_keyboard = self._input_mode is not None
        self.has_screen = self._output_mode is not None
        self._typed = codecs.getincrementaldecoder("utf-16-le")("replace")
        self._shown = codecs.getincrementaldecoder("utf-8")("replace")
        self._piped: queue.Queue[bytes] | None = None  # what a thread has read, without a console

    def make_raw(self) -> None:
        if self._input_mode is not None:
            _set_mode(self._input, self._input_mode & ~_COOKED_INPUT | _TERMINAL_INPUT)
        if self._output_mode is not None:
            _set_mode(self._output, self._output_mode | _TERMINAL_OUTPUT)

    def restore(self) -> None:
        for handle, mode in ((self._input, self._input_mode), (self._output, self._output_mode)):
            if mode is not None:
                _kernel32.SetConsoleMode(handle, mode)

    def read(self, timeout: float) -> bytes | None:
        if not self.has_keyboard:
            return self._read_pipe(timeout)
        if _kernel32.WaitForSingleObject(self._input, round(timeout * 1000)):
            return None
        records, count = (_InputRecord * _EVENTS_AT_ONCE)(), wintypes.DWORD()
        if not _kernel32.ReadConsoleInputW(self._input, records, len(records), ctypes.byref(count)):
            return b""
        units = b"".join(
            each.character.to_bytes(2, "little") * max(each.repeats, 1)
            for each in records[: count.value]
            if each.kind == _KEY_EVENT and each.is_down and each.character
        )
        return self._typed.decode(units).encode() or None

    def write(self, data: bytes) -> None:
        if not self.has_screen:
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
            return
        units, done = self._shown.decode(data).encode("utf-16-le"), wintypes.DWORD()
        while units:
            count = min(len(units), _READ_BYTES) // 2
            if not _kernel32.WriteConsoleW(self._output, units, count, ctypes.byref(done), None):
                raise ctypes.WinError(ctypes.get_last_error())
            units = units[2 * done.value :]

    def _read_pipe(self, timeout: float) -> bytes | None:
        """Reads through a thread, since Windows cannot wait for a pipe with a timeout."""
        if self._piped is None:
            self._piped = queue.Queue(1)
            threading.Thread(target=_copy_stdin, args=(self._piped,), daemon=True).start()
        with contextlib.suppress(queue.Empty):
            return self._piped.get(timeout=timeout)
        return None


def _copy_stdin(chunks: queue.Queue[bytes]) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(_STDIN, _READ_BYTES):
            chunks.put(data)
    chunks.put(b"")


def _handle(descriptor: int) -> wintypes.HANDLE:
    with contextlib.suppress(OSError):
        return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
    return wintypes.HANDLE()


def _mode(handle: wintypes.HANDLE) -> int | None:
    """Returns a console's mode, or None if the handle is not a console's."""
    mode = wintypes.DWORD()
    return mode.value if _kernel32.GetConsoleMode(handle, ctypes.byref(mode)) else None


def _set_mode(handle: wintypes.HANDLE, mode: int) -> None:
    if not _kernel32.SetConsoleMode(handle, mode):
        raise OSError('this console takes no terminal codes; switch off "Use legacy console"')
