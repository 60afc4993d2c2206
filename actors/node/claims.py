"""Running totals of what a node's attempts hold, so that announcing its capacity is cheap."""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from actors.model.counting import add_count
from actors.model.demand import (
    Amounts,
    Capacity,
    Claim,
    Source,
    Tenant,
    amounts_of,
    effective_priority,
    tenant_of,
)
from actors.model.records import Assignment, NodeRecord

_shared_amounts = lru_cache(maxsize=1024)(amounts_of)  # most attempts ask for the same


def claim_of(assignment: Assignment) -> Claim:
    attempt, limit = assignment.attempt, assignment.time_limit
    resources: Amounts = tuple(assignment.resources.items()) if assignment.resources else ()
    tenant = tenant_of(assignment.owner, assignment.project, assignment.partition)
    priority = effective_priority(assignment.priority, assignment.preemptible)
    return Claim(
        Source(attempt.job, attempt.step, tenant, priority),
        _shared_amounts(assignment.cpus, assignment.memory, assignment.gpus, resources),
        limit + assignment.grace if limit else math.inf,
        assignment.since if assignment.start else None,
        assignment.preempted_for,
        assignment.reservation,
        attempt.task,
    )


class Claims:
    """The claims of a node's attempts. A lost attempt is gone or frozen, and claims nothing."""

    def __init__(self, assignments: Iterable[Assignment]) -> None:
        self._by_seq: dict[int, Claim] = {}
        # With `_uncounted` added, these three are the sums of `_by_seq`. See `Capacity`.
        self._used: dict[str, int] = {}
        self._held: dict[tuple[Tenant, str], int] = {}
        self._load: dict[Source, int] = {}
        # How many equal claims have come or gone, so that a batch of them is added at one go.
        self._uncounted: dict[tuple[Source, Amounts], int] = defaultdict(int)
        for assignment in assignments:
            self.update(assignment)

    def update(self, assignment: Assignment) -> None:
        if assignment.lost:
            self.remove(assignment.seq)
            return
        claim = claim_of(assignment)
        if assignment.seq not in self._by_seq:  # the source and amounts of a claim never change
            self._uncounted[claim.source, claim.amounts] += 1
        self._by_seq[assignment.seq] = claim

    def remove(self, seq: int) -> None:
        if claim := self._by_seq.pop(seq, None):
            self._uncounted[claim.source, claim.amounts] -= 1

    def capacity(self, record: NodeRecord, closed: str | None) -> Capacity:
        for (source, amounts), count in self._uncounted.items():
            add_count(self._load, source, count)
            for name, amount in amounts:
                add_count(self._used, name, count * amount)
                add_count(self._held, (source.tenant, name), count * amount)
        self._uncounted.clear()
        sums = self._used.copy(), self._held.copy(), self._load.copy(), self._by_seq.copy()
        return Capacity(record.name, record.state, closed, record.offer, *sums, record.removed)
