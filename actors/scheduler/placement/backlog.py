"""Sends short tasks ahead to busy nodes, so that no CPU waits for a round trip to the scheduler.

A node's *backlog* is the tasks that it has been granted beyond its capacity. The worker starts them
as room comes free, without regard to the order. So a node is given a backlog only while it has no
*rival*: a waiting task that is ahead in the order and could use the node (`rivals.py`). The backlog
is *recalled* when a rival or a reservation turns up, or when another node stands idle.

A *slot* is room for one task, counting CPUs and memory.
"""

import contextlib
import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from actors.model.demand import CPUS, MEMORY, Amounts, Recall, Source, is_preemptible
from actors.scheduler.capacity import NodeCapacity
from actors.scheduler.families import Families
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.grants import Grants
from actors.scheduler.placement.rivals import BacklogRivals, Uncontested
from actors.scheduler.placement.walk import OutOfLooks, SearchBudget, Walk
from actors.scheduler.queue import PendingStep, Shape, ShapeQueue
from broker.protocol import limits
from broker.protocol.ids import HOOK_STEPS

# About the most tasks that a step has in backlogs across the cluster. With so many in flight the
# scheduler is the bottleneck, and longer backlogs would only stall it.
_MOST_IN_ALL = 8_192
# While several users wait, backlogs are this many times shorter, or long turns would blur shares.
_SHARED_DIVISOR = 4


class _Shortfall(NamedTuple):
    """How many more tasks of a family would fill a node's backlog."""

    node: NodeCapacity
    tasks: int
    allocated: int  # the number of the node's allocations when this was worked out


class _Deal(NamedTuple):
    """The dealing of a shape queue's steps to the nodes in turn, while they are like the first."""

    first: PendingStep
    depth: int
    shortfalls: deque[_Shortfall]  # the next node comes first


