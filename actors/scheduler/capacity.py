"""What each node has free.

Every figure is derived from what the nodes announce, so a restart or a roll-back cannot leave a
figure wrong. During a pass the figures also count the pass's own allocations.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from actors.model.demand import CPUS, MEMORY, Capacity, Claim, Tenant, is_preemptible, offered
from actors.scheduler.pools import CLUSTER, Pool, Pools
from broker.protocol.states import NodeState


class NodeCapacity:
    """One node's latest announcement, less what the current pass has allocated there."""

    __slots__ = ("allocated", "announced", "free", "name")

    def __init__(self, announced: Capacity) -> None:
        self.name, self.announced = announced.node, announced
        # A backlog makes free CPUs or memory negative.
        self.free = {k: n - announced.used.get(k, 0) for k, n in offered(announced.offer).items()}
        self.allocated: list[Claim] = []

    def claims(self) -> list[Claim]:
        return [*self.announced.claims.values(), *self.allocated]


class PreemptibleClaims(NamedTuple):
    """The claims of one node's preemptible attempts."""

    leaving: list[Claim]  # those that are being preempted
    staying: dict[int, Claim]  # the others, by sequence number
    held: Counter[tuple[Tenant, str]]  # the sums of `staying`, as in `Capacity`
    last_start: float  # of any of `staying`

    @classmethod
    def of(cls, announced: Capacity) -> "PreemptibleClaims":
        leaving, staying, held = [], {}, Counter[tuple[Tenant, str]]()
        for seq, claim in announced.claims.items():
            if claim.preempted_for:
                leaving.append(claim)
            elif is_preemptible(claim.source.priority):
                staying[seq] = claim
                for name, amount in claim.amounts:
                    held[claim.source.tenant, name] += amount
        starts = (claim.since for claim in staying.values() if claim.since is not None)
        return cls(leaving, staying, held, max(starts, default=0))


class ClusterCapacity:
    """The capacity of every node. It also keeps the pools' use in step with the nodes' claims."""

    def __init__(self, pools: Pools) -> None:
        self._pools = pools
        # A removed node stays here for as long as it announces itself.
        self.nodes: dict[str, NodeCapacity] = {}
        # All and only the open nodes that have a free CPU.
        self.vacant: set[str] = set()
        # All and only the open nodes that have announced claims on more than they offer.
        self.backlogged: set[str] = set()
        # All and only the nodes that are up and have announced preemptible attempts.
        self.preemptible: dict[str, PreemptibleClaims] = {}
        # All and only the nodes that have allocations. It is empty between passes.
        self._allocated_on: dict[str, NodeCapacity] = {}

    def announced(self, name: str) -> Capacity | None:
        node = self.nodes.get(name)
        return node.announced if node else None

    def update(self, name: str, announced: Capacity | None) -> set[Tenant]:
        """Replaces a node's announcement, and returns the tenants that hold more or less now.

        None withdraws the node.
        """
        before = self.announced(name)
        old, new = before.held if before else {}, announced.held if announced else {}
        changed = set()
        for key in old.keys() | new.keys():
            if difference := new.get(key, 0) - old.get(key, 0):
                self._pools.add_use(*key, difference)
                changed.add(key[0])
        self._reset(name, announced)
        self.preemptible.pop(name, None)
        is_up = announced and announced.state is NodeState.UP
        if announced and is_up and any(is_preemptible(each.priority) for each in announced.load):
            self.preemptible[name] = PreemptibleClaims.of(announced)
        return changed

    def allocate(self, node: NodeCapacity, claim: Claim, count: int) -> None:
        """Counts `count` such claims against the node and the pools, until the pass ends."""
        self._allocated_on[node.name] = node
        node.allocated += [claim] * count
        for resource, amount in claim.amounts:
            self._pools.add_use(claim.source.tenant, resource, amount * count)
            if resource in node.free:
                node.free[resource] -= amount * count
        if node.free[CPUS] <= 0:
            self.vacant.discard(node.name)

    def release(self, node: NodeCapacity, claim: Claim) -> None:
        """Takes back one claim that this pass has allocated."""
        node.allocated.remove(claim)
        for resource, amount in claim.amounts:
            self._pools.add_use(claim.source.tenant, resource, -amount)
            if resource in node.free:
                node.free[resource] += amount
        if node.free[CPUS] > 0 and node.announced.closed is None:
            self.vacant.add(node.name)

    def undo_allocations(self) -> None:
        """Ends a pass. The nodes will announce whichever of its grants are taken up."""
        for node in self._allocated_on.values():
            for claim, count in Counter(node.allocated).items():
                for resource, amount in claim.amounts:
                    self._pools.add_use(claim.source.tenant, resource, -amount * count)
            self._reset(node.name, node.announced)
        self._allocated_on.clear()

    def claims_on(self, pool: Pool) -> Iterator[Claim]:
        """Yields every claim that draws on the pool, and perhaps others from the same nodes."""
        scope, resource = pool
        counts_in = cache(lambda tenant: scope == CLUSTER or scope in self._pools.scopes(tenant))
        for node in self.nodes.values():
            held = node.announced.held
            if node.allocated or any(name == resource and counts_in(of) for of, name in held):
                yield from (claim for claim in node.claims() if counts_in(claim.source.tenant))

    def cpus_by_scope(self) -> Counter[Tenant]:
        """Returns the CPUs that each scope holds, counting on no node more than it offers."""
        cpus: Counter[Tenant] = Counter()
        for node in self.nodes.values():
            here: Counter[Tenant] = Counter()
            for (tenant, resource), amount in node.announced.held.items():
                if resource == CPUS:
                    here.update(dict.fromkeys(self._pools.scopes(tenant), amount))
            for scope, amount in here.items():
                cpus[scope] += min(amount, node.announced.offer.cpus)
        return cpus

    def _reset(self, name: str, announced: Capacity | None) -> None:
        self.vacant.discard(name)
        self.backlogged.discard(name)
        if announced is None:
            self.nodes.pop(name, None)
            return
        node = self.nodes[name] = NodeCapacity(announced)
        if announced.closed is None:
            if node.free[CPUS] > 0:
                self.vacant.add(name)
            if node.free[CPUS] < 0 or node.free[MEMORY] < 0:
                self.backlogged.add(name)
