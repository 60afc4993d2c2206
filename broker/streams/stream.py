"""One stream, as the threads that read and write it see it.

The bytes of each direction are a sequence of *records*: a channel, a length and that many bytes. So
the data of several channels and the control records all arrive in the order of their sending.
"""

import json
import struct
from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

from broker.streams.end import KEEP_ALIVE, WINDOW, StreamEnd
from broker.streams.frames import DATA_BYTES

if TYPE_CHECKING:  # a keeper imports it only if it gets a stream
    import threading

_HEADER = struct.Struct("!BI")

RECORD_BYTES = WINDOW // 2  # a longer record could wait for ever for room in the window
READ_BYTES = DATA_BYTES - _HEADER.size  # an endpoint reads this much at a time, to fill one frame
SHORT_BACKLOG = 2**16  # what a screen still has to draw after Ctrl-C has ended a flood of output


class Channel(IntEnum):
    """What a record holds. A reader ignores a channel that it does not know."""

    OPEN = 0  # the opener's first record: a JSON object, whose `kind` names the endpoint
    CLOSE = 1  # the last record, with the reason as text; `Stream.close` sends it
    DATA = 2  # stdin, stdout, a terminal's bytes or a connection's
    STDERR = 3
    END_OF_DATA = 4  # empty: no more DATA follows in this direction
    EXIT = 5  # JSON: `exit_code`, `signal` and `error`
    SIZE = 6  # JSON: a terminal's `rows` and `columns`
    READY = 7  # empty, or JSON: the endpoint has been opened


class Record(NamedTuple):
    channel: int
    data: bytes

    def fields(self) -> dict[str, Any]:
        """Returns the JSON object in the record, or an empty one if it holds anything else."""
        try:
            found = json.loads(self.data)
        except (ValueError, RecursionError):
            return {}
        return found if isinstance(found, dict) else {}


class StreamEnded(Exception):
    """Nothing more can be sent or received. The message says why, and may be the other end's."""


