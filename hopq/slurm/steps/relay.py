"""Carries the streams of a step's ranks, where they cannot simply share srun's own.

A rank is never given a regular file to write to. A command such as `echo text >/dev/stderr` would
open that file anew, and so truncate it.
"""

import contextlib
import errno
import os
import selectors
import signal
import stat
import sys
import threading
import time
from dataclasses import dataclass

from hopq.slurm.errors import SlurmError

assert sys.platform != "win32"

_CHUNK = 65_536
_LOOK_EVERY = 0.2  # at whether srun has been brought to the foreground


@dataclass
class _RankOutput:
    """Where one pipe's data goes, and the start of a line that is not yet complete."""

    sink: int
    label: bytes
    in_lines: bool = True  # false passes all data on as it comes
    pending: bytes = b""


class LineMerger:
    """Merges the ranks' output in whole, labelled lines, so that ranks never share a line."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._finished, self._finish = os.pipe()
        self._selector.register(self._finished, selectors.EVENT_READ)
        self._thread = threading.Thread(target=self._run)
        self._last_passage: tuple[tuple[int, int, int], int] | None = None  # see `passage_to`
        self._failure: OSError | None = None

    def pipe_to(self, sink: int, label: str) -> int:
        """Makes a pipe whose lines go to `sink`, and returns the end for a rank to write to."""
        return self._pipe(_RankOutput(sink, label.encode()))

    def passage_to(self, file: int, rank: int) -> int:
        """Like `pipe_to`, but passes data on as it comes, and adds no label.

        If a rank's two streams go to one file they share a pipe, which keeps them in order.
        """
        facts = os.fstat(file)
        key = rank, facts.st_dev, facts.st_ino
        if self._last_passage and self._last_passage[0] == key:
            return os.dup(self._last_passage[1])
        self._last_passage = key, self._pipe(_RankOutput(file, b"", in_lines=False))
        return self._last_passage[1]

    def _pipe(self, output: _RankOutput) -> int:
        ours, theirs = os.pipe()
        self._selector.register(ours, selectors.EVENT_READ, output)
        return theirs

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        """Copies what has been written so far, and stops.

        It does not wait for the pipes to close, because a stray process may keep one open for ever.
        """
        os.close(self._finish)
        self._thread.join()

    def check(self) -> None:
        """Raises if output could not be written, which its rank may never have learned."""
        if self._failure:
            raise SlurmError(f"The step's output could not be written: {self._failure.strerror}")

    def _run(self) -> None:
        is_last = False
        while not is_last:
            ready = [key for key, _ in self._selector.select()]
            if is_last := any(key.fd == self._finished for key in ready):
                ready = list(self._selector.get_map().values())
            for key in ready:
                if key.data:
                    self._carry(key.fd, key.data, is_last)

    def _carry(self, source: int, line: _RankOutput, is_last: bool) -> None:
        """Reads from one pipe, and writes its complete lines. At the end it writes the rest too."""
        os.set_blocking(source, False)
        data = b""
        with contextlib.suppress(BlockingIOError):
            data = os.read(source, 16 * _CHUNK)  # the most that a pipe can hold
        is_over = is_last or not data
        whole, newline, line.pending = (line.pending + data).rpartition(b"\n")
        whole += newline
        if line.pending and (is_over or not line.in_lines or len(line.pending) > _CHUNK):
            whole, line.pending = whole + line.pending + b"\n" * bool(line.label), b""
        if line.label and whole:
            whole = line.label + whole[:-1].replace(b"\n", b"\n" + line.label) + b"\n"
        try:
            _write(line.sink, whole)
        except OSError as error:  # closing the pipe gives the rank a SIGPIPE
            if not isinstance(error, BrokenPipeError):
                self._failure = error
            is_over = True
        if is_over:
            self._selector.unregister(source)
            os.close(source)


def broadcast(source: int, sinks: list[int]) -> None:
    """Copies `source` to every sink, in a background thread."""

    def copy() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTTIN})  # see `_read`
        with contextlib.suppress(OSError):
            while sinks and (data := _read(source)):
                for sink in list(sinks):
                    try:
                        _write(sink, data)
                    except BrokenPipeError:
                        sinks.remove(sink)
        for sink in sinks:
            os.close(sink)

    threading.Thread(target=copy, daemon=True).start()


def prepare_input(is_wanted: bool) -> None:
    """Makes stdin safe to read from start to end, before it is sent to a node.

    An input that is closed or not wanted becomes empty. A terminal is read through a pipe, so that
    `srun ... &` is not stopped for reading it.
    """
    if not is_wanted or is_null(0):
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    elif os.isatty(0):
        reader, writer = os.pipe()
        broadcast(os.dup(0), [writer])
        os.dup2(reader, 0)
        os.close(reader)


def wants_input(source: str) -> bool:
    """Returns whether any rank reads srun's own stdin, given the value of --input."""
    return not is_null(0) and (source.lower() in ("", "all") or source.isdigit())


def is_in_foreground(terminal: int) -> bool:
    """Returns whether this is the controlling terminal, and this process may read it."""
    try:
        return os.tcgetpgrp(terminal) == os.getpgrp()
    except OSError:
        return False


def is_file(descriptor: int) -> bool:
    try:
        return stat.S_ISREG(os.fstat(descriptor).st_mode)
    except OSError:
        return False


def is_null(descriptor: int) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(os.devnull))
    except OSError:
        return True


def _read(source: int) -> bytes:
    """Reads some data. In the background of a terminal, it waits to be in the foreground.

    The thread must have blocked SIGTTIN. The kernel then fails the read, and does not stop srun.
    """
    while True:
        try:
            return os.read(source, _CHUNK)
        except OSError as error:
            if error.errno != errno.EIO or not os.isatty(source):  # as after a hang-up
                raise
        time.sleep(_LOOK_EVERY)


def _write(sink: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(sink, view) :]
