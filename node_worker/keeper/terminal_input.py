"""Gives a terminal the keys and the sizes that its client sends. This needs a thread of its own."""

import os
import selectors
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from broker.streams.stream import Channel, Stream
from node_worker.keeper import system
from node_worker.keeper.errors import LaunchError

Size = tuple[int, int]  # rows and columns

DEFAULT_SIZE = 24, 80

_NOTICE_WITHIN = 0.15  # how long a program is given to notice a size
_LOOK_EVERY = 0.5  # at whether the stream has ended, while the terminal takes no keys


class WantedTerminal(NamedTuple):
    """The terminal that the client of an exec session has asked for."""

    kind: str  # for TERM
    size: Size


def wanted_in(request: Mapping[str, object]) -> WantedTerminal | None:
    """Returns the terminal that a client asks for, if any. Raises LaunchError."""
    if (kind := request.get("term")) is None:
        return None
    if not (isinstance(kind, str) and kind.isascii() and kind.isprintable()):
        raise LaunchError("TERM does not name a kind of terminal", 0)
    return WantedTerminal(kind, size_in(request) or DEFAULT_SIZE)


def size_in(fields: Mapping[str, object]) -> Size | None:
    """Returns the size that a client has sent, if it is one."""
    match fields:
        case {"rows": int(rows), "columns": int(columns)} if min(rows, columns) > 0:
            return min(rows, 2**16 - 1), min(columns, 2**16 - 1)
    return None


def keys_from(
    stream: Stream, master: int, size: Size | None = None, redraw: bool = False
) -> Iterator[bytes]:
    """Yields the keys that a client sends, and sets `size` and each size that the client sends."""
    _resize(master, size, redraw)
    for record in stream:
        if record.channel == Channel.DATA:
            yield record.data
        elif record.channel == Channel.SIZE:
            fields = record.fields()
            _resize(master, size_in(fields), bool(fields.get("redraw")))


def feed(stream: Stream, size: Size | None, redraw: bool, master: int) -> None:
    """Types a client's keys into a non-blocking terminal. It raises StreamEnded in the end."""
    for keys in keys_from(stream, master, size, redraw):
        _type(stream, master, keys)


def _resize(master: int, size: Size | None, redraw: bool) -> None:
    """Full-screen programs redraw only if the size changes, so `redraw` changes it twice."""
    if size and redraw:
        system.resize_terminal(master, (size[0], size[1] - 1 or 2))
        time.sleep(_NOTICE_WITHIN)
    if size:
        system.resize_terminal(master, size)


def _type(stream: Stream, master: int, keys: bytes) -> None:
    while keys and stream.closing is None and stream.ended is None:
        try:
            keys = keys[os.write(master, keys) :]
        except BlockingIOError:
            with selectors.DefaultSelector() as selector:
                selector.register(master, selectors.EVENT_WRITE)
                selector.select(_LOOK_EVERY)
