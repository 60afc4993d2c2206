"""Lets a search of the waiting steps that is too long for one pass go on in the next.

A *sweep* is one way through the order, from its first step to its last, and nearly always takes one
pass. If it takes more, room may come free in between. The steps that the sweep has already passed
have the first claim on that room, so the sweep must not give it out. It is left for the next sweep.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from actors.model.demand import Tenant
from actors.scheduler.capacity import NodeCapacity
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.pools import Draws, Pool
from actors.scheduler.queue import PendingStep, ShapeQueue


@dataclass(slots=True)
class BlockedQueues:
    """One member's shape queues in which a step that could run some day has found no room."""

    queues: set[ShapeQueue] = field(default_factory=set)
    by_kind: Counter[Hashable] = field(default_factory=Counter)  # by amounts and eligible nodes


class Sweep:
    """What a sweep remembers from one pass to the next."""

    def __init__(self) -> None:
        self.mark = object()  # it is put on the branches that the sweep has finished with
        self.blocked_queues: dict[Tenant, BlockedQueues] = defaultdict(BlockedQueues)  # by member
        # The steps that have had their turn, found no room, and may yet be given a reservation.
        # They are in order, and each is the first of its shape queue to be blocked.
        self.blocked: list[PendingStep] = []
        # What the sweep still had to give out when it last paused. None before its first pause.
        self._free: dict[str, Mapping[str, int]] | None = None
        self._in_use: Counter[Pool] = Counter()
        # What has come free since it began: on each vacant node, and in the pools.
        self._new_on_nodes: dict[str, dict[str, int]] = {}
        self._new_in_pools: Counter[Pool] = Counter()

    def pause(self, context: PlacementContext) -> None:
        """Notes what is left to give out. Call it before the pass's allocations are undone."""
        nodes = context.capacity.nodes
        self._free = {name: dict(self.free(nodes[name])) for name in context.capacity.vacant}
        self._in_use = context.pools.in_use + self._new_in_pools

    def resume(self, context: PlacementContext) -> None:
        if self._free is None:
            return
        self.blocked = [step for step in self.blocked if context.demands.get(*step.key) is step]
        self._new_in_pools = self._in_use - context.pools.in_use
        self._new_on_nodes = {}
        for name in context.capacity.vacant:
            before, free = self._free.get(name, {}), context.capacity.nodes[name].free
            if new := {k: n - before.get(k, 0) for k, n in free.items() if n > before.get(k, 0)}:
                self._new_on_nodes[name] = new

    def give_up_node(self, name: str) -> None:
        """Leaves a changed node to the next sweep, as it may suit steps that were passed."""
        if self._free:
            self._free.pop(name, None)

    def free(self, node: NodeCapacity) -> Mapping[str, int]:
        """Returns what this sweep may give out on a vacant node."""
        new = self._new_on_nodes.get(node.name)
        return {k: n - new.get(k, 0) for k, n in node.free.items()} if new else node.free

    def with_new_room(self, draws: Draws) -> Draws:
        """Returns what the pools must have left, if the draws are not to touch their new room."""
        new = self._new_in_pools
        return {pool: amount + new[pool] for pool, amount in draws.items()} if new else draws
