"""Works out what a step should ask for next time, from what its attempts used.

Asking for too little costs a failed run, and asking for too much only some room. So an amount is
lowered only if an attempt has succeeded, only to some headroom above the most that any attempt
needed, and only for a clear saving.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from actors.journal.interface import AttemptSums
from broker.protocol.specs import StepSpec
from broker.protocol.units import format_duration
from broker.protocol.usage import Suggestion

_MEGABYTE = 2**20
_CPU_HEADROOM = 1.2
_MEMORY_HEADROOM = 1.25
_TIME_HEADROOM = 1.5
_WORTH_LOWERING = 0.75  # of what was asked for
_ONE_THREAD = 1.05  # CPUs; a program that keeps no more busy has no use for headroom


class Use(NamedTuple):
    """What some attempts used, with the options that they had."""

    options: StepSpec
    sums: AttemptSums


class Evidence(NamedTuple):
    """All that is known of one step."""

    asked: StepSpec  # its present options
    uses: Sequence[Use]
    is_whole: bool  # every attempt has been read, and no other is to come

    @property
    def has_succeeded(self) -> bool:
        return any(use.sums.succeeded for use in self.uses)

    @property
    def most_cpus(self) -> float | None:
        measured = (use.sums.most_cpus for use in self.uses)
        return max((cpus for cpus in measured if cpus is not None), default=None)

    @property
    def peak_memory(self) -> int:
        return max(use.sums.peak_memory for use in self.uses)

    @property
    def longest_run(self) -> float:
        return max(use.sums.longest_run for use in self.uses)


def suggest(step: Evidence, most_memory: int, most_time: float) -> Suggestion:
    """Returns the options to change. It never asks for more than `most_memory` or `most_time`."""
    return Suggestion(
        cpus=_cpus(step), memory=_memory(step, most_memory), time_limit=_time_limit(step, most_time)
    )


def as_options(suggestion: Suggestion) -> str:
    """Returns a suggestion as it would be typed, such as `--cpus 2 --memory 3G`."""
    options = []
    if suggestion.cpus:
        options.append(f"--cpus {suggestion.cpus}")
    if suggestion.memory:
        size = suggestion.memory // _MEGABYTE
        options.append(f"--memory {size}M" if size % 1024 else f"--memory {size // 1024}G")
    if suggestion.time_limit:
        options.append(f"--time-limit {format_duration(suggestion.time_limit)}")
    return " ".join(options)


def _cpus(step: Evidence) -> int | None:
    if (busy := step.most_cpus) is None or not step.has_succeeded:
        return None
    wanted = 1 if busy <= _ONE_THREAD else math.ceil(busy * _CPU_HEADROOM)
    return wanted if wanted <= (step.asked.cpus or 1) * _WORTH_LOWERING else None


def _memory(step: Evidence, most: int) -> int | None:
    asked = step.asked.memory or 0
    failures = (use for use in step.uses if use.sums.out_of_memory)
    if too_little := [use.options.memory or use.sums.peak_memory for use in failures]:
        wanted = min(_round_memory(2 * max(too_little)), most // _MEGABYTE * _MEGABYTE)
        return wanted if asked <= max(too_little) < wanted else None
    if not (step.peak_memory and step.has_succeeded and step.is_whole):
        return None
    wanted = _round_memory(step.peak_memory * _MEMORY_HEADROOM)
    return wanted if wanted <= asked * _WORTH_LOWERING else None


def _time_limit(step: Evidence, most: float) -> float | None:
    asked = step.asked.time_limit or math.inf
    failures = (use for use in step.uses if use.sums.out_of_time)
    if too_little := [use.options.time_limit or use.sums.longest_run for use in failures]:
        wanted = min(_round_time(2 * max(too_little)), most)
        return wanted if asked <= max(too_little) < wanted else None
    if not (step.asked.time_limit and step.has_succeeded and step.is_whole):
        return None
    wanted = _round_time(step.longest_run * _TIME_HEADROOM)
    return wanted if wanted <= asked * _WORTH_LOWERING else None


def _round_memory(size: float) -> int:
    unit = (1024 if size > 4096 * _MEGABYTE else 64) * _MEGABYTE
    return max(math.ceil(size / unit), 1) * unit


def _round_time(seconds: float) -> float:
    unit = 3_600 if seconds > 4 * 3_600 else 600 if seconds > 1_800 else 60
    return max(math.ceil(seconds / unit), 1) * unit
