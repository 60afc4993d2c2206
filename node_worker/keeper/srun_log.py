"""Keeps what the calls of `srun` within an attempt say of their steps, for the attempt's result.

Any process of the task can write here, so each line is checked, and the log has a fixed size.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from node_worker.keeper.protocol import SrunFacts, SrunLine

_MOST_STEPS = 100  # beyond this, the first half stays, and the latest steps share the second
_NAME_CHARS = 64
_LIMIT = 2**50  # of any number, well within what the wire takes
_COUNTS = ("pid", "number", "cpus", "ranks")
_ENDING = ("exit_code", "signal", "peak_memory")

# Returns the CPU time and the bytes of each child of a pid with its descendants, as last measured.
# None means that the process has gone.
UseOfChildren = Callable[[int], Sequence[tuple[float, int]] | None]


class SrunLog:
    """The steps of one attempt. Times are on the wall clock."""

    def __init__(self) -> None:
        self._steps: list[SrunFacts] = []  # in the order of their starts
        self._open: dict[int, SrunFacts] = {}  # those whose end `srun` has yet to tell, by its pid

    def note(self, line: SrunLine, now: float) -> None:
        """Notes the start or the end of a step. A malformed line is ignored."""
        if not _is_sound(line):
            return
        if "exit_code" not in line:
            self._begin(line, now)
        elif step := self._open.pop(line["pid"], None):
            step.pop("memory", None)
            step["ended"], step["exit_code"], step["signal"] = (
                now,
                line["exit_code"],
                line["signal"],
            )
            step["cpu_time"] = round(max(step["cpu_time"], line["cpu_time"]), 3)
            step["peak_memory"] = max(step["peak_memory"], line["peak_memory"])

    def measure(self, use_of_children: UseOfChildren, now: float) -> None:
        """Brings the figures of the running steps up to date. The children of `srun` are ranks."""
        for pid, step in self._open.items():
            if "ended" in step:
                continue
            if (ranks := use_of_children(pid)) is None:  # `srun` was killed
                step["ended"] = now
                step.pop("memory", None)
            elif ranks:
                step["cpu_time"] = round(max(step["cpu_time"], sum(cpu for cpu, _ in ranks)), 3)
                step["memory"] = sum(memory for _, memory in ranks)
                step["peak_memory"] = max(step["peak_memory"], *(memory for _, memory in ranks))

    def steps(self) -> list[SrunFacts]:
        return sorted(self._steps, key=lambda step: step["number"])

    def finish(self, now: float) -> list[SrunFacts]:
        """Returns the steps of an attempt that has ended, and so has ended them all."""
        self.measure(lambda _: None, now)
        return self.steps()

    def _begin(self, line: SrunLine, now: float) -> None:
        if len(self._steps) == _MOST_STEPS and not self._make_room():
            return
        if earlier := self._open.get(line["pid"]):  # its `srun` was killed, and the pid is reused
            earlier.setdefault("ended", now)
        # Outside a batch script `srun` has no counter, and calls every step 0.
        taken = {step["number"] for step in self._steps}
        self._open[line["pid"]] = {
            "number": max(taken) + 1 if line["number"] in taken else line["number"],
            "name": "".join(c if c.isprintable() else "?" for c in line["name"][:_NAME_CHARS]),
            "cpus": line["cpus"],
            "ranks": line["ranks"],
            "started": now,
            "cpu_time": 0,
            "peak_memory": 0,
        }
        self._steps.append(self._open[line["pid"]])

    def _make_room(self) -> bool:
        """Drops the oldest step of the second half that has ended. Returns whether there is one."""
        for at in range(_MOST_STEPS // 2, _MOST_STEPS):
            if "ended" in self._steps[at]:
                dropped = self._steps.pop(at)
                self._open = {pid: step for pid, step in self._open.items() if step is not dropped}
                return True
        return False


def _is_sound(line: Mapping[str, Any]) -> bool:
    is_end = "exit_code" in line
    counts = [line.get(key) for key in (("pid", *_ENDING) if is_end else _COUNTS)]
    if not all(type(count) is int and 0 <= count < _LIMIT for count in counts):
        return False
    if is_end:
        return type(line.get("cpu_time")) in (int, float) and 0 <= line["cpu_time"] < _LIMIT
    return isinstance(line.get("name"), str)
