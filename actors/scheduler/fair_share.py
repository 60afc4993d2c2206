"""Fair share: how much of the cluster each project, and each user in it, has had lately.

*Usage* is in CPU-seconds. It grows at a *rate*, which is the cost in CPUs of what is held on the
nodes, and it halves every `half_life`. It is kept for each member and each project (see `Tenant`).
A user's work outside any project competes with the projects as a group of its own.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from actors.model import policy
from actors.model.demand import CPUS, GPUS, MEMORY, Capacity, Tenant
from actors.model.records import UsageRecord
from actors.model.settings import SchedulerSettings
from broker.protocol.node_messages import Offer
from broker.protocol.states import NodeState

# In a comparison, each side is charged this many extra seconds for what it holds now. Otherwise
# whoever was slightly behind would get every CPU that came free in one pass.
_LOOK_AHEAD = 60.0


@dataclass(slots=True)
class _Usage:
    """A member's or a project's usage at the time `at`, and its rate of growth since."""

    weight: float
    usage: float
    at: float
    rate: float = 0  # the sum of its rates on all nodes
    terms: int = 0  # how many rates that sum has; at 0 it is reset, to shed rounding errors


class FairShare:
    """Everyone's usage. It follows the nodes' announcements, and is computed when read."""

    def __init__(self, settings: SchedulerSettings, stored: Iterable[UsageRecord]) -> None:
        self._settings = settings
        self.mean_life = settings.scheduling.half_life / math.log(2)
        self._look_ahead = min(_LOOK_AHEAD, settings.scheduling.half_life)
        self._usage: dict[Tenant, _Usage] = {}
        self._rates: dict[str, dict[Tenant, float]] = {}  # by node, then member
        # The members whose rate has changed, or has not been zero, since the last `save`.
        self.unsaved: set[Tenant] = set()
        for record in sorted(stored, key=lambda record: record.at):
            if not record.project or record.project in settings.projects:
                for each in _with_project(Tenant(record.user, record.project)):
                    self._up_to_date(each, record.at).usage += record.usage

    def members(self) -> list[Tenant]:
        return [each for each in self._usage if each.user]

    def weight(self, of: Tenant) -> float:
        if of.project and not of.user:
            return self._settings.projects[of.project].weight
        return self._settings.scheduling.of(of.user).weight or 1.0

    def cost(self, amounts: Mapping[str, int], offer: Offer) -> float:
        """Returns the cost, in CPUs, of holding these amounts on a node.

        Half of a node's memory keeps other users out as half of its CPUs would, and costs the same.
        """
        by_memory = offer.cpus * amounts.get(MEMORY, 0) / max(offer.memory, 1)
        gpus = amounts.get(GPUS, 0) * self._settings.scheduling.gpu_weight
        return max(amounts.get(CPUS, 0), by_memory) + gpus

    def usage(self, of: Tenant, now: float) -> float:
        return self._up_to_date(of, now).usage

    def is_growing(self, of: Tenant) -> bool:
        return of in self._usage and self._usage[of].terms > 0

    def weighted_usage(self, of: Tenant, now: float, granted: float = 0) -> float:
        """Returns the figure by which groups, or a project's members, are ordered: the least first.

        `granted` is the cost of their tasks that the current pass has granted.
        """
        entry = self._up_to_date(of, now)
        return (entry.usage + (entry.rate + granted) * self._look_ahead) / entry.weight

    def update_node(self, node: str, capacity: Capacity | None, now: float) -> set[Tenant]:
        """Follows a node's announcement, and returns the members whose rate may have changed."""
        old, new = self._rates.pop(node, {}), self._rates_on(capacity) if capacity else {}
        if new:
            self._rates[node] = new
        if old == new:
            return set()
        for rates, sign in ((new, 1), (old, -1)):
            for member, rate in rates.items():
                for each in _with_project(member):
                    entry = self._up_to_date(each, now)
                    entry.terms += sign
                    entry.rate = entry.rate + sign * rate if entry.terms else 0
        changed = old.keys() | new.keys()
        self.unsaved |= changed
        return changed

    def save(self, now: float) -> list[UsageRecord]:
        """Returns the records that must be stored to bring the journal up to date."""
        records = [
            UsageRecord(each.user, self.usage(each, now), now, each.project)
            for each in sorted(self.unsaved)
        ]
        self.unsaved = set(filter(self.is_growing, self.unsaved))
        return records

    def _rates_on(self, capacity: Capacity) -> dict[Tenant, float]:
        if capacity.state is NodeState.DOWN:  # its tasks are frozen or gone
            return {}
        held: dict[Tenant, Counter[str]] = {}
        for (tenant, name), amount in capacity.held.items():
            if tenant.user:  # an old journal may hold attempts with no owner
                member = policy.resolve(tenant, self._settings).member
                (held.get(member) or held.setdefault(member, Counter()))[name] += amount
        offer, used = capacity.offer, capacity.used
        # A backlog is not running, so the rates are scaled down to what the node can run.
        excess = max(used.get(CPUS, 0) / offer.cpus, used.get(MEMORY, 0) / max(offer.memory, 1), 1)
        return {member: self.cost(amounts, offer) / excess for member, amounts in held.items()}

    def _up_to_date(self, of: Tenant, now: float) -> _Usage:
        """Returns an entry, after applying growth and decay up to `now`."""
        entry = self._usage.get(of)
        if entry is None:
            entry = self._usage[of] = _Usage(self.weight(of), 0, now)
        if now > entry.at:
            decayed = -math.expm1((entry.at - now) / self.mean_life)
            entry.usage += (entry.rate * self.mean_life - entry.usage) * decayed
        entry.at = now  # even if that is earlier: the clock may be set back between two runs
        return entry


def _with_project(member: Tenant) -> tuple[Tenant, ...]:
    return (member, member.group) if member.project else (member,)
