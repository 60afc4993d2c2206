"""What the worker knows about one attempt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from broker.protocol.attempts import Result, Start
from broker.protocol.ids import JobId, TaskId
from broker.protocol.samples import Sample


class LocalPhase(Enum):
    WAITING = auto()  # no keeper has been told of it
    RUNNING = auto()  # it has been handed to a keeper
    ENDED = auto()


@dataclass(slots=True)
class LocalAttempt:
    """An attempt on this node, from its launch until the scheduler has stored its result."""

    seq: int
    task: TaskId
    number: int  # among the attempts of its task, from 1
    job: JobId
    generation: int
    cpus: int
    memory: int
    is_cleanup: bool = False
    always: bool = False
    resources: Mapping[str, int] = field(default_factory=dict)
    results: str | None = None  # the name of its step's HOPQ_RESULTS
    gpus: Sequence[str] = ()  # its devices, once it runs
    cpu_list: Sequence[int] = ()  # the CPUs to which an earlier worker pinned it
    phase: LocalPhase = LocalPhase.WAITING
    start: Start | None = None
    result: Result | None = None
    stopping: bool = False
    forced: bool = False
    frozen: bool = False
    frozen_at: float | None = None  # when its latest freeze began, if its keeper has said
    freeze_listed_in: int | None = None  # the first heartbeat that has listed that freeze
    is_detached: bool = False  # it is interactive, and has no client
    limit_revision: int = 0  # of its time limit, so that a late change cannot undo a newer one
    memory_used: int = 0
    sample: Sample | None = None  # the latest, unless the attempt has been frozen since
    sampled_at: float = 0
