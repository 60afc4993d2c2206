"""Turns the measurements of a running attempt into samples for the worker, and into its history.

This module makes no system call and reads no clock, so the simulation runs it unchanged.
"""

from typing import NamedTuple

from node_worker.keeper.protocol import SampledLine

_FIRST_SAMPLE = 1.0  # seconds after the start, so that a short task is never sampled
_SAMPLE_EVERY = 2.0
_MOST_PERIODS = 240  # in the history; an even number


class _Period(NamedTuple):
    """A part of the history, which begins where the period before it ends."""

    end: float  # seconds after the attempt began
    cpu_time: float  # the total by then
    memory: int  # the most that was sampled


class UsageSampler:
    """Samples one attempt. `due` is the time from which `sample` should be called again.

    The history always covers the whole attempt. When it is full, neighbouring periods are merged in
    pairs, and later periods are twice as long.
    """

    def __init__(self, seq: int, now: float) -> None:
        self.due = now + _FIRST_SAMPLE
        self._seq = seq
        self._began = self._sampled_at = now
        self._cpu_time = 0.0  # as last reported; it never falls
        self._vanished = 0.0  # CPU time that was reported, and that measurements no longer include
        self._was_short = False
        self._periods: list[_Period] = []
        self._period_length = _SAMPLE_EVERY
        self._open_until = 0.0  # until then, a sample extends the last period

    def pause(self, now: float, cpu_time: float) -> None:
        """Notes that the attempt is frozen now, so that the freeze is no part of the next rate."""
        self._cpu_time = self._never_falling(cpu_time)
        self._sampled_at, self.due = now, now + _FIRST_SAMPLE

    def sample(self, now: float, cpu_time: float, memory: int, peak_memory: int) -> SampledLine:
        """Takes a measurement, and returns the line that tells the worker of it."""
        cpu_time = self._never_falling(cpu_time)
        cpus = (cpu_time - self._cpu_time) / (now - self._sampled_at)
        self._cpu_time, self._sampled_at, self.due = cpu_time, now, now + _SAMPLE_EVERY
        self._remember(_Period(now - self._began, cpu_time, memory))
        return {
            "op": "sampled",
            "seq": self._seq,
            "at": now,
            "cpu_time": round(cpu_time, 2),
            "cpus": round(cpus, 2),
            "memory": memory,
            "peak_memory": peak_memory,
        }

    def history(self) -> list[tuple[float, float, int]]:
        """Returns the end of each period, the CPUs that it kept busy, and its most memory."""
        points, before = [], _Period(0, 0, 0)
        for period in self._periods:
            cpus = (period.cpu_time - before.cpu_time) / (period.end - before.end)
            points.append((round(period.end, 1), round(cpus, 2), period.memory))
            before = period
        return points

    def _never_falling(self, measured: float) -> float:
        """Returns the attempt's CPU time, from a measurement that may have missed some.

        A process that is reaped during a measurement is missed once, and then counts with its
        parent. A process whose parent ignores SIGCHLD takes its time with it for good. So a
        shortfall is made up only if it lasts.
        """
        shortfall = self._cpu_time - (measured + self._vanished)
        if shortfall > 0 and self._was_short:
            self._vanished += shortfall
        self._was_short = shortfall > 0 and not self._was_short
        return max(self._cpu_time, measured + self._vanished)

    def _remember(self, period: _Period) -> None:
        periods = self._periods
        if period.end < self._open_until:
            periods[-1] = _merged(periods[-1], period)
            return
        if len(periods) == _MOST_PERIODS:
            periods[:] = map(_merged, periods[::2], periods[1::2])
            self._period_length *= 2
        periods.append(period)
        self._open_until = period.end + self._period_length - _SAMPLE_EVERY / 2


def _merged(earlier: _Period, later: _Period) -> _Period:
    return later._replace(memory=max(earlier.memory, later.memory))
