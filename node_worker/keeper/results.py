"""The form of HOPQ_RESULTS: a JSON list with one entry on each line, which can be added to."""

import os
from collections.abc import Sequence
from typing import BinaryIO

EMPTY = b"[\n]\n"
_END = b"\n]\n"


def create(path: str) -> BinaryIO:
    return open(path, "w+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def extend(file: BinaryIO, entries: Sequence[str]) -> None:
    if entries:
        has_some = file.seek(-len(_END), os.SEEK_END) > 1
        file.write(b"," * has_some + b"\n" + ",\n".join(entries).encode() + _END)


def own_path(shared: str, seq: int) -> str:
    return f"{shared.removesuffix('.json')}.{seq}.json"


def combine(shared: str, size: int, own: Sequence[str], path: str) -> None:
    """A task's own file: its step's entries, and then its own. A user may have grown `shared`."""
    with open(shared, "rb") as source, create(path) as file:
        while data := source.read(min(size, 2**20)):
            size -= file.write(data)
        extend(file, own)
