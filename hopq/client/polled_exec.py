"""`exec` in the way of release 0.1.0, for a cluster or a task that cannot use streams.

The client polls the node, by way of the scheduler. Each call carries the offsets of the output that
the client has, and the input that the node has not yet accepted. So any call may be repeated.
"""

import contextlib
import io
import threading
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from broker.protocol import execs
from broker.protocol import requests as rq
from broker.protocol.attempts import STREAMS, StreamName
from broker.protocol.execs import ExecState
from broker.protocol.views import TaskInfo
from hopq.client.connection import LONG_POLL, SchedulerConnection, new_id
from hopq.errors import HopqError

_TYPING_POLL = 0.1  # short, because input that is typed during a call has to wait for the next one
_KILL_TIMEOUT = 2.0


class PolledExec:
    """One run of one command, which is in the wire's text."""

    def __init__(self, connection: SchedulerConnection, command: str | list[str]) -> None:
        self._connection = connection
        self._command = command
        self._id = new_id()

    def run(
        self, task: TaskInfo, stdin: bytes | BinaryIO, sinks: Mapping[StreamName, BinaryIO]
    ) -> ExecState:
        """Runs the command to its end, and returns its last state."""
        offsets, source = dict.fromkeys(STREAMS, 0), _StdinBuffer(stdin)
        with self._kept_alive(task), contextlib.closing(source):
            while True:
                offset, data, is_open = source.pending()
                state = self._call(
                    task,
                    _TYPING_POLL if is_open else LONG_POLL,
                    offsets=offsets,
                    stdin=data,
                    stdin_offset=offset,
                    stdin_open=is_open,
                )
                source.accepted(state.stdin_offset)
                for name, chunk in state.data.items():
                    offsets[name] += len(chunk)
                    sinks[name].write(chunk)
                    sinks[name].flush()
                if not state.running:
                    return state

    def _call(
        self, task: TaskInfo, wait: float = 0, timeout: float | None = None, **fields: Any
    ) -> ExecState:
        call = {
            "session": self._id,
            "command": self._command,
            "offsets": {},
            "stdin_open": True,
            **fields,
        }
        return self._connection.ask(
            rq.Exec,
            rq.ExecReply,
            timeout or self._connection.timeout + wait,
            of=task.id,
            attempt=task.attempt,
            call=call,
            wait=wait,
        ).state

    @contextlib.contextmanager
    def _kept_alive(self, task: TaskInfo) -> Iterator[None]:
        """Keeps the command running within the block, and kills it if the caller is interrupted.

        A node kills a command whose client falls silent. Writing to a stream may block for any
        length of time, so a thread makes calls of its own meanwhile.
        """
        over = threading.Event()

        def keep_alive() -> None:
            while not over.wait(execs.SILENCE / 4):
                with contextlib.suppress(HopqError):
                    self._call(task)

        threading.Thread(target=keep_alive, daemon=True).start()
        try:
            yield
        except BaseException as error:
            if not isinstance(error, HopqError):
                with contextlib.suppress(HopqError):  # the silence will end the command anyway
                    self._call(task, timeout=_KILL_TIMEOUT, kill=True)
            raise
        finally:
            over.set()


class _StdinBuffer:
    """Holds the input that has been read, but that the node has not yet accepted.

    `_data` starts at byte `_offset` of the input. A thread fills it, because a read may block, and
    pauses so that it never holds more than one call can carry.
    """

    def __init__(self, stdin: bytes | BinaryIO) -> None:
        self._stream = io.BytesIO(stdin) if isinstance(stdin, bytes) else stdin
        self._changed = threading.Condition()
        self._data = b""
        self._offset = 0
        self._is_open = stdin != b""
        if self._is_open:
            threading.Thread(target=self._read, daemon=True).start()

    def pending(self) -> tuple[int, bytes, bool]:
        """Returns the offset of the held input, that input, and whether more may follow."""
        with self._changed:
            return self._offset, self._data, self._is_open

    def accepted(self, offset: int) -> None:
        """Drops the input before `offset`, which the node now has."""
        with self._changed:
            if offset > self._offset:
                self._data, self._offset = self._data[offset - self._offset :], offset
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify()

    def _read(self) -> None:
        read, size = getattr(self._stream, "read1", self._stream.read), execs.STDIN_BYTES // 2
        try:
            with contextlib.suppress(OSError, ValueError):  # an error ends the input
                while self._is_open and (data := read(size)):
                    with self._changed:
                        self._data += data
                        self._changed.wait_for(lambda: len(self._data) <= size or not self._is_open)
        finally:
            self.close()
