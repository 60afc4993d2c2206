"""The steps of a job, as sacct and sstat list them: the batch script, and each call of `srun`."""

import time
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from broker.protocol.views import SrunStepInfo
from hopq.client.client import Client
from hopq.errors import Refused, Unreachable
from hopq.slurm.listing.records import SlurmRecord
from hopq.slurm.mapping.job_states import CANCELLED, COMPLETED, LIVE, RUNNING

BATCH = "batch"

_OUT_OF_MEMORY = "OUT_OF_MEMORY"
_SIGKILL = 9
_WITH_THE_JOB = 5  # seconds; a step that was killed this shortly before its job's end shared it


class StepRecord(NamedTuple):
    """One step of a job that has started."""

    of: SlurmRecord
    number: str  # what follows the dot in its id
    name: str
    state: str
    exit: tuple[int, int]
    started: datetime | None
    ended: datetime | None
    cpus: int
    ranks: int
    cpu_time: float | None
    peak_memory: int | None
    memory: int | None = None  # of all its ranks, while it runs

    @property
    def id(self) -> str:
        return f"{self.of.id}.{self.number}"

    @property
    def elapsed(self) -> int:
        end = self.ended.timestamp() if self.ended else time.time()
        return max(int(end) - int(self.started.timestamp()), 0) if self.started else 0


def steps_of(record: SlurmRecord, sruns: Sequence[SrunStepInfo]) -> list[StepRecord]:
    """Returns a job's steps. The first stands for the job's command.

    That is the batch script, or step 0 of a job that `srun` submitted. As in Slurm, it has the CPU
    time that no other step has. Its peak memory is the whole job's. An allocation of `salloc` has
    no command on its node, and so has only the steps of `srun`.
    """
    is_srun, task = record.attributes.command == "srun", record.task
    others = [_of_srun(record, each) for each in sruns if each.number or not is_srun]
    if record.attributes.command == "salloc":
        return others
    cpu_time = task.usage.cpu_time if task.usage else task.cpu_time
    first = StepRecord(
        of=record,
        number="0" if is_srun else BATCH,
        name=record.job.name if is_srun else BATCH,
        state=_state(record.state, record.exit),
        exit=record.exit,
        started=record.started,
        ended=record.ended,
        cpus=record.cpus,
        ranks=record.ranks if is_srun else 1,
        cpu_time=cpu_time and max(cpu_time - sum(each.cpu_time or 0 for each in others), 0),
        peak_memory=task.usage.peak_memory if task.usage else task.peak_memory,
        memory=task.usage.memory if task.usage else None,
    )
    return [first, *others]


def sruns_so_far(client: Client, record: SlurmRecord) -> Sequence[SrunStepInfo]:
    """Asks a running job's node for its steps. Raises Unreachable."""
    try:
        history = client.usage_history(record.task.id)
    except Refused:  # it has just ended, or its worker is of an older release
        return ()
    return history.srun_steps if history.attempt == record.task.attempt else ()


class StepFinder:
    """Finds the steps of jobs for one listing.

    The journal has the steps of a job that has ended, and only its node has those of a running job.
    So that a long listing stays quick, at most `most_asked` jobs are asked about, and none after a
    node has failed to answer.
    """

    def __init__(self, client: Client, most_asked: int) -> None:
        self._client = client
        self._left = most_asked

    def of(self, record: SlurmRecord) -> list[StepRecord]:
        sruns: Sequence[SrunStepInfo] = record.task.srun_steps or ()
        if record.state in LIVE and not record.is_earlier and self._left:
            self._left -= 1
            try:
                sruns = sruns_so_far(self._client, record)
            except Unreachable:
                self._left = 0
        return steps_of(record, sruns)


def _of_srun(record: SlurmRecord, srun: SrunStepInfo) -> StepRecord:
    exit = srun.exit_code or 0, srun.signal or 0
    if srun.ended is None:
        state = RUNNING
    elif srun.exit_code is not None and not srun.signal:
        state = "FAILED" if srun.exit_code else COMPLETED
    elif record.state == _OUT_OF_MEMORY and _ended_with(record, srun.ended):
        state, exit = _OUT_OF_MEMORY, record.exit
    else:
        state, exit = CANCELLED, (0, srun.signal or _SIGKILL)
    return StepRecord(
        of=record,
        number=str(srun.number),
        name=srun.name,
        state=state,
        exit=exit,
        started=srun.started,
        ended=srun.ended,
        cpus=srun.cpus,
        ranks=srun.ranks,
        cpu_time=srun.cpu_time,
        peak_memory=srun.peak_memory,
        memory=srun.memory,
    )


def _ended_with(record: SlurmRecord, ended: datetime) -> bool:
    return record.ended is not None and (record.ended - ended).total_seconds() < _WITH_THE_JOB


def _state(of_job: str, exit: tuple[int, int]) -> str:
    if of_job in (COMPLETED, _OUT_OF_MEMORY, *LIVE):
        return of_job
    code, signal = exit
    return CANCELLED if signal or not code else "FAILED"
