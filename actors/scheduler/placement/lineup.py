"""Keeps the groups that have waiting steps in order between passes, so a pass meets only the first.

A group is filed under a place that none of its steps is ahead of. That stays true as time goes by,
because everyone's usage decays alike: usage is filed as a *level*, which has the decay taken out,
and so can only rise. A group is filed anew when its steps or what it holds have changed.

A project that can start nothing, for its limits or its budget, is left out until that changes.
"""

import heapq
import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from actors.model.demand import CPUS, TASKS, Tenant
from actors.scheduler.budgets import Budgets
from actors.scheduler.fair_share import FairShare
from actors.scheduler.placement.order import OrderKey, QueueOrder
from actors.scheduler.pools import Pools
from actors.scheduler.queue import DemandQueue
from broker.protocol.ids import JobId

_SMALLEST_TASK = ((TASKS, 1), (CPUS, 1))


class _Entry(NamedTuple):
    """An `OrderKey` with a level in place of the usages."""

    minus_priority: int
    not_only_task: bool
    level: float
    job: JobId
    order: int
    group: Tenant


class Lineup:
    """The groups in order. Call `refresh` before a walk, and never within a pass."""

    def __init__(
        self, demands: DemandQueue, pools: Pools, fair_share: FairShare, budgets: Budgets
    ) -> None:
        self._demands, self._pools = demands, pools
        self._fair_share, self._budgets = fair_share, budgets
        self._entries: list[_Entry] = []  # sorted
        self._by_group: dict[Tenant, _Entry] = {}  # the same entries
        self._stale = demands.changed_groups
        # A heap of the times at which someone's only task will have waited long, with their groups.
        self._due: list[tuple[float, Tenant]] = []
        self._is_due: set[tuple[float, Tenant]] = set()  # the same entries
        self._now = 0.0
        self.full_projects: set[Tenant] = set()  # those that have steps, and are at a limit

    def note_use(self, tenants: Iterable[Tenant]) -> None:
        """Notes that these tenants hold more or less than they did."""
        for tenant in tenants:
            self._stale.update((self._pools.resolve(tenant).group, Tenant(tenant.user)))

    def note_new_budgets(self) -> None:
        self._stale.update(self._demands.members)

    def refresh(self, order: QueueOrder) -> None:
        self._now = order.now
        while self._due and self._due[0][0] <= order.now:
            self._is_due.remove(self._due[0])
            self._stale.add(heapq.heappop(self._due)[1])
        while self._stale:
            group = self._stale.pop()
            if old := self._by_group.pop(group, None):
                del self._entries[bisect_left(self._entries, old)]
            self.full_projects.discard(group)
            if group not in self._demands.members or (group.project, CPUS) in self._budgets.spent:
                continue
            if group.project and self._pools.short(self._pools.draws(group, _SMALLEST_TASK)):
                self.full_projects.add(group)
            else:
                self._by_group[group] = self._entry_of(group, order)
                insort(self._entries, self._by_group[group])

    def __iter__(self) -> Iterator[tuple[OrderKey, Tenant]]:
        """Yields each group, with a key that neither its steps nor later groups' are ahead of."""
        decay = self._now / self._fair_share.mean_life
        for minus_priority, not_only_task, level, job, order, group in self._entries:
            if self._fair_share.is_growing(group):  # so its level is too low by now
                self._stale.add(group)
            usage = math.exp(level - decay)
            yield OrderKey(minus_priority, not_only_task, usage, 0, job, order), group

    def _entry_of(self, group: Tenant, order: QueueOrder) -> _Entry:
        firsts = [self._demands.by_member[member].first for member in self._demands.members[group]]
        for step in firsts:
            due = step.since + order.reserve_after, group
            will_move_up = order.has_one_task(step.queue.member) and due[0] > order.now
            if will_move_up and due not in self._is_due:
                self._is_due.add(due)
                heapq.heappush(self._due, due)
        key = order.among_groups(min(map(order.within_group, firsts)), group)
        level = math.log(key.group_usage) if key.group_usage > 0 else -math.inf
        level += order.now / self._fair_share.mean_life
        return _Entry(key.minus_priority, key.not_only_task, level, key.job, key.order, group)
