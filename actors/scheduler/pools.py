"""The pools: amounts that tasks draw on wherever they run.

A pool is a cluster-wide resource, such as a licence, or one limit of a user, a project or a
partition. Its *scope* says whose tasks draw on it: a `Tenant` whose empty fields match anything.
"""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache, partial

from actors.model import policy
from actors.model.demand import MEMORY, Amounts, Tenant
from actors.model.settings import LimitSettings, SchedulerSettings

Pool = tuple[Tenant, str]  # the scope, and what is counted
Draws = Mapping[Pool, int]  # what one task takes from each pool

CLUSTER = Tenant()  # the scope of a cluster-wide resource

_MOST_TENANTS = 16_384  # in each cache; the settings never change, so none goes stale


class Pools:
    """The size of each pool, and how much of it is in use.

    `add_use` and `scopes` take any tenant. The other methods need one that `resolve` returned.
    """

    def __init__(self, settings: SchedulerSettings) -> None:
        self._settings = settings
        self.cluster_resources = settings.scheduling.resources
        # The sums of all claims and allocations, kept also where no limit is set.
        self.in_use: Counter[Pool] = Counter()
        # The size of every pool that `limits` has returned.
        self._sizes = {(CLUSTER, name): size for name, size in self.cluster_resources.items()}
        # A pool is *tight* if it has less left than some step has asked for. `_tight` has all and
        # only those, under the member part of their scopes, and has no empty set.
        self._most_asked = Counter[str]()
        self._tight: dict[Tenant, set[Pool]] = {}
        cached = lru_cache(_MOST_TENANTS)
        self.resolve = cached(partial(policy.resolve, settings=settings))
        self.scopes = cached(self._find_scopes)
        self._limits = cached(self._find_limits)

    def add_use(self, tenant: Tenant, name: str, amount: int) -> None:
        for scope in (CLUSTER,) if name in self.cluster_resources else self.scopes(tenant):
            self.in_use[scope, name] += amount
            if (scope, name) in self._sizes:
                self._judge((scope, name))

    def note_asked(self, tenant: Tenant, amounts: Amounts) -> None:
        """Notes what a waiting step asks for. The answers of `may_be_short` hold for it."""
        for (_, name), amount in self.draws(tenant, amounts).items():
            if amount > self._most_asked[name]:
                self._most_asked[name] = 1 << (amount - 1).bit_length()  # so that it seldom rises
                for pool in self._sizes:
                    self._judge(pool)

    def may_be_short(self, member: Tenant) -> bool:
        """Returns False only if no waiting step of this member is short of any pool."""
        parts = CLUSTER, Tenant(member.user), member.group
        return bool(self._tight) and any(part in self._tight for part in parts)

    def limits(self, tenant: Tenant) -> Mapping[str, list[Pool]]:
        """Returns the pools that the tenant's tasks draw on, by what they count."""
        return self._limits(tenant)

    def draws(self, tenant: Tenant, amounts: Amounts) -> Draws:
        """Returns what a task of this tenant, with these amounts, takes from each pool."""
        if not (limits := self.limits(tenant)):
            return {}
        return {pool: amount for name, amount in amounts for pool in limits.get(name, ())}

    def total(self, pool: Pool) -> int:
        return self._sizes[pool]

    def left(self, pool: Pool) -> int:
        return self._sizes[pool] - self.in_use[pool]

    def short(self, draws: Draws) -> list[Pool]:
        """Returns the pools that have too little left for these draws now."""
        return [pool for pool, amount in draws.items() if amount > self.left(pool)]

    def too_small(self, draws: Draws) -> list[Pool]:
        """Returns the pools that could not serve these draws even if they were unused."""
        return [pool for pool, amount in draws.items() if amount > self.total(pool)]

    def memory_ceiling(self, tenant: Tenant, amounts: Amounts, node_memory: float) -> float:
        """Returns the most memory that such a task could ever get, on a node of this size.

        The result is negative if a pool is too small for the task's other amounts.
        """
        if self.too_small(self.draws(tenant, amounts)):
            return -1
        return min([node_memory, *map(self.total, self.limits(tenant).get(MEMORY, ()))])

    def _judge(self, pool: Pool) -> None:
        part = pool[0].member
        if self.left(pool) < self._most_asked[pool[1]]:
            self._tight.setdefault(part, set()).add(pool)
        elif tight := self._tight.get(part):
            tight.discard(pool)
            if not tight:
                del self._tight[part]

    def _find_scopes(self, tenant: Tenant) -> tuple[Tenant, ...]:
        """Returns the scopes whose use a task of this tenant adds to, apart from the cluster."""
        tenant = self.resolve(tenant)
        scopes = Tenant(tenant.user), tenant.member, *policy.limits_on(tenant, self._settings)
        return tuple(scope for scope in dict.fromkeys(scopes) if scope != CLUSTER)

    def _find_limits(self, tenant: Tenant) -> dict[str, list[Pool]]:
        own: LimitSettings = self._settings.scheduling.of(tenant.user)
        by_scope = {Tenant(tenant.user): own} if tenant.user else {}
        pools = {name: [(CLUSTER, name)] for name in self.cluster_resources}
        for scope, limits in (by_scope | policy.limits_on(tenant, self._settings)).items():
            for name, key in policy.LIMIT_KEYS.items():
                if (size := getattr(limits, key)) is not None:
                    self._sizes[scope, name] = size
                    self._judge((scope, name))
                    pools.setdefault(name, []).append((scope, name))
        return pools
