"""What users are told about past usage, and about how well jobs used what they held."""

from datetime import datetime
from typing import Literal

from broker.protocol.base import Model

Grouping = Literal["user", "project", "partition", "node", "month", "day"]


class UsageRow(Model):
    """What one group's attempts were charged. Only the keys that were grouped by are set."""

    user: str | None = None
    project: str | None = None  # it is empty for the work of no project
    partition: str | None = None  # likewise
    node: str | None = None
    month: str | None = None  # such as 2031-01
    day: str | None = None  # such as 2031-01-20
    attempts: int
    cpu_seconds: float  # held
    cpu_time: float  # used
    gpu_seconds: float
    memory_byte_seconds: float


class Utilisation(Model):
    """What all users held in a period, beside what the cluster's nodes offered."""

    cpu_seconds: float
    cpu_seconds_running: float = 0  # the part of that which running attempts have held so far
    cpu_seconds_offered: float  # including the time that nodes were down
    cpu_seconds_down: float
    gpu_seconds: float
    gpu_seconds_offered: float

    def part_of_offered(self, cpu_seconds: float) -> float:
        """Returns these CPU-seconds as a fraction of those that the cluster offered."""
        return cpu_seconds / self.cpu_seconds_offered if self.cpu_seconds_offered else 0.0


class Usage(Model):
    """The charges of a period, which is a run of whole days in UTC."""

    since: datetime
    until: datetime  # the end of its last day, or the present if that is earlier
    rows: tuple[UsageRow, ...]
    cluster: Utilisation  # in a `UsagePage` other than the first, it is all zeros
    partial: bool = False  # the rows cover only the user who asked, and that user's projects


class Suggestion(Model):
    """The options to ask for next time. An option that need not change is null."""

    cpus: int | None = None
    memory: int | None = None
    time_limit: float | None = None


class StepEfficiency(Model):
    """What the ended attempts of one step used, beside what they asked for."""

    id: str  # the job's id, or in a workflow the step's
    job: int
    name: str  # of the job
    owner: str
    attempts: int  # that were read
    sampled: bool = False  # it has more attempts, and the three sums are scaled up to them all
    cpus: int  # these three are its present options
    memory: int | None = None
    time_limit: float | None = None
    cpus_used: float | None = None  # the average of its busiest attempt
    peak_memory: int | None = None
    longest_run: float
    cpu_seconds: float  # held
    cpu_time: float  # used
    # The CPU-seconds that it held and did not use. Memory that it held and did not use counts as
    # the same part of the cluster's CPUs, if that is more.
    wasted_cpu_seconds: float
    suggested: Suggestion
    advice: str  # `suggested`, as options of `hopq submit`


class Efficiency(Model):
    """Steps in the order of what they wasted, the most first."""

    steps: tuple[StepEfficiency, ...]
    complete: bool = True  # false if there were too many jobs, and only the newest were read
