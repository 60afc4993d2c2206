"""How much of its monthly budget each project has spent.

That is what the journal has charged it in this month, plus what its running tasks have held so far.
A task's claim gives way to its charge within one batch, so no pass sees both or neither.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from actors.model.demand import CPUS, GPUS, Capacity
from actors.model.messages import Now
from actors.model.policy import BUDGET_KEYS
from actors.model.records import Spending
from actors.model.settings import ProjectSettings

Budget = tuple[str, str]  # a project, and CPUS or GPUS


class _Month(NamedTuple):
    name: str  # as in `Spending`
    begin: float
    end: float

    @classmethod
    def of(cls, wall: float) -> "_Month":
        day = datetime.fromtimestamp(wall, UTC)
        first = datetime(day.year, day.month, 1, tzinfo=UTC)
        following = (first + timedelta(days=31)).replace(day=1)
        return cls(f"{first:%Y-%m}", first.timestamp(), following.timestamp())


class _Running(NamedTuple):
    """Sums over started claims, from which their use at any time follows. Integers do not drift."""

    amount: Counter[Budget]
    amount_by_start: Counter[Budget]  # each amount times its start, in milliseconds into the month


class Budgets:
    """The spending of the declared projects. `review` brings `spent` up to date."""

    def __init__(self, projects: Mapping[str, ProjectSettings], stored: Iterable[Spending]) -> None:
        self._projects = projects
        self.month = _Month("", 0, 0)
        self._month_began = 0.0  # on the steady clock
        self._nodes: dict[str, Capacity] = {}
        self._on_node: dict[str, _Running] = {}
        self._running = _Running(Counter(), Counter())  # the sums of `_on_node`
        self.spent: set[Budget] = set()
        # Any other budget stays in or out of `spent` until the steady clock reaches `_due`.
        self._changed: set[Budget] = set()
        self._due = math.inf
        self.set_charges(stored)

    def set_charges(self, stored: Iterable[Spending]) -> None:
        self._charged: dict[tuple[str, Budget], float] = {}  # seconds, by month and budget
        self._changed |= self.spent
        for spending in stored:
            self.charge(spending)

    def charge(self, spending: Spending) -> None:
        project, month, cpu_seconds, gpu_seconds = spending
        if project in self._projects:
            for budget, seconds in ((project, CPUS), cpu_seconds), ((project, GPUS), gpu_seconds):
                self._charged[month, budget] = self._charged.get((month, budget), 0) + seconds
                self._changed.add(budget)

    def update_node(self, node: str, capacity: Capacity | None) -> None:
        if not self._projects:
            return
        self._add(self._on_node.pop(node, None), -1)
        self._nodes.pop(node, None)
        if capacity:
            self._nodes[node], self._on_node[node] = capacity, self._running_on(capacity)
            self._add(self._on_node[node], 1)

    def review(self, now: Now, *, clock_was_set: bool) -> bool:
        """Says whether a budget has come to be spent, or is no longer."""
        if not self._projects:
            return False
        if clock_was_set or not self.month.begin <= now.wall < self.month.end:
            self.month = _Month.of(now.wall)
            self._month_began = now.steady - (now.wall - self.month.begin)
            for node, capacity in list(self._nodes.items()):
                self.update_node(node, capacity)
            self._changed.update((each, name) for each in self._projects for name in BUDGET_KEYS)
        if now.steady >= self._due:
            self._changed.update(+self._running.amount)
            self._due = math.inf
        has_changed = False
        while self._changed:
            budget = self._changed.pop()
            left = self.hours(budget) * 3600 - self.seconds_used(budget, now.steady)
            if (left <= 0) != (budget in self.spent):
                self.spent ^= {budget}
                has_changed = True
            if left > 0 and (rate := self._running.amount[budget]):
                self._due = min(self._due, now.steady + left / rate)
        return has_changed

    def hours(self, budget: Budget) -> float:
        """Returns the size of a budget, which is infinite if none is set."""
        hours: float | None = getattr(self._projects[budget[0]], BUDGET_KEYS[budget[1]])
        return math.inf if hours is None else hours

    def seconds_used(self, budget: Budget, now: float) -> float:
        amount, amount_by_start = (sums[budget] for sums in self._running)
        running = amount * (now - self._month_began) - amount_by_start / 1000
        return self._charged.get((self.month.name, budget), 0) + max(running, 0)

    def _running_on(self, capacity: Capacity) -> _Running:
        sums = _Running(Counter(), Counter())
        for claim in capacity.claims.values():
            project = claim.source.tenant.project
            if claim.since is not None and project in self._projects:
                start = max(round((claim.since - self._month_began) * 1000), 0)
                for name, amount in claim.amounts:
                    if name in BUDGET_KEYS:
                        sums.amount[project, name] += amount
                        sums.amount_by_start[project, name] += amount * start
        return sums

    def _add(self, sums: _Running | None, sign: int) -> None:
        if sums:
            for budget, amount in sums.amount.items():
                self._running.amount[budget] += sign * amount
                self._running.amount_by_start[budget] += sign * sums.amount_by_start[budget]
            self._changed.update(sums.amount)
