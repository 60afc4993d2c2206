"""What a node knows about one attempt: how it started, how it ended, where its output is."""

from typing import Literal

from broker.protocol.base import Model, Number, WallTime
from broker.protocol.ids import TaskIdField
from broker.protocol.states import Cause
from broker.protocol.text import OsText

StreamName = Literal["stdout", "stderr"]
STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")


class Stream(Model):
    """Where one stream of an attempt's output lies on its node."""

    path: OsText | None = None  # the user's own file; None for the spool
    start: Number = 0  # later attempts append to a user's file
    size: Number | None = None  # None while the attempt runs
    dropped: Number = 0  # bytes written past the spool's caps
    tail: bytes = b""  # the last lines, if the attempt did not end well


class Start(Model):
    """An attempt has begun. `seq` is the node's sequence number for its launch."""

    seq: Number
    task: TaskIdField
    attempt: Number
    started: WallTime
    stdout: Stream | None = None  # None: in the spool, and empty so far
    stderr: Stream | None = None


class Result(Start):
    """An attempt is over, and none of its processes is left unless `stopped` says so."""

    ended: WallTime
    exit_code: int | None = None
    signal: int | None = None
    cause: Cause | None = None  # None: it exited with 0, and nothing stopped it
    error: str | None = None
    node_fault: str | None = None  # what is wrong with the node, which drains it
    stopped: Literal["within_grace", "killed", "unkillable"] | None = None
    run_time: float = 0  # frozen time left out
    cpu_time: float | None = None
    peak_memory: Number | None = None
