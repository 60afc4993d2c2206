"""Checks that an update, or a requeue with new options, keeps to the site's rules."""

from collections.abc import Iterable, Sequence

from actors.job.step import Step
from actors.model import policy
from actors.model.settings import SchedulerSettings
from broker.protocol.requests import Refuse
from broker.protocol.specs import StepOptions, given, interactive_conflict


def check_rules(
    steps: Sequence[Step], changes: StepOptions, is_admin: bool, settings: SchedulerSettings
) -> None:
    """Raises Refuse if the changes would make one of the steps break a rule.

    A rule counts only if the changes touch it. So a step that an administrator has let go beyond a
    limit, or that was accepted under other settings, can still be changed in other ways.
    """
    if steps and (first := steps[0].spec).is_interactive:  # such a step is its job's only one
        changed = first.model_copy(update=given(changes, StepOptions))
        if conflict := interactive_conflict(changed):
            raise Refuse("invalid", conflict)
    wanted = {k: v for k, v in given(changes, StepOptions).items() if k in policy.OPTIONS}
    distinct = {(policy.ruled_options(s.spec), s.record.own_limit): s for s in steps if wanted}
    for step in distinct.values():
        old = step.spec
        new = old.model_copy(update=wanted | policy.defaults_after_move(old, changes, settings))
        if new.time_limit and not changes.time_limit and step.record.own_limit > new.time_limit:
            new = new.model_copy(update={"time_limit": step.record.own_limit})
        for breach in policy.breaches(new, step.job.owner, settings):
            if not _is_touched(breach, old, new, wanted):
                continue
            if breach.options not in policy.OVERRULED_BY_ADMINS:
                raise breach.refusal()
            if not is_admin:
                raise Refuse("forbidden", str(breach.refusal()))


def _is_touched(
    breach: policy.Breach, old: StepOptions, new: StepOptions, wanted: Iterable[str]
) -> bool:
    if (old.partition, old.project) != (new.partition, new.project):
        return True
    if breach.options == ("time_limit",) and "time_limit" in wanted:  # a shorter limit does no harm
        return old.time_limit is not None and (new.time_limit or 0) > old.time_limit
    return not set(breach.options).isdisjoint(wanted)
