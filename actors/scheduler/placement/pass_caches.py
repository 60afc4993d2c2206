"""Caches that save one pass from repeating a search. They last for that pass, and hold no rules.

Both rest on one fact: during a pass, free capacity only shrinks.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Mapping

from actors.model.demand import CPUS, TASKS, Amounts
from actors.scheduler.capacity import NodeCapacity
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.filters import fits
from actors.scheduler.placement.node_masks import NodeMask, NodesByAmount
from actors.scheduler.placement.ranking import NodeScore, same_preferences, score_node
from actors.scheduler.placement.reservations import Outlook, Reservation
from actors.scheduler.pools import Draws
from actors.scheduler.queue import Bound, PendingStep, ShapeQueue


class RankedNodes:
    """The candidate nodes of one shape queue, best first, so that a grant does not score them all.

    Every eligible node that still has enough free CPUs is in `_heap` or in `_refused`. A score in
    the heap may be out of date, so the top one is computed again before it is believed.
    """

    __slots__ = ("_context", "_heap", "_refused", "_step")

    def __init__(self, context: PlacementContext) -> None:
        self._context = context
        self._step: PendingStep | None = None  # the last step to ask
        self._heap: list[tuple[NodeScore, str]] = []
        # The nodes that had no room for that step. They go back on the heap for a smaller step.
        self._refused: list[tuple[NodeScore, str]] = []

    def best(
        self, step: PendingStep, accepts: Callable[[PendingStep, NodeCapacity], bool]
    ) -> NodeCapacity | None:
        """Returns the eligible node with the least score, among those that `accepts` lets pass."""
        if self._step is not step:
            self._turn_to(step)
        heap, demand = self._heap, step.demand
        nodes, reserved = self._context.capacity.nodes, self._context.reservations.by_node
        while heap:
            old_score, name = heap[0]
            node = nodes[name]
            if node.free[CPUS] < demand.needs.cpus:
                heapq.heappop(heap)
                continue
            score = score_node(demand, node, name in reserved and reserved[name].step is not step)
            if score != old_score:
                heapq.heapreplace(heap, (score, name))
            elif accepts(step, node):
                return node
            else:
                self._refused.append(heapq.heappop(heap))
        return None

    def _turn_to(self, step: PendingStep) -> None:
        last, self._step = self._step, step
        if last and same_preferences(last.demand, step.demand):
            entry = step.entry
            if entry.memory < last.entry.memory or entry.max_duration < last.entry.max_duration:
                while self._refused:
                    heapq.heappush(self._heap, self._refused.pop())
            return
        reservations = self._context.reservations.by_node
        reserved = {name for name, each in reservations.items() if each.step is not step}
        self._heap = [
            (score_node(step.demand, node, node.name in reserved), node.name)
            for node in _candidates(self._context, step.queue)
        ]
        self._refused = []
        heapq.heapify(self._heap)


class RoomBounds:
    """Upper bounds on the room that is left, by which steps can be refused without a search.

    The bounds are exact when they are measured, and later grants only make them too large. Until
    the first `measure` they refuse nothing, so they cost a pass nothing while every task fits.

    The room is that of some `nodes`, each with what is `free` there. `is_short` says whether the
    pools lack room for some draws.
    """

    def __init__(
        self,
        context: PlacementContext,
        nodes: Callable[[], Iterable[str]],
        free: Callable[[NodeCapacity], Mapping[str, int]],
        is_short: Callable[[Draws], bool],
    ) -> None:
        self._context, self._nodes, self._free, self._is_short = context, nodes, free, is_short
        self._mask: NodeMask | None = None  # of the nodes, when they were last measured
        self._by_free: dict[str, NodesByAmount] = {}  # the nodes, for each resource

    def measure(self) -> None:
        """Tightens the bounds. It is worth the cost after they have let a step pass in vain."""
        self._mask = self._context.filter_cache.mask_of(self._nodes())
        self._by_free.clear()

    def may_fit(self, bound: Bound) -> bool:
        """Returns False only if no step that the bound covers can start, unless it has reserved."""
        if self._mask is None:
            return True
        nodes, amounts = bound.nodes & self._mask, bound.in_all
        for name, amount in amounts:
            if nodes and name != TASKS:
                nodes &= self._with_free(name, amount)
        if not nodes or not self._pools_allow(bound, amounts):
            return False
        bits = self._context.filter_cache.bits
        for name, reservation in self._context.reservations.by_node.items():
            if nodes & bits[name] and (outlook := self._outlasted(reservation, bound)):
                nodes -= 0 if fits(amounts, outlook.spare_on_node) else bits[name]
        return bool(nodes)

    def _pools_allow(self, bound: Bound, amounts: Amounts) -> bool:
        reservations, now = self._context.reservations, self._context.now
        draws = self._context.pools.draws(bound.tenant, amounts)
        for pool, amount in draws.items():
            holder = reservations.by_pool.get(pool)
            is_bound = holder and self._outlasted(holder, bound)
            if holder and is_bound and not reservations.pool_can_spare(holder, pool, amount, now):
                return False
        return not self._is_short(draws)

    def _outlasted(self, reservation: Reservation, bound: Bound) -> Outlook | None:
        """Returns the reservation's outlook, if it binds the steps and they outlast its gap."""
        if bound.priority > reservation.step.queue.priority:
            return None
        outlook = self._context.reservations.outlook(reservation, self._context.now)
        return outlook if bound.duration > outlook.gap else None

    def _with_free(self, name: str, amount: int) -> NodeMask:
        if name not in self._by_free:
            capacity, bits = self._context.capacity, self._context.filter_cache.bits
            self._by_free[name] = NodesByAmount(
                (self._free(capacity.nodes[node]).get(name, math.inf), bits[node])
                for node in self._nodes()
            )
        return self._by_free[name].at_least(amount)


def _candidates(context: PlacementContext, queue: ShapeQueue) -> list[NodeCapacity]:
    """Returns the eligible nodes that have enough free CPUs for a task of the queue."""
    capacity, cpus = context.capacity, queue.shape.needs.cpus
    names = context.filter_cache.eligible(queue.shape).names & capacity.vacant
    return [node for node in map(capacity.nodes.__getitem__, names) if node.free[CPUS] >= cpus]
