"""The main part of a pass: gives the free capacity to the waiting tasks, in their order.

`_place_task` puts one task through the stages. The rest of the file picks the task that comes next,
and lets `Walk` skip the many that cannot fit.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from actors.model.demand import Tenant
from actors.scheduler.capacity import NodeCapacity
from actors.scheduler.placement import filters
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.grants import Grants, claim_for
from actors.scheduler.placement.kept_room import keep_through_setup
from actors.scheduler.placement.node_masks import NodeMask
from actors.scheduler.placement.pass_caches import RankedNodes, RoomBounds
from actors.scheduler.placement.sweep import Sweep
from actors.scheduler.placement.walk import OutOfLooks, SearchBudget, Walk
from actors.scheduler.pools import Draws
from actors.scheduler.queue import Bound, PendingStep, Reach, ShapeQueue, Summary
from actors.scheduler.step_tree import by_entry

# A sweep offers a reservation to the first blocked step of only this many of a member's shape
# queues, and of fewer that ask for the same amounts, apart from memory, on the same nodes. A
# user can hold four reservations, so the later queues would hardly ever get one.
_MOST_BLOCKED, _MOST_BLOCKED_ALIKE = 32, 4


class MainPass:
    """Grants tasks that can start at once, until no node is vacant or no waiting task fits.

    It is the test of its own walk, which stops at the steps that may fit or may get a reservation.
    """

    def __init__(self, context: PlacementContext, grants: Grants, sweep: Sweep) -> None:
        self._context, self._grants, self._sweep = context, grants, sweep
        self._pools, self._reservations = context.pools, context.reservations
        self._order, self._now = context.order, context.now
        self._bounds = RoomBounds(
            context, lambda: context.capacity.vacant, sweep.free, self._is_short
        )
        self._budget = SearchBudget(context)
        self._ranked: dict[ShapeQueue, RankedNodes] = defaultdict(lambda: RankedNodes(context))

    def run(self) -> bool:
        """Returns False if it has run out of looks, so that the sweep needs another pass."""
        self._reservations.loosened = -math.inf
        if not self._context.capacity.vacant:
            return True
        self._sweep.resume(self._context)
        try:
            self._give_turns(Walk(self._context, self, self._budget, self._sweep.mark))
        except OutOfLooks:
            self._sweep.pause(self._context)
            return False
        return True

    def _give_turns(self, walk: Walk) -> None:
        """Follows the order, but a step with a reservation or an earmark leads its priority."""
        context, reservations = self._context, self._reservations
        vacant, earmarked = context.capacity.vacant, context.earmarks.by_step
        steps = (context.demands.get(*key) for key in reservations.by_step | earmarked)
        holders = sorted(filter(None, steps), key=by_entry, reverse=True)
        while vacant and not self._grants.is_full:
            holder_priority = holders[-1].queue.priority if holders else -math.inf
            if step := walk.next(before=(-max(holder_priority, reservations.loosened),)):
                self._take_turn(step, walk)
            elif reservations.loosened > -math.inf and reservations.loosened >= holder_priority:
                reservations.loosened, self._sweep.mark = -math.inf, object()
                walk.rewind(self._sweep.mark)
            elif not holders:
                return
            else:
                holder = holders.pop()
                if holder.key in earmarked:
                    self._trade_earmarks(holder)
                if holder.key in reservations.by_step and self._grants.tasks_left(holder):
                    self._place_task(holder, RankedNodes(context))

    def _trade_earmarks(self, step: PendingStep) -> None:
        """Starts the step's tasks in idle room, if only their own earmarks keep them from a pool.

        Otherwise they would wait for their victims, and stop them, beside that room.
        """
        context, capacity = self._context, self._context.capacity
        draws = self._pools.draws(step.queue.tenant, step.amounts)
        if not self._lacks_pools(step, draws):
            return
        while own := context.earmarks.by_step.get(step.key):
            if self._is_short({pool: amount * (1 - own) for pool, amount in draws.items()}):
                return
            if (node := self._ranked[step.queue].best(step, self._has_room)) is None:
                return
            earmarked = context.earmarks.nodes_of(step.key)[-1]
            context.earmarks.remove(step.key, earmarked)
            capacity.release(capacity.nodes[earmarked], claim_for(step))
            self._reservations.forget_outlooks()
            self._grant(step, node, {})
            keep_through_setup(step, node.name, context.earmarks)

    # The stages.

    def _place_task(self, step: PendingStep, nodes: RankedNodes) -> bool:
        """Tries to grant one task of the step. Returns whether it did."""
        draws = self._pools.draws(step.queue.tenant, step.amounts)
        while node := self._filter_and_rank(step, draws, nodes):
            # A new reservation may take the chosen room, so the choice is then made again.
            if not (self._sweep.blocked and self._reserve_for_passed(node, draws)):
                self._grant(step, node, draws)
                return True
        return False

    def _filter_and_rank(
        self, step: PendingStep, draws: Draws, nodes: RankedNodes
    ) -> NodeCapacity | None:
        """Returns the best node on which a task of the step may start now."""
        if draws and self._lacks_pools(step, draws):
            return None
        return nodes.best(step, self._has_room)

    def _lacks_pools(self, step: PendingStep, draws: Draws) -> bool:
        return self._is_short(draws) or bool(
            self._reservations.blocking_pools(draws, step.demand, self._now)
        )

    def _is_short(self, draws: Draws) -> bool:
        return bool(self._pools.short(self._sweep.with_new_room(draws)))

    def _has_room(self, step: PendingStep, node: NodeCapacity) -> bool:
        if not self._context.filter_cache.has_time_for(step, node.name):
            return False
        if filters.why_no_room(step.amounts, self._sweep.free(node)):
            return False
        return self._reservations.allows_on_node(node.name, step.demand, step.amounts, self._now)

    def _reserve_for_passed(self, node: NodeCapacity, draws: Draws) -> bool:
        """Offers a reservation to the blocked steps that wait for the room about to be granted.

        Returns True as soon as one of them has got a reservation.
        """
        blocked = self._sweep.blocked
        for step in [each for each in blocked if self._waits_for(each, node, draws)]:
            blocked.remove(step)
            has_waited = self._order.has_waited_long(step.since)
            if self._reservations.make(step, self._now, even_if_unforeseeable=has_waited):
                return True
        return False

    def _waits_for(self, step: PendingStep, node: NodeCapacity, draws: Draws) -> bool:
        """Says whether a blocked step could use this node, or one of these pools."""
        own = self._pools.draws(step.queue.tenant, step.amounts)
        if short := self._pools.short(own):  # a node is of no use to the step yet
            return any(pool in draws for pool in short)
        runs_short = self._pools.short({p: n + draws[p] for p, n in own.items() if p in draws})
        return bool(runs_short) or self._context.filter_cache.is_eligible(step, node.name)

    def _grant(self, step: PendingStep, node: NodeCapacity, draws: Draws) -> None:
        if self._reservations.by_step:
            self._reservations.note_grant(step, node.name, draws, self._now)
        self._grants.start(step, node)

    # Choosing the steps that get a turn.

    @cached_property
    def _vacant(self) -> NodeMask:
        return self._context.filter_cache.mask_of(self._context.capacity.vacant)

    def may_want(self, member: Tenant, summary: Summary) -> bool:
        known = self._sweep.blocked_queues[member].queues
        if not (summary.eligible & self._vacant or self._pools.may_be_short(member)):
            return False
        if len(known) < _MOST_BLOCKED:
            kinds: Iterable[Bound | Reach] = summary.bounds
            if summary.queues is not None:
                kinds = filter(None, (queue.reach for queue in summary.queues.keys() - known))
            if any(self._may_block(member, kind) for kind in kinds):
                return True
        return any(map(self._may_fit, summary.bounds))

    def wants(self, step: PendingStep, bound: Bound) -> bool:
        if not self._grants.tasks_left(step):
            return False
        return self._is_first_to_block(step, bound) or self._may_fit(bound)

    def _may_fit(self, bound: Bound) -> bool:
        return bool(bound.nodes & self._vacant) and self._bounds.may_fit(bound)

    def _may_block(self, member: Tenant, kind: Bound | Reach) -> bool:
        """Says whether such a step could be passed, and the sweep would still note that."""
        if not (kind.eligible & self._vacant or self._pools.may_be_short(member)):
            return False
        blocked = self._sweep.blocked_queues[member]
        alike = blocked.by_kind[kind.amounts, kind.eligible]
        return len(blocked.queues) < _MOST_BLOCKED and alike < _MOST_BLOCKED_ALIKE

    def _is_first_to_block(self, step: PendingStep, bound: Bound) -> bool:
        member = step.queue.member
        is_new = step.queue not in self._sweep.blocked_queues[member].queues
        return is_new and self._may_block(member, bound)

    def _take_turn(self, step: PendingStep, walk: Walk) -> None:
        """Tries to place one task of the step. If that fails, the step may get a reservation."""
        if not self._grants.tasks_left(step):
            return
        bound = walk.bound_of(step)
        assert bound is not None
        if self._may_fit(bound):
            vacant = len(self._context.capacity.vacant)
            if step.queue not in self._ranked:
                self._budget.look_at_nodes(vacant)
            if self._place_task(step, self._ranked[step.queue]):
                if self._grants.tasks_left(step):
                    walk.repeat()
                return
            self._budget.look_at_nodes(vacant)
            self._bounds.measure()
        if self._is_first_to_block(step, bound):
            blocked = self._sweep.blocked_queues[step.queue.member]
            blocked.queues.add(step.queue)
            blocked.by_kind[bound.amounts, bound.eligible] += 1
            if step.key not in self._reservations.by_step and (
                not step.unforeseeable or self._order.has_waited_long(step.since)
            ):
                self._sweep.blocked.append(step)
