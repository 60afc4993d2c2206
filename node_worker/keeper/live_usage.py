"""Follows what the current attempt uses: as a whole, over time, and in each step of `srun`.

Nothing here reads a file of /proc. The figures come from the measurements of memory that the keeper
makes anyway, so they bring no further call that could hang.
"""

import select
import socket
import time

from node_worker.keeper import system
from node_worker.keeper.protocol import SampledLine, SrunFacts, SrunLine, UsageHistoryLine
from node_worker.keeper.srun_log import SrunLog
from node_worker.keeper.usage_sampler import UsageSampler


class LiveUsage:
    """The samples and the steps of a keeper's current attempt."""

    def __init__(self, tree: system.Tree) -> None:
        self._tree = tree
        self.begin(0, 0)

    def begin(self, seq: int, now: float) -> None:
        """Starts afresh for a new attempt."""
        self._seq, self._began = seq, now
        # These are made when they are first needed, which for most short tasks is never.
        self._sampler: UsageSampler | None = None
        self._sruns: SrunLog | None = None

    def measured(self, now: float, is_frozen: bool) -> SampledLine | None:
        """Takes in the measurement that the tree has just made. Returns a sample if one is due."""
        sampler = self._sampler = self._sampler or UsageSampler(self._seq, self._began)
        if is_frozen:
            sampler.pause(now, self._tree.use_so_far()[0])
        if now < sampler.due:
            return None
        if self._sruns:
            self._sruns.measure(self._tree.use_of_children, time.time())
        return sampler.sample(now, *self._tree.use_so_far())

    def note_srun(self, line: SrunLine) -> None:
        self._sruns = self._sruns or SrunLog()
        self._sruns.note(line, time.time())

    def history(self, seq: int) -> UsageHistoryLine:
        """Returns all that is known of the attempt `seq`, which is nothing if it is another."""
        is_ours = seq == self._seq
        return {
            "op": "usage_history",
            "points": self._sampler.history() if self._sampler and is_ours else [],
            "srun_steps": self._sruns.steps() if self._sruns and is_ours else [],
        }

    def final_steps(self, ended: float) -> list[SrunFacts]:
        return self._sruns.finish(ended) if self._sruns else []


def has_room(worker: socket.socket) -> bool:
    """Says whether a sample can be sent without a wait, and leave room for lines that matter more.

    A worker that is stopped reads nothing, and its keeper must not block on a full socket.
    """
    return bool(select.select([], [worker], [], 0)[1])
