"""A queue of bytes that copies them only as they leave."""

from collections import deque
from itertools import islice

_SMALL = 2**10  # smaller pieces are joined, since each piece costs some hundred bytes to hold


class ByteQueue:
    def __init__(self) -> None:
        self._pieces: deque[memoryview] = deque()  # none is empty
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def append(self, data: bytes | memoryview) -> None:
        """Adds bytes, which must not change afterwards."""
        self._size += len(data)
        if len(data) >= _SMALL:
            self._pieces.append(memoryview(data))
        elif self._pieces and len(self._pieces[-1]) < _SMALL:
            self._pieces[-1] = memoryview(b"".join((self._pieces[-1], data)))
        elif data:
            self._pieces.append(memoryview(bytes(data)))

    def put_back(self, earlier: "ByteQueue") -> None:
        """Moves all the bytes of `earlier` to the front of this queue."""
        self._pieces.extendleft(reversed(earlier._pieces))
        self._size += earlier._size
        earlier.drop(earlier._size)

    def front(self, pieces: int) -> list[memoryview]:
        """Returns the first bytes in up to so many pieces, without copying or removing them."""
        return list(islice(self._pieces, pieces))

    def peek(self, size: int) -> bytes:
        """Returns the first `size` bytes, or all if there are fewer."""
        parts = []
        for piece in self._pieces:
            parts.append(piece[:size])
            if (size := size - len(piece)) <= 0:
                break
        return b"".join(parts)

    def drop(self, size: int) -> None:
        """Removes the first `size` bytes, or all if there are fewer."""
        size = min(size, self._size)
        self._size -= size
        while size:
            piece = self._pieces.popleft()
            if len(piece) > size:
                self._pieces.appendleft(piece[size:])
                return
            size -= len(piece)

    def take(self, size: int) -> bytes:
        data = self.peek(size)
        self.drop(size)
        return data
