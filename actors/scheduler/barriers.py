"""Finds the rule, if there is one, that keeps a step from every node however much room there is.

The answer changes only with the calendar or with the budgets that are spent. The placer then raises
the version of the filter cache, so a pass can skip such steps as it skips those that suit no node.
"""

import shlex
from typing import NamedTuple

from actors.model import policy
from actors.model.demand import Needs, Tenant
from actors.model.settings import SchedulerSettings
from actors.scheduler.budgets import Budgets
from actors.scheduler.calendar import Calendar
from broker.protocol.states import Reason
from broker.protocol.units import format_duration


class Barrier(NamedTuple):
    """A rule that holds a step, as `hopq why` tells it."""

    reason: Reason
    rule: str
    detail: str
    advice: str
    lifts_at: float | None = None  # the date, if it lifts by itself


class Barriers:
    def __init__(self, settings: SchedulerSettings, calendar: Calendar, budgets: Budgets) -> None:
        self._settings, self._calendar, self._budgets = settings, calendar, budgets

    def find(self, tenant: Tenant, needs: Needs) -> Barrier | None:
        """Returns a lasting barrier, or else the one that lifts last. `tenant` must be resolved."""
        found = self._access(tenant), self._reservation(tenant, needs), self._budget(tenant, needs)
        if not any(found):
            return None
        return min(
            filter(None, found), key=lambda each: (bool(each.lifts_at), -(each.lifts_at or 0))
        )

    def _access(self, tenant: Tenant) -> Barrier | None:
        """The step was accepted, so only a change of the settings can have shut it out."""
        if (breach := policy.access_breach(tenant, self._settings)) is None:
            return None
        rule = breach.rule or f"partitions.{tenant.partition}".rstrip(".")
        if breach.rule is None:
            advice = "change it with `hopq update --partition`"
            return Barrier(Reason.IMPOSSIBLE, rule, breach.detail, advice)
        advice = f"{self._way_out(tenant, rule)}, or have an administrator change {rule}"
        return Barrier(Reason.IMPOSSIBLE, rule, f"{breach.detail} ({rule})", advice)

    def _way_out(self, tenant: Tenant, rule: str) -> str:
        """Says what the owner can do about a rule that no longer admits them."""
        user, settings = tenant.user, self._settings
        partition = settings.partitions.get(tenant.partition)
        for project in settings.projects_by_user.get(user, ()):
            if partition is None or partition.admits(user, project):
                return f"change it with `hopq update --project {shlex.quote(project)}`"
        if rule.startswith("projects."):  # no update takes a job out of all projects
            return "submit it again"
        return "change it with `hopq update --partition`"

    def _reservation(self, tenant: Tenant, needs: Needs) -> Barrier | None:
        if not (name := needs.reservation):
            return None
        rule, reservation = f"reservation.{name}", self._calendar.coming.get(name)
        leave = "`hopq update --reservation ''` lets it run outside the reservation"
        if reservation is None:
            detail = f"the reservation {name} has ended or been removed"
            return Barrier(Reason.IMPOSSIBLE, rule, detail, leave)
        if not reservation.admits(tenant.user, tenant.project):
            detail = f"the reservation {name} is not for {tenant.user}"
            return Barrier(Reason.IMPOSSIBLE, rule, detail, leave)
        if (wait := reservation.begin - self._calendar.date) > 0:
            detail = f"the reservation {name} begins in {format_duration(max(round(wait), 1))}"
            advice = f"it can start by itself then, or {leave}"
            return Barrier(Reason.NODES_UNAVAILABLE, rule, detail, advice, reservation.begin)
        return None

    def _budget(self, tenant: Tenant, needs: Needs) -> Barrier | None:
        budgets, project = self._budgets, tenant.project
        for name, _ in needs.amounts if budgets.spent else ():
            if (project, name) in budgets.spent:
                key, hours = policy.BUDGET_KEYS[name], budgets.hours((project, name))
                rule = f"projects.{project}.{key}"
                budget = f"{hours:,g} {key[:3].upper()} hours"
                detail = f"project {project} has spent this month's budget of {budget} ({rule})"
                advice = f"wait for the next month, or have an administrator raise {rule}"
                lifts_at = budgets.month.end if hours else None
                return Barrier(Reason.USER_LIMIT, rule, detail, advice, lifts_at)
        return None
