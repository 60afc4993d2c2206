"""What running attempts use, and how a heartbeat carries that.

Most samples are replaced by the next before anyone asks for them. So a heartbeat has them all in
one text, which the scheduler keeps as it is and parses only for a query. Each attempt is one word:

    SEQ:CPU_TIME:CPUS:MEMORY:PEAK_MEMORY        with memory in KiB
"""

from collections.abc import Mapping
from typing import NamedTuple

from pydantic import NonNegativeFloat

from broker.protocol.base import Model, Number


class Sample(NamedTuple):
    """The fields of a `TaskUsage`, in a form that is quick to make."""

    cpu_time: float
    cpus: float
    memory: int
    peak_memory: int


class TaskUsage(Model):
    """What a running task uses, as measured within the last few seconds."""

    cpu_time: NonNegativeFloat  # seconds, since it started
    cpus: NonNegativeFloat  # how many it has lately kept busy
    memory: Number  # bytes
    peak_memory: Number


class UsagePoint(Model):
    """What a task used in one period, which begins where the period before it ends."""

    elapsed: float  # seconds from the attempt's start to the period's end
    cpus: float  # how many it kept busy, on average
    memory: Number  # the most that was sampled, in bytes


def pack(samples: Mapping[int, Sample]) -> str:
    """Returns the text for a heartbeat, from the samples by their attempts' `seq`."""
    return " ".join(
        f"{seq}:{cpu_time}:{cpus}:{memory >> 10}:{peak >> 10}"
        for seq, (cpu_time, cpus, memory, peak) in samples.items()
    )


def unpack(text: str, seq: int) -> TaskUsage | None:
    """Returns one attempt's sample from such a text, or None if it is missing or malformed."""
    word = f" {text}".partition(f" {seq}:")[2].partition(" ")[0]
    try:
        cpu_time, cpus, memory, peak = word.split(":")[:4]
        return TaskUsage(
            cpu_time=float(cpu_time),
            cpus=float(cpus),
            memory=int(memory) << 10,
            peak_memory=int(peak) << 10,
        )
    except ValueError:
        return None
