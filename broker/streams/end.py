"""The state machine of one end of a stream. It does no I/O and reads no clock.

Offsets
    The bytes of each direction are numbered from 0. A sender keeps every byte until the other end
    has acknowledged it. A receiver takes only the bytes that come next, so repeats do no harm.

Windows
    A receiver names the offset up to which it has room, and raises it as its reader consumes
    bytes. So a slow reader holds the writer back, and each direction holds little more than a
    window, at its two ends together.

Speed
    Large segments take less CPU for each byte. But on a slow link, one would take so long to arrive
    that its sender would count as silent. So segments are large only while the stream is *fast*.
    A fast stream may also be given a wider window, with which its writer has to wait less often.

Repair
    An end numbers its segments, and echoes the highest number that it has received. If an echo
    covers a segment whose bytes are not acknowledged, those bytes were lost or overtaken, and the
    sender goes back to them. No timer ever sends bytes again: a timer sends only an empty probe, to
    get an echo. So however long the other end is silent, the broker is given at most one window.
"""

from collections import deque

from broker.streams.byte_queue import ByteQueue
from broker.streams.frames import DATA, DATA_BYTES, PROBE, Segment

WINDOW = 2**21  # part of the protocol, since each end assumes it until it hears a `limit`
WIDE_WINDOW = 4 * WINDOW
KEEP_ALIVE = 3.0  # an end is never silent for longer

_NEVER = float("inf")
_ANSWER_DELAY = 0.05  # so that an acknowledgement can travel with the reply to a keystroke
_FIRST_PROBE = 0.2  # the pause doubles from this to KEEP_ALIVE while nothing is acknowledged
_SILENCE = 1.0  # a segment that ends a longer silence may mark the end of an outage
_SMALL_SEGMENT = 120 * 2**10  # the most that a stream sends at once unless it is fast
# A stream that moves a *lap* of bytes within _FAST_LAP seconds is fast for the next _STAYS_FAST.
_LAP_BYTES = 4 * WINDOW  # more than fits in the buffers before a reader that has stopped
_FAST_LAP = 0.25
_STAYS_FAST = 1.0


