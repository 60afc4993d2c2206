"""Foresees when a node or a pool will have room for a task, from the claims' time limits.

`need` is what the task takes, and `free` is what the node or pool has now. A name that `free` lacks
is not counted there.
"""

import math
from collections.abc import Iterable, Mapping

from actors.model.demand import CPUS, MEMORY, Claim


def latest_start(
    need: Mapping[str, int], free: Mapping[str, int], claims: Iterable[Claim], now: float
) -> float:
    """Returns the time by which there must be room. It is infinite if no time limits ensure it."""
    return max(_first_fit(need, free, ((latest_end(c, now), c) for c in claims)), now)


def likely_start(
    need: Mapping[str, int], free: Mapping[str, int], claims: Iterable[Claim], now: float
) -> float:
    """Guesses when there will be room, assuming that each task is half way through."""
    return _first_fit(need, free, ((_likely_end(c, now), c) for c in claims))


def spare_at(
    start: float, need: Mapping[str, int], free: Mapping[str, int], claims: list[Claim], now: float
) -> dict[str, int]:
    """Returns how much of each thing that the task needs is sure to be left over at its start."""
    need = {name: amount for name, amount in need.items() if name in free}
    if start < math.inf:
        ended = [dict(claim.amounts) for claim in claims if latest_end(claim, now) <= start]
        freed = {name: sum(each.get(name, 0) for each in ended) for name in need}
    else:
        freed = _freed_in_any_case(need, free, claims)
    return {name: max(free[name] + freed[name] - amount, 0) for name, amount in need.items()}


def latest_end(claim: Claim, now: float) -> float:
    return max((now if claim.since is None else claim.since) + claim.max_duration, now)


def _likely_end(claim: Claim, now: float) -> float:
    return min(latest_end(claim, now), now if claim.since is None else 2 * now - claim.since)


def _first_fit(
    need: Mapping[str, int], free: Mapping[str, int], ends: Iterable[tuple[float, Claim]]
) -> float:
    """Returns the time by which enough claims have ended: minus infinity if there is room now."""
    lacking = {name: n - free[name] for name, n in need.items() if n > free.get(name, n)}
    if not lacking:
        return -math.inf
    for end, claim in sorted(ends, key=lambda each: each[0]):
        for name, amount in claim.amounts:
            if name in lacking:
                lacking[name] -= amount
        if max(lacking.values()) <= 0:
            return end
    return math.inf


def _freed_in_any_case(
    need: Mapping[str, int], free: Mapping[str, int], claims: list[Claim]
) -> dict[str, int]:
    """Returns what must come free before the task can start, in whatever order the claims end.

    For example, if the task lacks a GPU, whichever task gives up a GPU also gives up a CPU.
    """
    freed = dict.fromkeys(need, 0)
    held = [dict(claim.amounts) for claim in claims]
    # The argument is made from one lacking resource only, by preference not CPUs or memory. If each
    # of two were counted on to free the other, small tasks could keep both short for ever.
    for lacking in sorted(need, key=lambda name: (name in (CPUS, MEMORY), name)):
        holders = [each for each in held if lacking in each]
        if need[lacking] > free[lacking] and holders:
            most = max(each[lacking] for each in holders)
            fewest_to_end = math.ceil((need[lacking] - free[lacking]) / most)
            for name in need.keys() - {lacking}:
                freed[name] = fewest_to_end * min(each.get(name, 0) for each in holders)
            break
    return freed