class Backlogs:
    """Recalls and refills the backlogs, once the main pass has given out the free capacity."""

    def __init__(self, context: PlacementContext, grants: Grants, families: Families) -> None:
        self._demands, self._capacity, self._pools = (
            context.demands,
            context.capacity,
            context.pools,
        )
        self._filter_cache, self._reservations = context.filter_cache, context.reservations
        self._context, self._grants, self._families = context, grants, families
        self._budget = SearchBudget(context)  # for filling
        self._deals: dict[ShapeQueue, _Deal | None] = {}  # None if the queue has no deal any more
        # For each kind of task, the free slots on vacant nodes that no recall has counted on yet.
        self._idle_slots: dict[tuple[Shape, Amounts], int] = {}

    @cached_property
    def _rivals(self) -> BacklogRivals:
        return BacklogRivals(self._context, self._grants, self._families)

    @cached_property
    def _uncontested(self) -> Uncontested:
        table = self._filter_cache.table
        closed = sum(map(self._filter_cache.mask_of, table.closed.values()))
        return Uncontested(self._context, self._filter_cache.by_memory.at_least(0) - closed)

    # Recalling.

    def recalls(self) -> Iterator[tuple[str, Recall]]:
        """Yields each node that must give back some of its backlog, and what it must give back."""
        for name in sorted(self._capacity.backlogged):
            node = self._capacity.nodes[name]
            if self._demands.shape_queues and (sources := self._overtaken(node)):
                yield name, Recall(frozenset(source.key for source in sources))
            elif self._capacity.vacant:
                yield from ((name, recall) for recall in self._recalls_for_idle_nodes(node))

    def _overtaken(self, node: NodeCapacity) -> list[Source]:
        """Returns the node's steps that must make way for a rival or a reservation."""
        sources = [source for source in node.announced.load if source.step not in HOOK_STEPS]
        if node.name not in self._reservations.by_node:
            # A rival of any of a tenant's steps is also a rival of the last, so try those first.
            in_order = sorted(sources, key=self._rivals.submission_order)
            last = {(source.tenant, source.priority): source for source in in_order}
            if not any(self._must_make_way(source, node) for source in last.values()):
                return []
        return [source for source in sources if self._must_make_way(source, node)]

    def _must_make_way(self, source: Source, node: NodeCapacity) -> bool:
        reservation = self._reservations.by_node.get(node.name)
        if reservation and reservation.step.queue.priority >= source.priority:
            return reservation.step.key != source.key
        # A short rival of equal priority causes no recall. Two users' short tasks change places in
        # the order all the time, and the backlog soon runs out by itself.
        return any(
            not self._families.is_short(rival.demand) or rival.demand.priority > source.priority
            for rival in self._rivals.of(source, node.name)
        )

    def _recalls_for_idle_nodes(self, node: NodeCapacity) -> Iterator[Recall]:
        """Recalls half of the backlog, or as much as could start elsewhere now if that is more."""
        alike: dict[tuple[Shape, Amounts], list[PendingStep]] = defaultdict(list)
        for step in self._families.on_node(node.name).values():
            alike[step.queue.shape, step.amounts].append(step)
        for kind, steps in alike.items():
            shape, amounts = kind
            if kind not in self._idle_slots:
                self._idle_slots[kind] = self._count_idle_slots(shape, amounts)
            idle, backlog = self._idle_slots[kind], -_free_slots(amounts, node)
            if idle > 0 and backlog > 0:
                count = max(min(idle, backlog), backlog // 2)
                self._idle_slots[kind] -= count
                yield Recall(frozenset(step.key for step in steps), count)

    def _count_idle_slots(self, shape: Shape, amounts: Amounts) -> int:
        vacant = self._capacity.vacant & self._filter_cache.eligible(shape).names
        names = vacant - self._reservations.by_node.keys()
        return sum(max(_free_slots(amounts, self._capacity.nodes[name]), 0) for name in names)

    # Filling.

    def fill(self) -> None:
        """Tops up the backlogs from short arrays and short families, in their order."""
        if not (self._demands.wanting_backlog or self._families):
            return
        uncontested, grants = self._uncontested, self._grants
        walk = Walk(self._context, uncontested, self._budget)
        with contextlib.suppress(OutOfLooks):  # the steps that were not reached go without
            while uncontested.nodes and not grants.is_full and (step := walk.next()):
                if grants.tasks_left(step):
                    self._deal(step)
                    if step in self._demands.wanting_backlog:
                        self._fill_from_array(step)
                if grants.tasks_left(step) and (bound := walk.bound_of(step)):
                    uncontested.contest(bound)

    def _fill_from_array(self, step: PendingStep) -> None:
        """Shares the step's waiting tasks evenly among the nodes where its tasks are ending."""
        demand, source, grants = step.demand, step.demand.source, self._grants
        left = min(grants.tasks_left(step), self._allowed_by_pools(step))
        nodes = self._eligible_among(step, demand.backlog_nodes)
        for number, node in enumerate(nodes):
            if left <= 0:
                return
            there = node.announced.load.get(source, 0) + grants.tasks_on(step, node.name)
            share = math.ceil(left / (len(nodes) - number))
            count = min(self._shortfall(step, node, there, demand.backlog_depth), share)
            if count > 0 and self._may_join_backlog(step, node):
                grants.add(step, node, count)
                left -= count

    def _deal(self, step: PendingStep) -> None:
        """Gives a step of a short family to the next node of its queue's deal that may take it."""
        if step.queue not in self._deals:
            self._deals[step.queue] = self._begin_deal(step)
        if (deal := self._deals[step.queue]) is None:
            return
        is_alike = (step.demand.family, step.amounts) == (
            deal.first.demand.family,
            deal.first.amounts,
        )
        while is_alike and deal.shortfalls and self._allowed_by_pools(step) > 0:
            node, tasks, allocated = deal.shortfalls.popleft()
            if allocated != len(node.allocated):  # another queue has added to the node's backlog
                tasks = self._family_shortfall(step, node, deal.depth).tasks
            if tasks > 0 and self._may_join_backlog(step, node):
                self._grants.add(step, node, 1)
                if tasks > 1:
                    deal.shortfalls.append(_Shortfall(node, tasks - 1, len(node.allocated)))
                return
        self._deals[step.queue] = None

    def _begin_deal(self, first: PendingStep) -> _Deal | None:
        if (estimate := self._families.short_estimate(first.demand)) is None:
            return None
        depth, nodes = estimate.backlog_depth, self._eligible_among(first, estimate.backlog_nodes)
        shortfalls = (self._family_shortfall(first, node, depth) for node in nodes)
        return _Deal(first, depth, deque(each for each in shortfalls if each.tasks > 0))

    def _family_shortfall(self, step: PendingStep, node: NodeCapacity, depth: int) -> _Shortfall:
        kind = step.demand.family, step.demand.owner
        steps = [*self._families.on_node(node.name).values(), *self._grants.steps_on(node.name)]
        there = sum((each.demand.family, each.demand.owner) == kind for each in steps)
        return _Shortfall(node, self._shortfall(step, node, there, depth), len(node.allocated))

    def _shortfall(self, step: PendingStep, node: NodeCapacity, there: int, depth: int) -> int:
        """Returns how many more tasks fill the backlog of a node that has `there` such tasks."""
        if len(self._demands.tasks_by_member) > 1:
            depth = math.ceil(depth / _SHARED_DIVISOR)
        slots = there + _free_slots(step.amounts, node)
        nodes = len(self._filter_cache.eligible(step.queue.shape).names)
        depth = min(depth, math.ceil(_MOST_IN_ALL / max(slots * nodes, 1)))
        return slots * (1 + depth) - there

    def _allowed_by_pools(self, step: PendingStep) -> int:
        """Returns how many more such tasks the pools allow. A reserved pool allows none."""
        pools = self._pools
        draws = pools.draws(step.queue.tenant, step.amounts)
        if any(self._reservations.on_pools(draws, step.demand)):
            return 0
        return min((pools.left(pool) // n for pool, n in draws.items()), default=limits.NUMBER)

    def _eligible_among(self, step: PendingStep, names: Iterable[str]) -> list[NodeCapacity]:
        eligible = self._filter_cache.eligible(step.queue.shape).names.intersection(names)
        self._budget.look_at_nodes(len(eligible))
        return [self._capacity.nodes[name] for name in sorted(eligible)]

    def _may_join_backlog(self, step: PendingStep, node: NodeCapacity) -> bool:
        bit = self._filter_cache.bits[node.name]
        # A backlog would take the room that a preemption frees, so the two never share a node.
        return (
            bool(bit & self._uncontested.for_tenant(step.queue.tenant))
            and not is_preemptible(step.queue.priority)
            and node.name not in self._capacity.preemptible
            and node.name not in self._context.earmarks.by_node
            and self._filter_cache.is_eligible(step, node.name)
            and not self._reservations.on_node(node.name, step.demand)
        )


def _free_slots(amounts: Amounts, node: NodeCapacity) -> int:
    """Returns how many more such tasks fit on the node. A negative result is its backlog."""
    return min(node.free[name] // amount for name, amount in amounts if name in (CPUS, MEMORY))
