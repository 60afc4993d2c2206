"""What can go wrong, as the client raises it and as the command line reports it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any


class HopqError(Exception):
    """The base of hopq's errors. The message is a line or two that name the cause and the fix."""

    exit_status = 1  # of a command that ends with this error
    # Set by `submit_many`: each `Job` that was stored despite the error, by the index of its entry.
    submitted: Mapping[int, Any] = MappingProxyType({})


class InvalidInput(HopqError, ValueError):
    """An argument or a file is wrong, and nothing was done. `option` names the argument."""

    exit_status = 2

    def __init__(self, reason: str, option: str | None = None) -> None:
        super().__init__(f"{option}: {reason}" if option else reason)
        self.reason = reason
        self.option = option


class Refused(HopqError):
    """The cluster understood the request, and will not or cannot carry it out."""


class NotFound(Refused, LookupError):
    """The job, task, node or account does not exist."""


class Forbidden(Refused):
    """The user is not allowed to do this, or the broker rejects the credentials."""


class Unsupported(Refused):
    """A part of the cluster is too old for this, or has not been set up for it."""


class Unreachable(HopqError):
    """A part of the cluster does not answer.

    `part` is "broker", "scheduler" or "node", or "cluster" if none is set up or it did not start.
    """

    exit_status = 3

    def __init__(self, part: str, message: str) -> None:
        super().__init__(message)
        self.part = part


class NoCluster(Unreachable):
    """No credentials file was found, so there is no cluster to talk to."""

    def __init__(self, message: str) -> None:
        super().__init__("cluster", message)


class WaitTimeout(HopqError, TimeoutError):
    """The `timeout` of a wait ran out. The job or the node itself is not affected."""

    exit_status = 124
