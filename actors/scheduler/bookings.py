"""Carries out an administrator's requests to add and to remove advance reservations."""

import difflib
from collections.abc import Collection, Iterable
from typing import assert_never

from actors.model.effects import Effect, Respond, SaveReply
from actors.model.messages import Now, ReservationRequest
from actors.model.records import AdvanceReservation, EventRecord
from actors.scheduler import reports
from actors.scheduler.placer import Placer
from broker.protocol import limits
from broker.protocol.policy import Overlap
from broker.protocol.requests import AddReservation, Done, Refuse, RemoveReservation, Reserved
from broker.protocol.units import format_duration
from broker.protocol.views import Outcome, when

_MOST_OVERLAPS = 5 * limits.PAGE_ROWS


def carry_out(asked: ReservationRequest, placer: Placer, now: Now) -> list[Effect]:
    placer.follow_time(now)
    try:
        if not asked.caller.admin:
            raise Refuse("forbidden", "only an administrator can manage reservations")
        match asked.request:
            case AddReservation():
                if asked.users is not None:
                    _check_names("user", asked.request.users, asked.users)
                return _add(asked.request, asked.caller.user, placer, now)
            case RemoveReservation():
                return _remove(asked.request, asked.caller.user, placer, now)
            case _:
                assert_never(asked.request)
    except Refuse as refusal:
        return [Respond(refusal.reply(asked.request.id))]


def _add(request: AddReservation, by: str, placer: Placer, now: Now) -> list[Effect]:
    new = AdvanceReservation(
        request.name,
        request.begin,
        request.begin + request.duration,
        by,
        request.nodes and tuple(dict.fromkeys(request.nodes)),
        tuple(dict.fromkeys(request.users)),
        tuple(dict.fromkeys(request.projects)),
        request.note,
    )
    _check(new, placer, now)
    writes = placer.calendar.add(new)
    placer.note_new_rules()
    overruns = reports.overlaps(placer, new.name, now)
    overlapping = tuple(
        Overlap(
            task=each.claim.task,
            owner=each.claim.source.owner,
            node=each.node,
            until=when(each.until) if each.until < now.wall + limits.SECONDS else None,
        )
        for each in overruns[:_MOST_OVERLAPS]
    )
    reply = Reserved(
        id=request.id,
        reservation=reports.describe(new, now),
        overlapping=overlapping,
        overlapping_count=len(overruns),
    )
    span = f"from {when(new.begin):%Y-%m-%d %H:%M:%S} UTC for {format_duration(request.duration)}"
    event = EventRecord("reservation.added", new.name, now.wall, by=by, message=span)
    return [*writes, event, SaveReply(by, reply, now.wall), Respond(reply)]


def _remove(request: RemoveReservation, by: str, placer: Placer, now: Now) -> list[Effect]:
    if request.name not in placer.calendar.coming:
        raise Refuse("not_found", f"there is no reservation {request.name}")
    write = placer.calendar.remove(request.name)
    placer.note_new_rules()
    event = EventRecord("reservation.removed", request.name, now.wall, by=by)
    return [
        write,
        event,
        Respond(Done(id=request.id, outcomes=(Outcome(id=request.name, changed=True),))),
    ]


def _check(new: AdvanceReservation, placer: Placer, now: Now) -> None:
    coming = placer.calendar.coming
    if new.name in coming:
        raise Refuse("refused", f"there is a reservation {new.name} already; remove it first")
    if len(coming) >= limits.RESERVATIONS:
        raise Refuse(
            "refused", f"there are {limits.RESERVATIONS:,} reservations, which is the limit"
        )
    named = sum(len(each.nodes or ()) for each in (new, *coming.values()))
    if named > limits.RESERVED_NODES:
        raise Refuse(
            "refused", f"all reservations together may name at most {limits.RESERVED_NODES:,} nodes"
        )
    if new.end <= now.wall:
        ago = format_duration(now.wall - new.end)
        raise Refuse("invalid", f"the reservation would have ended {ago} ago")
    _check_names("node", new.nodes or (), placer.filter_cache.table.traits)
    _check_names("project", new.projects, placer.settings.projects)
    for other in coming.values():
        if _clash(new, other):
            raise Refuse(
                "refused",
                f"the reservation {other.name} has some of those nodes at that time, and "
                "neither's tasks could run there",
            )


def _check_names(kind: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise Refuse("not_found", f"there is no {kind} {name}{hint}")


def _clash(one: AdvanceReservation, other: AdvanceReservation) -> bool:
    """Says whether two reservations give away the same node. Maintenance may overlap anything."""
    if (
        one.is_maintenance
        or other.is_maintenance
        or one.end <= other.begin
        or other.end <= one.begin
    ):
        return False
    return one.nodes is None or other.nodes is None or not set(one.nodes).isdisjoint(other.nodes)
