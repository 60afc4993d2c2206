"""Checks the requests that bear on advance reservations, or on attempts that are on nodes.

A job's actor checks a step's new options against its partition. It does not know the calendar, nor
the terms that each running attempt was started with, so those checks are here.
"""

from collections import defaultdict
from collections.abc import Iterator

from actors.journal.interface import StateReader
from actors.live_actors import LiveActors
from actors.model import policy
from actors.model.messages import Now
from actors.model.records import AdvanceReservation, Assignment, Caller
from actors.scheduler.calendar import Calendar
from broker.protocol.ids import HOOK_STEPS, JobId, Selector
from broker.protocol.requests import Action, Cancel, Finish, Refuse, Requeue, Update
from broker.protocol.specs import JobSpec
from broker.protocol.states import State


def check_job(spec: JobSpec, owner: str, actors: LiveActors, now: Now) -> None:
    """Raises Refuse unless each step of a completed job may enter the reservation that it names."""
    for name, project in {(step.reservation, step.project) for step in spec.steps}:
        if name and not _to_enter(name, actors, now).admits(owner, project or ""):
            raise _not_for(owner, name)


def check_action(
    action: Action, caller: Caller, journal: StateReader, actors: LiveActors, now: Now
) -> None:
    """Raises Refuse if the request would get round a reservation, a time limit or a preemption."""
    if isinstance(action, Update):
        _check_entry(action, journal, actors, now)
        _check_no_rerun(action, caller, actors)
    if not caller.admin:
        _check_time(action, caller, actors, now)


def _check_no_rerun(update: Update, caller: Caller, actors: LiveActors) -> None:
    for _, running in _attempts_named(update, caller, actors) if update.changes.no_rerun else ():
        if running.preemptible:
            task = running.attempt.task
            raise Refuse("refused", f"{task} has started as preemptible, so it may have to rerun")


def _check_time(action: Action, caller: Caller, actors: LiveActors, now: Now) -> None:
    """A long grace period keeps a task on its node as a long time limit does, so both count."""
    limit = action.changes.time_limit if isinstance(action, Update) else None
    grace = action.grace if isinstance(action, Cancel | Finish | Requeue) else None
    settings = actors.settings
    if not (limit or grace) or not (
        (calendar := _calendar(actors, now)).coming or settings.partitions
    ):
        return
    for node, running in _attempts_named(action, caller, actors):
        ran = now.steady - running.since if running.start else 0
        wanted = limit or ran + (grace or 0) - running.grace
        if not running.time_limit or wanted <= running.time_limit:
            continue
        task, partition = running.attempt.task, running.partition or settings.default_partition
        if breach := policy.time_breach(wanted, partition or "", settings):
            why = breach.detail if limit else "that grace period ends after its partition's time"
            raise Refuse("forbidden", f"{task}: {why} ({breach.rule})")
        ahead = next(calendar.to_avoid(node, running.reservation), None)
        if ahead and now.wall - ran + wanted + running.grace > ahead.begin:
            raise Refuse(
                "forbidden",
                f"{task} would run into the reservation {ahead.name} on {node}, which only an "
                f"administrator can allow (reservation.{ahead.name})",
            )


def _check_entry(update: Update, journal: StateReader, actors: LiveActors, now: Now) -> None:
    if not (name := update.changes.reservation):
        return
    reservation = _to_enter(name, actors, now)
    for job in filter(None, map(journal.job, {each.job for each in update.ids})):
        own = actors.settings.projects_by_user.get(job.owner, ())
        if not any(
            reservation.admits(job.owner, each or "") for each in (update.changes.project, *own)
        ):
            raise _not_for(job.owner, name)


def _calendar(actors: LiveActors, now: Now) -> Calendar:
    actors.scheduler.placer.follow_time(now)
    return actors.scheduler.placer.calendar


def _to_enter(name: str, actors: LiveActors, now: Now) -> AdvanceReservation:
    reservation = _calendar(actors, now).coming.get(name)
    if reservation is None:
        raise Refuse("invalid", f"there is no reservation {name}; see `hopq reservation list`")
    if reservation.is_maintenance:
        raise Refuse(
            "forbidden", f"{name} is for maintenance, and runs no tasks (reservation.{name})"
        )
    return reservation


def _not_for(user: str, name: str) -> Refuse:
    return Refuse("forbidden", f"the reservation {name} is not for {user} (reservation.{name})")


def _attempts_named(
    action: Action, caller: Caller, actors: LiveActors
) -> Iterator[tuple[str, Assignment]]:
    """Yields the attempts that the request may reach, with their nodes."""
    selectors: dict[JobId, list[Selector]] = defaultdict(list)
    for selector in action.ids:
        selectors[selector.job].append(selector)
    only = action.only
    for node in actors.nodes():
        if only and only.node not in (None, node.record.name):
            continue
        if not any(source.job in selectors for source in node.capacity().load):
            continue
        for each in node.live():
            job, step, index, _, _ = each.attempt
            states = {State.RUNNING, State.STOPPING} if each.start else {State.QUEUED, State.HELD}
            if (
                (caller.admin or each.owner == caller.user)
                and step not in HOOK_STEPS
                and not (only and only.states and states.isdisjoint(only.states))
                and any(selector.selects(step, index) for selector in selectors.get(job, ()))
            ):
                yield node.record.name, each
