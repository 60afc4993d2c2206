"""All the streams of one ticket at one end, as the thread that does their I/O sees them.

That thread is the *pump*. It gives each frame that arrives to `take`, sends what `poll` returns,
and sleeps until a frame arrives, `wake` is called or the time that `poll` named has come.
"""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from broker.streams import frames
from broker.streams.heap import keep_freed_memory
from broker.streams.stream import Channel, Stream, StreamEnded

MAX_STREAMS = 128  # of one ticket, at a time
_REMEMBERED = 4096  # a stream whose number is this far below the highest is too late to be opened
_SEGMENTS_PER_TURN = 2  # so that a busy stream delays neither the others nor what arrives
_LONGEST_SLEEP = 1.0  # which is how precisely a stream's `patience` is kept

Accept = Callable[[Stream, dict[str, Any]], None]


class StreamGroup:
    """The streams of a ticket. One side opens them, and the side that has `accept` accepts them.

    `accept` is given each new stream with its OPEN record, at most once however often the frames
    are repeated. `run` calls the streams' callbacks. Neither may block.
    """

    def __init__(
        self,
        ticket: str,
        clock: Callable[[], float],
        wake: Callable[[], None],
        run: Callable[[Callable[[], None]], None] = lambda callback: callback(),
        accept: Accept | None = None,
    ) -> None:
        import threading  # most keepers never need it, and a node has a keeper for each CPU

        keep_freed_memory()
        self.ended: str | None = None  # why the ticket has ended
        self.highest = -1  # the highest number that any stream has had
        self._ticket = ticket
        self._clock, self._wake, self._run, self._accept = clock, wake, run, accept
        self._lock = threading.RLock()
        self._new_condition = partial(threading.Condition, self._lock)
        self._streams: dict[int, Stream] = {}  # by number, until `poll` finds that they have ended
        self._unopened: set[int] = set()  # those of them whose OPEN record has not arrived
        # Why each stream ended. With `_streams`, this has every used number that is not too old.
        self._forgotten: dict[int, str] = {}
        self._owed_resets: dict[int, str] = {}
        self._reachable_since: float | None = None
        self._widened = -1  # to bound memory, no stream but this one has the wide window

    @property
    def streams(self) -> list[Stream]:
        with self._lock:
            return list(self._streams.values())

    def open(self, request: Mapping[str, object]) -> Stream:
        """Opens a stream to the endpoint that `request` describes. Raises StreamEnded."""
        with self._lock:
            if self.ended is not None:
                raise StreamEnded(self.ended)
            stream = self._add(self.highest + 1)
            try:
                stream.send_now(Channel.OPEN, request)
            except ValueError as error:
                stream.abort(str(error))
                raise
            return stream

    def end(self, reason: str) -> None:
        """Aborts every stream, and allows no more."""
        with self._lock:
            self.ended = reason if self.ended is None else self.ended
            for stream in self._streams.values():
                stream.abort(reason)
        self._wake()

    def set_reachable(self, is_reachable: bool) -> None:
        """Notes that the way to the broker has been made anew, or has been lost."""
        with self._lock:
            now = self._clock()
            self._reachable_since = now if is_reachable else None
            for stream in self._streams.values():
                stream.reachable_since = self._reachable_since
                if is_reachable:
                    stream.end.reconnected(now)

    def take(self, frame: bytes) -> None:
        """Takes in a frame. The caller has checked who sent it."""
        ticket, number = frames.name_of(frame) or ("", 0)
        if ticket != self._ticket:
            return
        segment = frames.segment_of(frame)
        with self._lock:
            if segment.kind == frames.RESET:
                self._take_reset(number, str(segment.data[:2000], "utf-8", "replace"))
            elif stream := self._streams.get(number) or self._admit(number):
                now = self._clock()
                stream.end.take(segment, now)
                if self._widened not in self._streams and stream.end.is_fast(now):
                    self._widened = number
                    stream.end.widen()
                stream.drop_refused_input()
                stream.changed.notify_all()
                if number in self._unopened:
                    self._try_to_open(number, stream)

    def poll(self) -> tuple[list[bytes], float]:
        """Returns the frames to send now, and for how long the pump may then sleep."""
        sent: list[bytes] = []
        callbacks: list[Callable[[], None]] = []
        with self._lock:
            now = self._clock()
            due = now + _LONGEST_SLEEP
            for number, stream in list(self._streams.items()):
                if stream.closing is not None and stream.end.is_flushed:
                    stream.abort(stream.closing)
                elif stream.patience is not None and stream.silence >= stream.patience:
                    stream.abort("its client went away")
                if stream.ended is not None:
                    self._forget(number, stream.ended)
                    callbacks += stream.on_end
                    continue
                for _ in range(_SEGMENTS_PER_TURN):
                    if segment := stream.end.next_segment(now):
                        sent.append(frames.pack(self._ticket, number, segment))
                due = min(due, stream.end.due)
            while self._owed_resets:
                sent.append(frames.reset(self._ticket, *self._owed_resets.popitem()))
        for callback in callbacks:
            self._run(callback)
        return sent, max(due - now, 0)

    def _add(self, number: int) -> Stream:
        name = f"{self._ticket}-{number}"
        stream = self._streams[number] = Stream(
            name, self._new_condition(), self._clock, self._wake
        )
        stream.reachable_since = self._reachable_since
        self.highest = max(self.highest, number)
        return stream

    def _admit(self, number: int) -> Stream | None:
        """Makes the stream for a number that is new. For any other number it owes a RESET."""
        refusal = self._forgotten.get(number, self.ended)
        is_new = self.highest - _REMEMBERED < number < frames.EVERY_STREAM
        if refusal is None and not (self._accept and is_new):
            refusal = "the stream has ended"
        if refusal is None and len(self._streams) >= MAX_STREAMS:
            refusal = f"a client may have {MAX_STREAMS} streams at once"
            self._forget(number, refusal)
        if refusal is None:
            self._unopened.add(number)
            return self._add(number)
        if len(self._owed_resets) < MAX_STREAMS and number != frames.EVERY_STREAM:
            self._owed_resets[number] = refusal
        return None

    def _try_to_open(self, number: int, stream: Stream) -> None:
        with contextlib.suppress(StreamEnded):
            if not (record := stream.receive(timeout=0)):
                return
            if self._accept and record.channel == Channel.OPEN:
                self._unopened.remove(number)
                self._accept(stream, record.fields())
                return
        stream.abort("a stream must begin with an OPEN record")

    def _take_reset(self, number: int, reason: str) -> None:
        if number == frames.EVERY_STREAM:
            self.end(reason)
        elif stream := self._streams.get(number):
            stream.abort(reason)
        elif self._accept and number not in self._forgotten:  # it has overtaken the first frame
            self._forget(number, reason)

    def _forget(self, number: int, reason: str) -> None:
        self._streams.pop(number, None)
        self._unopened.discard(number)
        self.highest = max(self.highest, number)
        self._forgotten[number] = self._owed_resets[number] = reason
        if len(self._forgotten) > 2 * _REMEMBERED:
            oldest = self.highest - _REMEMBERED
            self._forgotten = {n: why for n, why in self._forgotten.items() if n > oldest}
