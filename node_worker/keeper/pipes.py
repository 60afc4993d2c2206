"""Lets a pipe carry bulk data with fewer wake-ups."""

import contextlib
import sys

_USUAL_BYTES = 2**16
_WIDE_BYTES = 2**19


def widen_if_busy(pipe: int, size: int) -> None:
    """Enlarges a pipe, where the system allows that, if a read or a write of `size` fills it.

    Other pipes are left alone, because Linux limits the total size of a user's pipes.
    """
    if sys.platform == "linux" and size >= _USUAL_BYTES:
        import fcntl

        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _WIDE_BYTES)
