"""Lets a process reuse the memory of frames, which is cheaper than getting it from the kernel."""

import functools

from broker.streams.end import WIDE_WINDOW


@functools.cache  # once is enough for a process
def keep_freed_memory() -> None:
    """Has glibc keep up to two wide windows of freed memory. Other C libraries are not affected.

    At first glibc gives back whatever exceeds 128 KiB, so most frames would be written to fresh
    pages. Once a larger block has been freed, it keeps twice that block's size: see the dynamic
    mmap threshold in mallopt(3).
    """
    bytes(WIDE_WINDOW)
