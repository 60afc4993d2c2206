"""Forecasts when the waiting steps will start, if every task runs until its time limit.

It books the waiting tasks in their order, each at the first time at which some node, its pools and
the calendar all have room for it. A task may start sooner, because others end early, or later,
because a task that is ahead of it is submitted. No decision depends on a forecast.
"""

import heapq
import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice

from actors.model.demand import CPUS, Amounts, Claim, StepKey, is_preemptible
from actors.scheduler.calendar import LAUNCH_MARGIN
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.filters import fits
from actors.scheduler.placement.forecast import latest_end
from actors.scheduler.pools import Pool
from actors.scheduler.queue import PendingStep

# A look is one claim, or one stretch of a profile. The steps beyond this many get no forecast.
_MOST_LOOKS = 50_000
_LOOKS_FOR_A_TASK = 10


class _Profile:
    """What a node or a pool will have free. `free[i]` holds from `times[i]` until the next time."""

    def __init__(self, free: Mapping[str, int], claims: Iterable[Claim], now: float) -> None:
        self.times, self.free = [now], [dict(free)]
        for end, amounts in sorted((latest_end(claim, now), claim.amounts) for claim in claims):
            self.book(amounts, end, math.inf, -1)

    def earliest(self, amounts: Amounts, duration: float, start: float) -> float:
        """Returns the first time from `start` on at which there is room for this long."""
        ends = chain(islice(self.times, 1, None), [math.inf])
        for begin, end, free in zip(self.times, ends, self.free, strict=True):
            if begin >= start + duration:
                break
            if end > start and not fits(amounts, free):
                start = end
        return start

    def book(self, amounts: Amounts, start: float, end: float, sign: int = 1) -> None:
        for free in self.free[self._split(start) : self._split(end)] if start < end else ():
            for name, amount in amounts:
                if name in free:
                    free[name] -= sign * amount

    def _split(self, time: float) -> int:
        """Returns the index of the stretch that begins at this time, which it makes if need be."""
        at = bisect_right(self.times, time)
        if time == math.inf:
            return at
        if self.times[at - 1] == time:
            return at - 1
        self.times.insert(at, time)
        self.free.insert(at, self.free[at - 1].copy())
        return at


