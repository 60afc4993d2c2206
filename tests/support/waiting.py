"""Tests wait on conditions, never on sleeps."""

import time

PATIENCE = 60


def until(condition, what=None, timeout=PATIENCE):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or _source(condition)}"
        time.sleep(0.03)
    return value


def _source(function):
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else function
