"""Sums up many waiting steps in a few bounds, so that one test can refuse them all.

A summary may promise more than its steps could do, but never less. It leaves out the steps that no
eligible node could run, or that ask for more than a whole pool. It does not depend on what is
running, so it lasts until a step is added or the `NodeTable` changes.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import reduce
from operator import or_

from actors.model.demand import CPUS
from actors.scheduler.queue import Bound, ShapeQueue, Summary

_MOST_BOUNDS = 16
_MOST_QUEUES = 32


def _names(bound: Bound) -> Hashable:
    return tuple(name for name, _ in bound.amounts)


def _rough_cpus(bound: Bound) -> int:
    return dict(bound.amounts).get(CPUS, 0).bit_length()


def _rough_memory(bound: Bound) -> int:
    return bound.memory.bit_length() // 2


# Bounds with equal keys are merged. The first of these keys that leaves few enough bounds is used.
# Bounds of different partitions are merged only if there are too many partitions.
_FINEST_FIRST: tuple[Callable[[Bound], Hashable], ...] = (
    lambda bound: (bound.amounts, bound.eligible),
    lambda bound: (bound.amounts, _rough_memory(bound)),
    lambda bound: (_names(bound), _rough_cpus(bound), _rough_memory(bound)),
    lambda bound: (_names(bound), _rough_cpus(bound)),
    _names,
    lambda bound: None,
)


def of_steps(steps: list[tuple[ShapeQueue, Bound]], version: int) -> Summary:
    queues = _least_memory((queue, bound.memory) for queue, bound in steps)
    return _summary(version, [bound for _, bound in steps], queues)


def of_summaries(parts: list[Summary], version: int) -> Summary:
    known = [part.queues for part in parts if part.queues is not None]
    queues = None
    if len(known) == len(parts):
        queues = _least_memory(item for each in known for item in each.items())
    return _summary(version, [bound for part in parts for bound in part.bounds], queues)


def _summary(version: int, bounds: list[Bound], queues: dict[ShapeQueue, int] | None) -> Summary:
    return Summary(version, _few(bounds), queues, reduce(or_, (b.eligible for b in bounds), 0))


def _least_memory(sizes: Iterable[tuple[ShapeQueue, int]]) -> dict[ShapeQueue, int] | None:
    least: dict[ShapeQueue, int] = {}
    for queue, memory in sizes:
        least[queue] = min(memory, least.get(queue, memory))
    return least if len(least) <= _MOST_QUEUES else None


def _few(bounds: list[Bound]) -> tuple[Bound, ...]:
    groups: dict[Hashable, list[Bound]] = defaultdict(list)
    keep_apart = len({bound.tenant for bound in bounds}) <= _MOST_BOUNDS
    for key_of in _FINEST_FIRST:
        groups.clear()
        for bound in bounds:
            groups[key_of(bound), keep_apart and bound.tenant].append(bound)
        if len(groups) <= _MOST_BOUNDS:
            break
    return tuple(map(_merged, groups.values()))


def _merged(bounds: list[Bound]) -> Bound:
    """Returns a bound that asks for no more than any of these does."""
    if len(bounds) == 1:
        return bounds[0]
    tenants, amounts, memory, duration, priority, eligible, nodes, is_mixed = zip(
        *bounds, strict=True
    )
    spans_partitions = len(set(tenants)) > 1
    distinct = [dict(each) for each in set(amounts)]
    shared = [name for name, _ in amounts[0] if all(name in each for each in distinct)]
    return Bound(
        tenant=tenants[0].member if spans_partitions else tenants[0],
        amounts=tuple((name, min(each[name] for each in distinct)) for name in shared),
        memory=min(memory),
        duration=min(duration),
        priority=max(priority),
        eligible=reduce(or_, eligible),
        nodes=reduce(or_, nodes),
        is_mixed=spans_partitions
        or any(is_mixed)
        or any(len(each) > len(shared) for each in distinct),
    )
