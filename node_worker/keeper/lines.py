"""Lines of JSON: what a keeper and its worker exchange, and what a keeper's record holds.

A keeper may be a release older than its worker, so both sides ignore what they do not know.
"""

import json
from typing import Any

Line = dict[str, Any]

_encode = json.JSONEncoder(separators=(",", ":")).encode


def pack(line: Line) -> bytes:
    return _encode(line).encode() + b"\n"


class Unpacker:
    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, data: bytes) -> list[Line]:
        """The lines that `data` completes. One that a crash or a full disk tore is left out."""
        self._rest += data
        if b"\n" not in data:
            return []
        *whole, self._rest = self._rest.split(b"\n")
        lines = []
        for text in whole:
            try:
                line = json.loads(text)
            except ValueError:
                continue
            if isinstance(line, dict) and "op" in line:
                lines.append(line)
        return lines