class Stream:
    """Sends and receives records. Any thread may call any method.

    Only `send`, `receive` and `wait_until_ended` can block. A `StreamGroup` makes each stream, and
    is the only other user of `end`.

    If `patience` is set, the stream is aborted once `silence` has reached that many seconds.
    """

    def __init__(
        self,
        name: str,
        changed: "threading.Condition",
        clock: Callable[[], float],
        wake: Callable[[], None],
    ) -> None:
        self.name = name  # unique among all streams, and safe in a variable or a file's name
        self.patience: float | None = None
        self.end = StreamEnd(clock())
        self.reachable_since: float | None = None  # None while the broker cannot be reached
        self.closing: str | None = None  # why this side has closed it
        self.ended: str | None = None  # why it has been forgotten
        self.on_end: list[Callable[[], None]] = []
        self.changed = changed  # its lock is the group's
        self._clock = clock
        self._is_closed_by_peer = False
        self._wake = wake
        self._refusal: str | None = None  # why `receive` returns nothing more

    @property
    def is_open(self) -> bool:
        """Whether what is sent now may still be read, as far as this side knows."""
        return not (self._is_over or self._is_closed_by_peer)

    @property
    def silence(self) -> float:
        """For how long the other end has not been heard, although it could have been.

        The time for which this side cannot reach the broker does not count.
        """
        since = self.reachable_since
        return 0.0 if since is None else self._clock() - max(self.end.heard, since)

    @property
    def is_full(self) -> bool:
        """Whether `send` would wait."""
        return self.end.room <= 0 and not self._is_over

    @property
    def is_lagging(self) -> bool:
        """Whether a writer should wait for a reader that is there, but SHORT_BACKLOG behind.

        The reader must have called `report_reading_promptly`. A reader that has fallen silent does
        not lag, so that the writer has the whole window during an outage.
        """
        is_heard = self._clock() - self.end.heard < KEEP_ALIVE + 1
        return is_heard and self.end.backlog >= SHORT_BACKLOG and not self._is_over

    def report_reading_promptly(self) -> None:
        """Tells the other end of this side's reading often enough for its `is_lagging`."""
        self.end.tell_every = SHORT_BACKLOG // 4

    def wait_while_lagging(self) -> None:
        with self.changed:
            while self.is_lagging:
                self.changed.wait(1)  # nothing announces that the reader has fallen silent

    def send(self, channel: Channel, data: bytes = b"", timeout: float | None = None) -> bool:
        """Sends a record of up to RECORD_BYTES, once the window has any room.

        Returns False, and sends nothing, if `timeout` runs out first. Raises StreamEnded.
        """
        with self.changed:
            if not self.changed.wait_for(lambda: self.end.room > 0 or self._is_over, timeout):
                return False
            self.send_now(channel, data)
        return True

    def send_now(self, channel: Channel, data: bytes | Mapping[str, object] = b"") -> None:
        """Sends bytes or a JSON object without waiting for room. Raises StreamEnded.

        The caller must bound how much it sends in this way.
        """
        body = data if isinstance(data, bytes) else json.dumps(data).encode()
        if len(body) > RECORD_BYTES:
            raise ValueError(f"a record may hold {RECORD_BYTES} bytes, and not {len(body)}")
        with self.changed:
            if self._is_over:
                raise StreamEnded(self.ended or self.closing or "")
            self.end.write(_HEADER.pack(channel, len(body)))
            self.end.write(body)
        self._wake()

    def receive(self, timeout: float | None = None) -> Record | None:
        """Returns the next record, or None if `timeout` runs out.

        It raises StreamEnded after the last record that has arrived, however the stream ended.
        """
        with self.changed:
            self.changed.wait_for(lambda: self._has_record() or self._is_deaf, timeout)
            if self._refusal is None and self._has_record():
                due = self.end.due
                channel, size = _HEADER.unpack(self.end.unread.take(_HEADER.size))
                record = Record(channel, self.end.unread.take(size))
                if self.end.due < due:
                    self._wake()
                if channel != Channel.CLOSE:
                    return record
                self._refusal = record.data.decode(errors="replace")
                self._is_closed_by_peer = True
            if self._is_deaf:
                raise StreamEnded(self.ended if self._refusal is None else self._refusal)
            return None

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Record:
        """Returns the next record. Like `receive`, it raises StreamEnded after the last."""
        record = self.receive()
        assert record is not None
        return record

    def refuse_input(self, reason: str) -> None:
        """Makes `receive` raise StreamEnded from now on. What arrives is dropped."""
        with self.changed:
            self._refusal = reason if self._refusal is None else self._refusal
            self.drop_refused_input()
            self.changed.notify_all()

    def drop_refused_input(self) -> None:
        if self._refusal is not None:
            self.end.unread.drop(len(self.end.unread))

    def close(self, reason: str = "") -> None:
        """Ends the stream once the other end has everything that was sent. It returns at once."""
        with self.changed:
            if not self._is_over:
                self.send_now(Channel.CLOSE, reason.encode(errors="backslashreplace"))
                self.closing = reason
            self.refuse_input(reason)

    def abort(self, reason: str) -> None:
        """Ends the stream now. Whatever the other end has not yet received is lost."""
        with self.changed:
            self.ended = reason if self.ended is None else self.ended
            self.changed.notify_all()
        self._wake()

    def when_ended(self, callback: Callable[[], None]) -> None:
        """Has `callback` called once the stream has ended: in a keeper, on its main thread.

        If the stream has ended already, `callback` is called here.
        """
        with self.changed:
            if self.ended is None:
                self.on_end.append(callback)
                return
        callback()

    def wait_until_ended(self, timeout: float | None = None) -> bool:
        with self.changed:
            return self.changed.wait_for(lambda: self.ended is not None, timeout)

    @property
    def _is_over(self) -> bool:
        return self.ended is not None or self.closing is not None

    @property
    def _is_deaf(self) -> bool:
        return self.ended is not None or self._refusal is not None

    def _has_record(self) -> bool:
        unread = self.end.unread
        if len(unread) < _HEADER.size:
            return False
        size: int = _HEADER.unpack(unread.peek(_HEADER.size))[1]
        if size > RECORD_BYTES:
            self.abort("the other end sent a record that is too long")
            return False
        return len(unread) >= _HEADER.size + size
