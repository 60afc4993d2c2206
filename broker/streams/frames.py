"""The frames of a stream. Each travels through the broker as one message, in binary.

`docs/protocol.md` gives the layout. A frame of an unknown version or kind is ignored.
"""

import struct
from typing import NamedTuple

TICKET_BYTES = 12  # of a ticket's id, which is written in hexadecimal everywhere else
DATA_BYTES = 2**19  # the most in one frame; it divides the window, so that full frames fill it
EVERY_STREAM = 2**32 - 1  # a RESET with this number ends the ticket itself
TASK_ENDED = "its task has ended"  # the reason for which most tickets end

# The kinds of frame.
DATA = 0
PROBE = 1  # like DATA, and asks for a frame in answer at once
RESET = 2  # the sender has forgotten the stream, and `data` says why

_VERSION = 1
_HEADER = struct.Struct(f"!BB{TICKET_BYTES}sIQQQQQ")
FRAME_BYTES = _HEADER.size + DATA_BYTES


class Segment(NamedTuple):
    """What one end of a stream tells the other: some bytes, and how far it has received."""

    kind: int
    serial: int = 0  # counts the sender's segments, from 1
    echo: int = 0  # the highest serial that the sender has received
    ack: int = 0  # the sender has received every byte before this offset
    limit: int = 0  # the sender has room for the bytes before this offset
    offset: int = 0  # where `data` begins
    data: bytes | memoryview = b""


def pack(ticket: str, number: int, segment: Segment) -> bytes:
    """Returns the frame that carries a segment of the stream `number` of a ticket."""
    header = _HEADER.pack(_VERSION, segment.kind, bytes.fromhex(ticket), number, *segment[1:6])
    return header + segment.data


def reset(ticket: str, number: int, reason: str) -> bytes:
    return pack(ticket, number, Segment(RESET, data=reason.encode(errors="backslashreplace")))


def name_of(frame: bytes) -> tuple[str, int] | None:
    """Returns a frame's ticket and the number of its stream, or None if it is no valid frame."""
    if not _HEADER.size <= len(frame) <= FRAME_BYTES:
        return None
    version, kind, ticket, number = _HEADER.unpack_from(frame)[:4]
    return (ticket.hex(), number) if version == _VERSION and kind <= RESET else None


def segment_of(frame: bytes) -> Segment:
    """Returns the segment in a frame that `name_of` has accepted."""
    _, kind, _, _, serial, echo, ack, limit, offset = _HEADER.unpack_from(frame)
    return Segment(kind, serial, echo, ack, limit, offset, memoryview(frame)[_HEADER.size :])
