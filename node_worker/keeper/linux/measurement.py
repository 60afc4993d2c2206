"""The latest look at a task's processes, from which its use so far is worked out."""

import os
import sys
from collections.abc import Iterable, Mapping

from node_worker.keeper.linux.procfs import Stat

assert sys.platform != "win32"

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Measurement:
    """The CPU time and the memory of each process of a task, at one moment.

    `family` has parents before their children. It includes zombies, whose CPU time has yet to pass
    to their parents. `kibibytes` has the memory of each pid, if the task has more than one process.
    """

    def __init__(
        self, family: Iterable[Stat], kibibytes: Mapping[int, int], earlier: "Measurement | None"
    ) -> None:
        self._family = {each.pid: each for each in family}
        self._kibibytes = kibibytes
        # A process whose `stat` hangs has no figure, and keeps the one that it had.
        for pid, each in self._family.items():
            if not each.ticks and each.state == "D" and earlier and pid in earlier._family:
                self._family[pid] = each._replace(ticks=earlier._family[pid].ticks)

    def cpu_time(self) -> float:
        return sum(each.ticks for each in self._family.values()) / _TICKS_PER_SECOND

    def of_children(self, parent: int) -> list[tuple[float, int]] | None:
        """Returns the CPU time and the bytes of each child with all that is beneath it.

        Returns None if `parent` had ended.
        """
        if parent not in self._family or self._family[parent].is_dead:
            return None
        totals: dict[int, list[int]] = {}  # by pid; a child shares its list with its descendants
        children = []
        for pid, each in self._family.items():
            if each.parent == parent:
                children.append(totals.setdefault(pid, [0, 0]))
            elif each.parent in totals:
                totals[pid] = totals[each.parent]
            else:
                continue
            totals[pid][0] += each.ticks
            totals[pid][1] += self._kibibytes.get(pid, 0)
        return [(ticks / _TICKS_PER_SECOND, size * 1024) for ticks, size in children]
