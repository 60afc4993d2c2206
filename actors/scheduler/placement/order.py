"""Which waiting task goes first: by priority, then fair share, then order of submission."""

from collections import defaultdict
from typing import NamedTuple

from actors.model.demand import TASKS, Demand, Tenant
from actors.scheduler.fair_share import FairShare
from actors.scheduler.pools import Pools
from actors.scheduler.queue import DemandQueue, PendingStep
from broker.protocol.ids import JobId


class OrderKey(NamedTuple):
    """A step's place in the order. Keys are compared field by field, and the least goes first.

    A pass relies on one member's steps being ordered by priority and submission alone. The fields
    between those two may only compare one member with another. See also `lineup.py`.
    """

    minus_priority: int
    not_only_task: bool  # False for a member's only task, once it has waited for `reserve_after`
    group_usage: float  # weighted
    member_usage: float  # weighted; 0 outside a project, where the user is the group
    job: JobId
    order: int  # the step's place in its job


class QueueOrder:
    """The order at one moment. During a pass, each task that is granted moves its owner back."""

    def __init__(
        self,
        demands: DemandQueue,
        pools: Pools,
        fair_share: FairShare,
        reserve_after: float,
        now: float,
    ) -> None:
        self._demands, self._pools, self._fair_share = demands, pools, fair_share
        self.reserve_after, self.now = reserve_after, now
        self._charged: dict[Tenant, float] = defaultdict(float)  # the cost of this pass's grants

    def charge(self, member: Tenant, cost: float) -> None:
        self._charged[member] += cost
        if member.project:
            self._charged[member.group] += cost

    def has_waited_long(self, since: float) -> bool:
        return self.now >= since + self.reserve_after

    def has_one_task(self, member: Tenant) -> bool:
        """Says whether the member has one task waiting, and none on a node."""
        waiting = self._demands.tasks_by_member.get(member)
        return waiting == 1 and not self._pools.in_use[member, TASKS]

    def key(self, tenant: Tenant, priority: int, job: JobId, step: str, order: int) -> OrderKey:
        member = self._pools.resolve(tenant).member
        key = self._within_group(member, priority, job, step, order)
        return self.among_groups(key, member.group)

    def of(self, demand: Demand) -> OrderKey:
        return self.key(demand.tenant, demand.priority, demand.job, demand.step, demand.order)

    def within_group(self, step: PendingStep) -> OrderKey:
        """Returns a key that orders the steps of one group, and that lacks the group's usage."""
        queue, entry = step.queue, step.entry
        return self._within_group(queue.member, queue.priority, entry.job, entry.step, entry.order)

    def among_groups(self, key: OrderKey, group: Tenant) -> OrderKey:
        """Completes a result of `within_group`."""
        return OrderKey(key[0], key[1], self._usage(group), *key[3:])

    def _within_group(
        self, member: Tenant, priority: int, job: JobId, step: str, order: int
    ) -> OrderKey:
        # However much a user has used, their only task does not wait for a million others.
        only_task = False
        if self.has_one_task(member):
            pending = self._demands.get(job, step)
            only_task = pending is not None and self.has_waited_long(pending.since)
        usage = self._usage(member) if member.project else 0
        return OrderKey(-priority, not only_task, 0, usage, job, order)

    def _usage(self, of: Tenant) -> float:
        return self._fair_share.weighted_usage(of, self.now, self._charged[of])