class StreamEnd:
    """One end of a stream.

    After any call that changes it, call `next_segment` until that returns None, and again at `due`.
    """

    def __init__(self, now: float, window: int = WINDOW, data_bytes: int = DATA_BYTES) -> None:
        self.heard = now  # when the latest segment arrived
        self._window = self._first_window = window
        self._data_bytes = data_bytes
        self.tell_every = window // 4  # this many bytes, once read, are told without delay

        self._acked = 0
        self._unacked = ByteQueue()  # the bytes from `_acked` on that have been sent
        self._unsent = ByteQueue()  # the bytes that follow those
        self._limit = window  # the highest that the other end has named
        self._serial = 0
        # The serial and the end offset of each segment with bytes that no echo has covered.
        self._in_flight: deque[tuple[int, int]] = deque()

        self.unread = ByteQueue()  # the bytes that have arrived; removing some makes room for more
        self._received = 0
        self._echo = 0
        self._told_limit = window

        self._lap_began = self._fast_until = now
        self._moved_before_lap = 0

        self._speak_by = now + KEEP_ALIVE
        self._probe_at = _NEVER
        self._probe_pause = _FIRST_PROBE

    @property
    def room(self) -> int:
        """How many more bytes a writer may write. A writer that exceeds this must bound itself."""
        return min(self._limit, self._acked + self._window) - self._next - len(self._unsent)

    @property
    def backlog(self) -> int:
        """How many written bytes the other end's reader has yet to read, as far as is known.

        It is too low if the other end has widened its window.
        """
        read = min(self._limit - self._first_window, self._acked)
        return self._next + len(self._unsent) - read

    @property
    def is_flushed(self) -> bool:
        """Whether the other end has acknowledged everything that has been written."""
        return not (self._unacked or self._unsent)

    @property
    def due(self) -> float:
        """The time from which `next_segment` has something to return."""
        # Only a higher limit lets the other end send more, so an acknowledgement alone can wait.
        if self._sendable or self._own_limit - self._told_limit >= self.tell_every:
            return -_NEVER
        return min(self._speak_by, self._probe_at)

    def is_fast(self, now: float) -> bool:
        return now < self._fast_until

    def widen(self) -> None:
        """Uses WIDE_WINDOW from now on. The other end need not do the same.

        An end whose `tell_every` has been lowered stays as it is, for the other end's `backlog`.
        """
        if self.tell_every >= WINDOW // 4:
            self._window, self.tell_every = WIDE_WINDOW, WINDOW // 2

    def write(self, data: bytes) -> None:
        self._unsent.append(data)

    def reconnected(self, now: float) -> None:
        """Probes at once, because segments may have been lost in either direction."""
        self._probe_at, self._probe_pause = now, _FIRST_PROBE

    def take(self, segment: Segment, now: float) -> None:
        """Takes in a segment from the other end."""
        if segment.ack > self._next + len(self._unsent):
            return  # no honest end acknowledges bytes that were never written
        was_silent, self.heard = now - self.heard > _SILENCE, now
        self._echo = max(self._echo, segment.serial)
        self._take_acknowledgement(segment, now)
        if was_silent and self._in_flight:
            self.reconnected(now)
        if (skip := self._received - segment.offset) >= 0:
            fresh = segment.data[skip : skip + self._window - len(self.unread)]
            self.unread.append(fresh)
            self._received += len(fresh)
        self._time_lap(now)
        if segment.kind == PROBE:
            self._speak_by = now
        elif segment.data:
            self._speak_by = min(self._speak_by, now + _ANSWER_DELAY)

    def next_segment(self, now: float) -> Segment | None:
        """Returns the next segment to send, if one is due."""
        if now < self.due:
            return None
        kind, offset, data = DATA, self._next, b""
        self._serial += 1
        if size := self._sendable:
            data = self._unsent.take(size if self.is_fast(now) else min(size, _SMALL_SEGMENT))
            self._unacked.append(data)
            self._in_flight.append((self._serial, self._next))
        if now >= self._probe_at:
            kind, self._probe_at = PROBE, _NEVER
            self._probe_pause = min(2 * self._probe_pause, KEEP_ALIVE)
        if not self.is_flushed:
            self._probe_at = min(self._probe_at, now + self._probe_pause)
        self._speak_by = now + KEEP_ALIVE
        limit = self._told_limit = self._own_limit
        return Segment(kind, self._serial, self._echo, self._received, limit, offset, data)

    @property
    def _next(self) -> int:
        """The offset of the next byte to send."""
        return self._acked + len(self._unacked)

    @property
    def _sendable(self) -> int:
        return min(len(self._unsent), self._limit - self._next, self._data_bytes)

    @property
    def _own_limit(self) -> int:
        return self._received - len(self.unread) + self._window

    def _take_acknowledgement(self, segment: Segment, now: float) -> None:
        self._limit = max(self._limit, segment.limit)
        if segment.ack > self._acked:
            self._unsent.drop(max(segment.ack - self._next, 0))  # they were only late, not lost
            self._unacked.drop(segment.ack - self._acked)
            self._acked = segment.ack
            self._probe_pause = _FIRST_PROBE
            self._probe_at = _NEVER if self.is_flushed else now + _FIRST_PROBE
        while self._in_flight and self._in_flight[0][1] <= self._acked:
            self._in_flight.popleft()
        if self._in_flight and self._in_flight[0][0] <= segment.echo:
            self._in_flight.clear()
            self._unsent.put_back(self._unacked)

    def _time_lap(self, now: float) -> None:
        moved = self._acked + self._received
        if moved >= self._moved_before_lap + _LAP_BYTES:
            if now < self._lap_began + _FAST_LAP:
                self._fast_until = now + _STAYS_FAST
            self._lap_began, self._moved_before_lap = now, moved
