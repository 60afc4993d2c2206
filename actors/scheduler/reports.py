"""Describes the users' shares, the partitions, the projects and the advance reservations."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from actors.model.demand import CPUS, GPUS, MEMORY, TASKS, Claim, Tenant
from actors.model.messages import Now
from actors.model.records import AdvanceReservation
from actors.model.settings import LimitSettings
from actors.scheduler.placement.forecast import latest_end
from actors.scheduler.placer import Placer
from broker.protocol.ids import HOOK_STEPS
from broker.protocol.policy import Limits, MemberShare, PartitionInfo, ProjectInfo, ReservationInfo
from broker.protocol.views import Share, when


class Overrun(NamedTuple):
    """An attempt that may still be on a reserved node when the reservation begins."""

    node: str
    claim: Claim
    until: float  # the date by which it must have stopped; infinite if it has no time limit


class _Use:
    """What each scope has on the nodes. A backlog is left out, as far as it can be told apart."""

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self.cpus = placer.capacity.cpus_by_scope()
        self.waiting = Counter[Tenant]()
        for member, tasks in placer.queue.tasks_by_member.items():
            self.waiting.update(
                dict.fromkeys((Tenant(member.user), Tenant(project=member.project)), tasks)
            )

    @cached_property
    def running(self) -> Counter[Tenant]:
        by_tenant = Counter(
            claim.source.tenant
            for node in self._placer.capacity.nodes.values()
            for claim in node.announced.claims.values()
            if claim.since is not None and claim.source.step not in HOOK_STEPS
        )
        running = Counter[Tenant]()
        for tenant, tasks in by_tenant.items():
            running.update(dict.fromkeys(self._placer.pools.scopes(tenant), tasks))
        return running

    def of(self, scope: Tenant) -> dict[str, Any]:
        in_use = self._placer.pools.in_use
        held = {"gpus": in_use[scope, GPUS], "memory": in_use[scope, MEMORY]}
        return {"tasks": self.running[scope], "cpus": self.cpus[scope], **held}


def shares(placer: Placer, now: Now) -> tuple[Share, ...]:
    """Returns the users who have usage or tasks, the least weighted usage first."""
    fair_share, in_use, use = placer.fair_share, placer.pools.in_use, _Use(placer)
    usage, weighted = defaultdict[str, float](float), defaultdict[str, float](float)
    for member in sorted({*fair_share.members(), *placer.queue.by_member}):
        usage[member.user] += fair_share.usage(member, now.steady)
        weighted[member.user] += fair_share.weighted_usage(member, now.steady)
    found = (
        Share(
            user=scope.user,
            weight=fair_share.weight(scope),
            usage=round(usage[scope.user], 3),
            running=use.running[scope],
            cpus=use.cpus[scope],
            gpus=in_use[scope, GPUS],
            waiting=use.waiting[scope],
        )
        for scope in map(Tenant, sorted(usage, key=weighted.__getitem__))
    )
    return tuple(s for s in found if s.usage or s.waiting or in_use[Tenant(s.user), TASKS])


def partitions(placer: Placer, now: Now, skip: int = 0) -> Iterator[PartitionInfo]:
    use, members = _Use(placer), defaultdict(list)
    for traits in placer.filter_cache.table.traits.values():
        for name in traits.partitions or ():
            members[name].append(traits)
    for name, rules in islice(placer.settings.partitions.items(), skip, None):
        nodes = members[name]
        yield PartitionInfo(
            **rules.model_dump(exclude={"labels", "per_user", "total"}),
            **use.of(Tenant(partition=name)),
            name=name,
            labels=rules.node_labels(name),
            nodes=tuple(sorted((node.name for node in nodes), key=lambda each: (len(each), each))),
            cpus_offered=sum(node.cpus for node in nodes),
            gpus_offered=sum(node.gpus for node in nodes),
            per_user=_limits(rules.per_user),
            total=_limits(rules.total),
            waiting=placer.queue.tasks_by_partition.get(name, 0),
        )


def projects(placer: Placer, now: Now, skip: int = 0) -> Iterator[ProjectInfo]:
    placer.follow_time(now)
    fair_share, use, with_usage = placer.fair_share, _Use(placer), defaultdict(list)
    for member in sorted(fair_share.members()):
        with_usage[member.project].append(member.user)
    for name, rules in islice(placer.settings.projects.items(), skip, None):
        scope = Tenant(project=name)
        members = (
            Tenant(user, name) for user in dict.fromkeys((*(rules.users or ()), *with_usage[name]))
        )
        yield ProjectInfo(
            **rules.model_dump(),
            **use.of(scope),
            name=name,
            usage=round(fair_share.usage(scope, now.steady), 3),
            members=tuple(
                MemberShare(
                    user=member.user,
                    weight=fair_share.weight(member),
                    usage=round(fair_share.usage(member, now.steady), 3),
                )
                for member in members
            ),
            cpu_hours_used=placer.budgets.seconds_used((name, CPUS), now.steady) / 3600,
            gpu_hours_used=placer.budgets.seconds_used((name, GPUS), now.steady) / 3600,
            waiting=use.waiting[scope],
        )


def reservations(placer: Placer, now: Now, skip: int = 0) -> Iterator[ReservationInfo]:
    placer.follow_time(now)
    return (describe(each, now) for each in islice(placer.calendar.coming.values(), skip, None))


def describe(reservation: AdvanceReservation, now: Now) -> ReservationInfo:
    return ReservationInfo(
        name=reservation.name,
        nodes=reservation.nodes,
        begin=when(reservation.begin),
        end=when(reservation.end),
        users=reservation.users,
        projects=reservation.projects,
        maintenance=reservation.is_maintenance,
        active=reservation.begin <= now.wall,
        by=reservation.by,
        note=reservation.note,
    )


def overlaps(placer: Placer, name: str, now: Now) -> list[Overrun]:
    """Returns the attempts that may run into a reservation, or already have, the longest first."""
    reservation, nodes = placer.calendar.coming[name], placer.capacity.nodes
    found = []
    for node in nodes.keys() if reservation.nodes is None else nodes.keys() & reservation.nodes:
        for claim in nodes[node].announced.claims.values():
            until = now.wall + latest_end(claim, now.steady) - now.steady
            if claim.reservation != name and until >= reservation.begin:
                found.append(Overrun(node, claim, until))
    return sorted(found, key=lambda each: (-each.until, each.node))


def overlap_counts(placer: Placer, names: Sequence[str], now: Now) -> Counter[str]:
    """Counts the `overlaps` of several reservations, with one look at each attempt."""
    reservations, counts = [placer.calendar.coming[name] for name in names], Counter[str]()
    covering = [(each, each.nodes and frozenset(each.nodes)) for each in reservations]
    for name, node in placer.capacity.nodes.items():
        if not (here := [each for each, nodes in covering if nodes is None or name in nodes]):
            continue
        ends = defaultdict(list)  # by the reservation that the attempts belong in
        for claim in node.announced.claims.values():
            ends[claim.reservation].append(now.wall + latest_end(claim, now.steady) - now.steady)
        for own, dates in ends.items():
            dates.sort()
            for each in here:
                if each.name != own:
                    counts[each.name] += len(dates) - bisect_left(dates, each.begin)
    return counts


def _limits(settings: LimitSettings) -> Limits:
    return Limits(**settings.model_dump())
