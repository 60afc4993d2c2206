"""Running totals of what a node's attempts hold, so that announcing them costs next to nothing."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import TypeVar

from actors.market import Amounts, Claim, Source, amounts_of
from actors.records import Placement

_Key = TypeVar("_Key")
_amounts = lru_cache(maxsize=1024)(amounts_of)


def claim_of(placement: Placement) -> Claim:
    attempt, limit = placement.attempt, placement.time_limit
    resources: Amounts = tuple(placement.resources.items()) if placement.resources else ()
    return Claim(
        Source(attempt.job, attempt.step, placement.owner, placement.priority),
        _amounts(placement.cpus, placement.memory, placement.gpus, resources),
        limit + placement.grace if limit else math.inf,
        placement.since if placement.start else None,
    )


class Claims:
    """A lost attempt is gone or frozen, and holds nothing."""

    def __init__(self, placements: Iterable[Placement]) -> None:
        self.by_seq: dict[int, Claim] = {}
        self.used: dict[str, int] = {}
        self.held: dict[tuple[str, str], int] = {}
        self.load: dict[Source, int] = {}
        for placement in placements:
            self.update(placement)

    def update(self, placement: Placement) -> None:
        if placement.lost:
            self.remove(placement.seq)
            return
        claim = claim_of(placement)
        if placement.seq not in self.by_seq:  # only its times ever change
            self._count(claim, 1)
        self.by_seq[placement.seq] = claim

    def remove(self, seq: int) -> None:
        if claim := self.by_seq.pop(seq, None):
            self._count(claim, -1)

    def _count(self, claim: Claim, sign: int) -> None:
        _add(self.load, claim.source, sign)
        for name, amount in claim.amounts:
            _add(self.used, name, sign * amount)
            _add(self.held, (claim.source.owner, name), sign * amount)


def _add(totals: dict[_Key, int], key: _Key, amount: int) -> None:
    if total := totals.get(key, 0) + amount:
        totals[key] = total
    else:
        del totals[key]
