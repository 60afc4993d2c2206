"""Finds the waiting steps that a backlog must not pass.

A step's *rival* on a node is a waiting step that is ahead of it in the order, and could use that
node. A step that waits for a pool could not. If the pool is a limit, it is a rival all the same
to the other steps under that limit, since their backlogs count toward it.
"""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from actors.model.demand import Source, Tenant
from actors.scheduler.families import Families
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.grants import Grants
from actors.scheduler.placement.node_masks import NodeMask
from actors.scheduler.placement.order import OrderKey
from actors.scheduler.placement.walk import OutOfLooks, SearchBudget, Walk
from actors.scheduler.pools import CLUSTER
from actors.scheduler.queue import Bound, PendingStep, ShapeQueue, Summary


class Uncontested:
    """The nodes on which a walk has met no rival yet. It wants the steps that could use one."""

    def __init__(self, context: PlacementContext, nodes: NodeMask) -> None:
        self._pools = context.pools
        self.nodes = nodes
        self._contested_in: dict[Tenant, NodeMask] = defaultdict(int)  # for that scope's steps only

    def for_tenant(self, tenant: Tenant) -> NodeMask:
        nodes = self.nodes
        for scope in self._pools.scopes(tenant) if self._contested_in else ():
            nodes &= ~self._contested_in[scope]
        return nodes

    def contest(self, bound: Bound) -> None:
        """Counts a step that still waits as a rival of all later steps."""
        if not (short := self.short_scopes(bound)):
            self.nodes &= ~bound.nodes
        elif CLUSTER not in short:
            for scope in short:
                self._contested_in[scope] |= bound.nodes

    def short_scopes(self, bound: Bound) -> set[Tenant]:
        """Returns the scopes of the pools that the bound waits for."""
        draws = self._pools.draws(bound.tenant, bound.in_all)
        return {scope for scope, _ in self._pools.short(draws)}

    def may_want(self, member: Tenant, summary: Summary) -> bool:
        return any(map(self._could_use, summary.bounds))

    def wants(self, step: PendingStep, bound: Bound) -> bool:
        return self._could_use(bound)

    def _could_use(self, bound: Bound) -> bool:
        if not bound.nodes & self.nodes:
            return False
        if not (short := self.short_scopes(bound)):
            return True
        return CLUSTER not in short and any(
            bound.nodes & self.nodes & ~self._contested_in[scope] for scope in short
        )


class _Rival(NamedTuple):
    key: OrderKey
    step: PendingStep
    nodes: NodeMask
    scopes: set[Tenant]  # if there are any, it is a rival only of the steps within them


class BacklogRivals:
    """The rivals of the tasks that are already in backlogs, found as far as they are asked for.

    On each node only the first step of a shape queue counts, and none behind a step that is not
    short. If the walk runs out of looks, the later rivals stay unknown for this pass. That delays
    them by no more than a backlog lasts.
    """

    def __init__(self, context: PlacementContext, grants: Grants, families: Families) -> None:
        self._context, self._grants, self._families = context, grants, families
        backlogged = context.filter_cache.mask_of(context.capacity.backlogged)
        self._uncontested, self._budget = Uncontested(context, backlogged), SearchBudget(context)
        self._walk = Walk(context, self, self._budget)
        self._found: list[_Rival] = []  # in order
        self._least_memory: dict[ShapeQueue, int] = {}  # of the rivals found in each queue
        self._keys: dict[Source, OrderKey] = {}

    def of(self, source: Source, node: str) -> Iterator[PendingStep]:
        key, bit = self._key_of(source), self._context.filter_cache.bits.get(node, 0)
        scopes = self._context.pools.scopes(source.tenant)
        for rival in self._found:
            if rival.key >= key:
                return
            is_bound_by_it = not rival.scopes or not rival.scopes.isdisjoint(scopes)
            if rival.nodes & bit and is_bound_by_it and rival.step.key != source.key:
                yield rival.step

    def submission_order(self, source: Source) -> tuple[int, int]:
        """Returns the step's job and its place in the job, which is 0 if it no longer waits."""
        step = self._context.demands.get(source.job, source.step)
        return source.job, step.demand.order if step else 0

    def may_want(self, member: Tenant, summary: Summary) -> bool:
        queues = summary.queues
        has_new = queues is None or any(self._is_new(*each) for each in queues.items())
        return has_new and self._uncontested.may_want(member, summary)

    def wants(self, step: PendingStep, bound: Bound) -> bool:
        is_new = self._is_new(step.queue, bound.memory)
        return is_new and self._grants.tasks_left(step) > 0 and self._uncontested.wants(step, bound)

    def _is_new(self, queue: ShapeQueue, memory: int) -> bool:
        """Says whether such a step might fit a node that its queue's earlier rivals do not."""
        return memory < self._least_memory.get(queue, math.inf)

    def _key_of(self, source: Source) -> OrderKey:
        """Returns a source's place in the order, after finding the rivals that are ahead of it."""
        if source not in self._keys:
            order, (_, place) = self._context.order, self.submission_order(source)
            key = order.key(source.tenant, source.priority, source.job, source.step, place)
            self._keys[source] = key
            with contextlib.suppress(OutOfLooks):
                while self._has_to_go_on() and (step := self._walk.next(before=key)):
                    self._note(step)
        return self._keys[source]

    def _has_to_go_on(self) -> bool:
        return bool(self._uncontested.nodes) and self._budget.looks >= 0

    def _note(self, step: PendingStep) -> None:
        bound, queue = self._walk.bound_of(step), step.queue
        assert bound is not None
        nodes = bound.nodes
        if queue in self._least_memory:
            nodes &= ~self._context.filter_cache.by_memory.at_least(self._least_memory[queue])
        self._least_memory[queue] = bound.memory
        scopes = self._uncontested.short_scopes(bound)
        self._found.append(_Rival(self._context.order.of(step.demand), step, nodes, scopes))
        if not self._families.is_short(step.demand):
            self._uncontested.contest(bound._replace(nodes=nodes))
