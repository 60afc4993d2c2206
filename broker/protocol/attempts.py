"""What a node knows about one attempt: how it started, how it ended, where its output is."""

from typing import Literal

from broker.protocol.base import Model, Number, WallTime
from broker.protocol.ids import TaskIdField
from broker.protocol.states import Cause
from broker.protocol.text import OsText

StreamName = Literal["stdout", "stderr"]
STREAMS: tuple[StreamName, ...] = ("stdout", "stderr")


class Stream(Model):
    """Where an attempt's standard output or standard error is stored on its node."""

    path: OsText | None = None  # the file that the user named; None if it is in the spool
    start: Number = 0  # the offset at which this attempt begins, since attempts append to a file
    size: Number | None = None  # None while the attempt runs
    dropped: Number = 0  # bytes that were discarded because the spool's limits were reached
    tail: bytes = b""  # the last lines, if the attempt did not succeed


class Start(Model):
    """An attempt has begun. `seq` is the node's sequence number for its launch."""

    seq: Number
    task: TaskIdField
    attempt: Number
    started: WallTime
    stdout: Stream | None = None  # None means that it is in the spool, and empty so far
    stderr: Stream | None = None


class SrunStepFacts(Model):
    """One call of Slurm's `srun` within an attempt. `SrunStepInfo` describes the fields."""

    number: Number
    name: str
    cpus: Number
    ranks: Number
    started: WallTime
    ended: WallTime | None = None
    exit_code: Number | None = None
    signal: Number | None = None
    cpu_time: float = 0
    memory: Number | None = None
    peak_memory: Number = 0


class Result(Start):
    """An attempt has ended. None of its processes is left, unless `stopped` is `unkillable`."""

    ended: WallTime
    exit_code: int | None = None
    signal: int | None = None
    cause: Cause | None = None  # None if it exited with 0 and nothing stopped it
    error: str | None = None
    node_fault: str | None = None  # a fault of the node itself, for which the node is drained
    stopped: Literal["within_grace", "killed", "unkillable"] | None = None
    run_time: float = 0  # seconds, not counting time spent frozen
    # The seconds after `run_time` for leftover processes and `on_end`. Less than one is left out.
    overtime: float | None = None
    cpu_time: float | None = None
    peak_memory: Number | None = None  # bytes
    srun_steps: tuple[SrunStepFacts, ...] | None = None

    @property
    def measured_run_time(self) -> float | None:
        """The run time, or None if the attempt was lost and no keeper was left to measure it."""
        return None if self.cause is Cause.NODE_LOST and not self.run_time else self.run_time