class StartTimes:
    """One forecast. It charges the context's order, which nothing else may use afterwards."""

    def __init__(self, context: PlacementContext) -> None:
        self._context, self._now = context, context.now
        self._calendar = context.filter_cache.table.calendar
        self._profiles: dict[str | Pool, _Profile] = {}
        self._bookings: list[tuple[str | Pool, Amounts, float, float]] = []
        self._priority = 0  # that of the steps for which the profiles were made
        # For each kind of task, a heap of its nodes, by a time before which it cannot start there.
        self._nodes: dict[object, list[tuple[float, str]]] = {}
        self._hopeless: set[PendingStep] = set()  # the steps whose next task has no start
        self.looks = 0
        self.starts: dict[StepKey, float] = {}  # of each step's next task, on the steady clock
        for step in self._tasks_in_order():
            if self.looks > _MOST_LOOKS:
                break
            self._book(step)

    def _tasks_in_order(self) -> Iterator[PendingStep]:
        """Yields a step for each task, until the step is found to have no start."""
        context, booked = self._context, dict[PendingStep, int]()
        holders = (each.step for each in context.reservations.by_step.values())
        for step in holders:
            if not is_preemptible(step.queue.priority):
                booked[step] = 1
                yield step
        trees = [iter(tree) for tree in context.demands.by_member.values()]
        firsts = enumerate(map(next, trees))
        heap = sorted((context.order.of(step.demand), number, step) for number, step in firsts)
        while heap:
            _, number, step = heapq.heappop(heap)
            following: PendingStep | None = step
            if booked.get(step, 0) < step.demand.count and step not in self._hopeless:
                booked[step] = booked.get(step, 0) + 1
                yield step
                context.order.charge(step.queue.member, dict(step.amounts).get(CPUS, 0))
            else:
                following = next(trees[number], None)
            if following:
                heapq.heappush(heap, (context.order.of(following.demand), number, following))

    def _book(self, step: PendingStep) -> None:
        """Books the step's next task, or notes that its start cannot be foreseen."""
        self.looks += _LOOKS_FOR_A_TASK
        if is_preemptible(step.queue.priority) != is_preemptible(self._priority):
            # For the preemptible steps, which come last, running tasks do not give way.
            self._priority, self._profiles = step.queue.priority, {}
        draws = self._context.pools.draws(step.queue.tenant, step.amounts)
        in_pools = {pool: ((pool[1], amount),) for pool, amount in draws.items()}
        start, node = self._earliest(step, in_pools)
        own = self._calendar.coming.get(step.demand.needs.reservation)
        if start >= (self._steady(own.end) if own else math.inf):
            self._hopeless.add(step)
            return
        self.starts.setdefault(step.key, start)
        for where, amounts in _parts(step, node, in_pools):
            self._profile(where).book(amounts, start, start + step.entry.max_duration)
            self._bookings.append((where, amounts, start, start + step.entry.max_duration))

    def _earliest(self, step: PendingStep, in_pools: Mapping[Pool, Amounts]) -> tuple[float, str]:
        barrier = self._context.barriers.find(step.queue.tenant, step.demand.needs)
        floor = self._steady(barrier.lifts_at or math.inf) if barrier else self._now
        floor = self._first_room(step, None, in_pools, floor)
        nodes = self._nodes_for(step) if floor < math.inf else []
        while nodes and self.looks <= _MOST_LOOKS:
            known, node = nodes[0]
            start = self._first_room(step, node, in_pools, max(known, floor))
            if start <= max(known, floor):
                return start, node
            heapq.heapreplace(nodes, (start, node))
        return math.inf, ""

    def _first_room(
        self, step: PendingStep, node: str | None, in_pools: Mapping[Pool, Amounts], start: float
    ) -> float:
        """Returns the first time from `start` on at which the pools and any node have room."""
        needs, duration, before = step.demand.needs, step.entry.max_duration, -math.inf
        while before < start < math.inf:
            before = start
            for where, amounts in _parts(step, node, in_pools):
                profile = self._profile(where)
                self.looks += len(profile.times)
                start = profile.earliest(amounts, duration, start)
            for each in self._calendar.to_avoid(node, needs.reservation) if node else ():
                self.looks += 1
                if self._steady(each.begin) < start + LAUNCH_MARGIN + needs.time_needed(duration):
                    start = max(start, self._steady(each.end))
        return start

    def _nodes_for(self, step: PendingStep) -> list[tuple[float, str]]:
        kind = step.queue, step.amounts, step.entry.max_duration
        if kind not in self._nodes:
            cache = self._context.filter_cache
            names = sorted(cache.eligible(step.queue.shape).names)
            self.looks += len(names)
            large = (name for name in names if step.entry.memory <= cache.table.traits[name].memory)
            self._nodes[kind] = [(self._now, name) for name in large]
        return self._nodes[kind]

    def _profile(self, where: str | Pool) -> _Profile:
        if where not in self._profiles:
            context = self._context
            if isinstance(where, str):
                free, held = (
                    context.capacity.nodes[where].free,
                    context.capacity.nodes[where].claims(),
                )
            else:
                free, held = (
                    {where[1]: context.pools.left(where)},
                    [*context.capacity.claims_on(where)],
                )
            self.looks += len(held)
            claims = context.reservations.as_seen_by(self._priority, held)
            profile = self._profiles[where] = _Profile(free, claims, self._now)
            for booked in self._bookings if is_preemptible(self._priority) else ():
                self.looks += 1
                if booked[0] == where:
                    profile.book(*booked[1:])
        return self._profiles[where]

    def _steady(self, date: float) -> float:
        return self._now + date - self._calendar.date


def _parts(
    step: PendingStep, node: str | None, in_pools: Mapping[Pool, Amounts]
) -> Iterator[tuple[str | Pool, Amounts]]:
    """Yields each pool, and then any node, with what a task of the step takes there."""
    yield from in_pools.items()
    if node:
        yield node, step.amounts
