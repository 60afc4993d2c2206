"""Explains why a step that is ready to start has no node, as `hopq why` shows it."""

import contextlib
import math
from collections.abc import Container, Iterable
from functools import partial
from typing import NamedTuple, assert_never

from actors.model import policy
from actors.model.demand import (
    TASKS,
    Demand,
    Needs,
    StepKey,
    Tenant,
    effective_priority,
    in_words,
    is_preemptible,
)
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.node_masks import NodeMask
from actors.scheduler.placement.reservations import Reservation
from actors.scheduler.placement.walk import OutOfLooks, SearchBudget, Walk, bound_of
from actors.scheduler.pools import CLUSTER, Draws, Pool, Pools
from actors.scheduler.queue import Bound, PendingStep, Summary, TaskKind
from actors.scheduler.why import advice
from actors.scheduler.why.advice import DrainKinds
from actors.scheduler.why.obstacles import Obstacle, ObstacleKind, find_obstacle
from actors.scheduler.why.survey import Survey, name_or_count
from broker.protocol.states import Reason
from broker.protocol.units import format_duration
from broker.protocol.views import Waiting

_NodeGroups = list[tuple[str, list[str]]]  # reasons, each with its nodes

# A survey looks at every node. When one moment's surveys have taken this many looks, the rest of a
# listing gets its reasons without the details.
_MOST_NODE_LOOKS = 10_000
_IN_BRIEF = {
    Reason.IMPOSSIBLE: "it asks for more than any node or the cluster has",
    Reason.NODES_UNAVAILABLE: "no node that suits it is available",
    Reason.USER_LIMIT: "a limit or a budget does not allow it",
    Reason.RESOURCES: "it waits for its turn and for room",
}


class _Explanation(NamedTuple):
    """A `Waiting` without its exclusions."""

    reason: Reason
    detail: str
    advice: str | None
    rule: str | None = None


class _Competitors(NamedTuple):
    """The test for steps that could take a pool or a node that some step waits for."""

    pools: Pools
    short: frozenset[Pool]  # the pools that it waits for
    usable: NodeMask  # the nodes that it waits for, if it waits for no pool

    def may_want(self, member: Tenant, summary: Summary) -> bool:
        return any(map(self._competes, summary.bounds))

    def wants(self, step: PendingStep, bound: Bound) -> bool:
        return self._competes(bound)

    def _competes(self, bound: Bound) -> bool:
        draws = self.pools.draws(bound.tenant, bound.in_all)
        if not self.short.issuperset(self.pools.short(draws)):
            return False
        if self.short:
            return bound.is_mixed or not self.short.isdisjoint(draws)
        return bool(bound.nodes & self.usable)


class Explainer:
    """Explains waiting steps at one moment. It must be dropped when its context changes.

    Its caches let a listing of many jobs look at the nodes only once for each kind of task.
    """

    def __init__(self, context: PlacementContext) -> None:
        self._context, self.now = context, context.now
        self._pools, self._reservations = context.pools, context.reservations
        self._surveys: dict[object, Survey] = {}  # by shape and memory
        self._advice: dict[Needs, str] = {}  # for the needs that no node suits
        self._firsts: dict[_Competitors, PendingStep | None] = {}  # the first that each test wants
        self._budget = SearchBudget(context)
        self._node_looks = 0
        self._reservations.forget_outlooks()  # those of the last pass are for an earlier time

    def explain(
        self, demand: Demand, *, full: bool, drain_kind: DrainKinds | None = None
    ) -> Waiting:
        """Returns why the step waits. With `full`, it lists the nodes that each rule refuses."""
        context, task = self._context, TaskKind.of(demand)
        table = context.filter_cache.table
        key = task.shape, task.memory, task.max_duration if table.calendar.coming else None
        if key not in self._surveys:
            if self._node_looks > _MOST_NODE_LOOKS and not full:
                return self._in_brief(task, demand)
            self._node_looks += len(table.traits) * _tests_of(demand.needs)
            self._surveys[key] = Survey(demand, context.capacity, table)
        survey = self._surveys[key]
        kept = self._nodes_kept_from(demand, survey)
        reserved = [(f"reserved for {_name(r.step.key, demand)}", [n]) for n, r in kept.items()]
        reserved += self._nodes_earmarked(demand, survey, kept)
        to_open = advice.for_unavailable_nodes(survey, drain_kind)
        if (demand.job, demand.step) in context.earmarks.by_step:
            why = self._with_earmark(demand)
        elif obstacle := find_obstacle(task, context):
            why = self._describe(obstacle, demand, survey, to_open)
        else:
            why = self._competition(demand, survey, kept, reserved, to_open)
        exclusions = survey.exclusions(reserved) if full else None
        return Waiting(**why._asdict(), exclusions=exclusions)

    def _in_brief(self, task: TaskKind, demand: Demand) -> Waiting:
        obstacle = find_obstacle(task, self._context)
        reason = obstacle.reason if obstacle else Reason.RESOURCES
        advice = f"`hopq why {demand.job}` gives the details"
        return Waiting(reason=reason, detail=_IN_BRIEF[reason], advice=advice)

    # A task that has an obstacle.

    def _describe(
        self, obstacle: Obstacle, demand: Demand, survey: Survey, to_open: str | None
    ) -> _Explanation:
        """Puts an obstacle into words. `to_open` is the advice on nodes."""
        needs, table = demand.needs, self._context.filter_cache.table
        say = partial(_Explanation, obstacle.reason)
        match obstacle.kind:
            case ObstacleKind.BARRIER:
                assert obstacle.barrier is not None
                return say(obstacle.barrier.detail, obstacle.barrier.advice, obstacle.barrier.rule)
            case ObstacleKind.POOL_TOO_SMALL:
                assert obstacle.pool is not None
                return say(*self._pool_too_small(obstacle.pool, needs), _rule_of(obstacle.pool))
            case ObstacleKind.NO_SUITABLE_NODE:
                if needs not in self._advice:
                    known = self._context.capacity.nodes
                    self._advice[needs] = advice.for_unsuitable_nodes(needs, table, known)
                return say(f"no node can run it: {survey.summary()}", self._advice[needs])
            case ObstacleKind.NO_SUITABLE_RESERVED_NODE:
                detail = f"no node of its reservation can run it: {survey.summary()}"
                remedy = "ask for what those nodes have, in a partition that they belong to"
                return say(detail, remedy, f"reservation.{needs.reservation}")
            case ObstacleKind.NO_NODES:
                start_one = "start one with `hopq worker`, or see `hopq status`"
                return say("no worker has joined the cluster", start_one)
            case ObstacleKind.NO_AVAILABLE_NODE | ObstacleKind.NO_NODE_HAS_TIME:
                if (ahead := survey.last_in_the_way) is None:
                    return say(survey.summary(), to_open)
                remedy = advice.for_advance_reservation(ahead, needs, table.calendar.date)
                return say(survey.summary(), remedy, f"reservation.{ahead.name}")
            case ObstacleKind.AT_LIMIT:
                assert obstacle.pool is not None
                return say(*self._at_limit(obstacle.pool, needs), _rule_of(obstacle.pool))
            case _:
                assert_never(obstacle.kind)

    def _pool_too_small(self, pool: Pool, needs: Needs) -> tuple[str, str]:
        (scope, name), total = pool, self._pools.total(pool)
        if scope == CLUSTER:
            size = f"the cluster has {total:,}"
        else:
            size = f"{policy.scope_in_words(scope)} may have {in_words(name, total)} at once"
        wanted = in_words(name, dict(needs.amounts)[name])
        return f"it needs {wanted}, and {size}{_cite(pool)}", advice.for_small_pool(pool, total)

    def _at_limit(self, pool: Pool, needs: Needs) -> tuple[str, str]:
        (scope, name), pools = pool, self._pools
        detail = (
            f"{policy.scope_in_words(scope)} has {in_words(name, pools.in_use[pool])} in use, "
            f"and may have {in_words(name, pools.total(pool))} at once{_cite(pool)}"
        )
        if name != TASKS and pools.left(pool) > 0:
            detail += f"; it needs {in_words(name, dict(needs.amounts)[name])}"
        whose = f"{scope.user}'s" if scope.user else "its"
        return detail, f"wait for {whose} other tasks to end, or {advice.raise_limit(pool)}"

    # A task for which room is being freed.

    def _with_earmark(self, demand: Demand) -> _Explanation:
        key = demand.job, demand.step
        nodes = self._context.earmarks.nodes_of(key)
        detail = (
            f"preemptible tasks are giving way to it, so that it can run on {name_or_count(nodes)}"
        )
        remedy = "it starts when they have stopped"
        if first := self._reservations.preempt_after:
            remedy += f"; each of them first runs for {format_duration(first)}"
        return _Explanation(Reason.RESOURCES, detail, remedy)

    def _nodes_earmarked(self, demand: Demand, survey: Survey, kept: Container[str]) -> _NodeGroups:
        """Returns the other nodes whose free room waits for a task that a preemption is for."""
        own, earmarks = (demand.job, demand.step), self._context.earmarks
        earmarked = earmarks.by_node.keys() & survey.with_room
        pairs = (*earmarks, *earmarks.in_setup) if earmarked else ()
        steps = {node: key for key, node in pairs if key != own}
        return [
            (f"being cleared for {_name(steps[node], demand)}", [node])
            for node in sorted(earmarked & steps.keys())
            if node not in kept
        ]

    # A task that could run, and competes with others for room.

    def _competition(
        self,
        demand: Demand,
        survey: Survey,
        kept: dict[str, Reservation],
        reserved: _NodeGroups,
        to_open: str | None,
    ) -> _Explanation:
        pools, amounts = self._pools, demand.needs.amounts
        draws = pools.draws(pools.resolve(demand.tenant), amounts)
        short, about_nodes = pools.short(draws), survey.summary(reserved)
        has_room = len(survey.with_room) > len(reserved)
        facts = [f"{pools.in_use[p]:,} of {in_words(p[1], pools.total(p))} in use" for p in short]
        summary = "; ".join(facts if has_room else [*facts, about_nodes])
        wanted = _listed([in_words(name, amount) for name, amount in amounts if name != TASKS])
        lack = f"needs {wanted}: {summary}" if summary else f"needs {wanted}"
        if own := self._reservations.by_step.get((demand.job, demand.step)):
            return self._with_reservation(own, lack)
        if not short:
            if blocking := self._reservations.blocking_pools(draws, demand, self.now):
                return self._pool_reserved(demand, draws, blocking)
            if has_room:
                return _Explanation(Reason.RESOURCES, "it is about to be given a node", None)
            if kept:  # any one of these nodes would do, so the longest gap counts
                start = max(self._starts(kept.values()))
                return _Explanation(Reason.PRIORITY, about_nodes, self._to_backfill(demand, start))
        if rival := self._first_rival(demand, survey, short):
            who, remedy = self._why_ahead(rival.demand, demand)
            return _Explanation(Reason.PRIORITY, f"{who}: {summary}", remedy)
        if short:
            remedy = f"it starts when enough {short[0][1]} is given back"
        else:
            remedy = to_open or "it starts when running tasks have made room"
        return _Explanation(Reason.RESOURCES, lack, remedy)

    def _nodes_kept_from(self, demand: Demand, survey: Survey) -> dict[str, Reservation]:
        """Returns the nodes that have room for the task, but keep that room for another task."""
        reservations, amounts = self._reservations, demand.needs.amounts
        return {
            node: reservations.by_node[node]
            for node in sorted(reservations.by_node.keys() & survey.with_room)
            if not reservations.allows_on_node(node, demand, amounts, self.now)
        }

    def _with_reservation(self, reservation: Reservation, detail: str) -> _Explanation:
        start = self._reservations.outlook(reservation, self.now).start
        held = [reservation.node] if reservation.node else []
        held += [name for scope, name in reservation.draws if scope == CLUSTER]
        detail += f"; it has a reservation on {_listed(held)}" if held else ""
        if start == math.inf:
            when = "it waits for tasks that have no time limit, so its start cannot be foreseen"
        else:
            within = format_duration(max(math.ceil(start - self.now), 1))
            when = f"the tasks that it waits for reach their time limits within {within}"
        return _Explanation(Reason.RESOURCES, detail, when)

    def _pool_reserved(
        self, demand: Demand, draws: Draws, blocking: list[Reservation]
    ) -> _Explanation:
        first = blocking[0]
        scope, name = pool = next(pool for pool in draws if pool in first.draws)
        whose = (
            f"the limit of {policy.scope_in_words(scope)}"
            if _cite(pool)
            else f"{scope.user}'s limit"
        )
        what = name if scope == CLUSTER else f"what is left of {whose}"
        return _Explanation(
            Reason.PRIORITY if scope == CLUSTER else Reason.USER_LIMIT,
            f"{what} is reserved for {_name(first.step.key, demand)}{_cite(pool)}",
            self._to_backfill(demand, min(self._starts(blocking))),  # it needs all of the pools
            _rule_of(pool),
        )

    def _starts(self, reservations: Iterable[Reservation]) -> list[float]:
        return [self._reservations.outlook(each, self.now).start for each in reservations]

    def _to_backfill(self, demand: Demand, start: float) -> str:
        """Advises a time limit with which the task would be gone by the reserved start."""
        if start == math.inf:
            return "with a --time-limit it could use the reserved room meanwhile"
        if (shorter := advice.time_limit_within(start - self.now, demand.needs)) is None:
            return "the reserved task is about to start"
        return f"with a --time-limit of {shorter} or less it could use the reserved room meanwhile"

    def _first_rival(self, demand: Demand, survey: Survey, short: list[Pool]) -> PendingStep | None:
        """Returns the first step ahead that could take the pool or node that this one waits for."""
        context = self._context
        usable = 0 if short else context.filter_cache.mask_of(survey.usable)
        test = _Competitors(self._pools, frozenset(short), usable)
        if test not in self._firsts:
            self._firsts[test] = None
            with contextlib.suppress(OutOfLooks):  # the explanation then names no step
                if self._budget.looks >= 0:
                    self._firsts[test] = Walk(context, test, self._budget).next()
        first, own = self._firsts[test], (demand.job, demand.step)
        if first and first.key != own and context.order.of(first.demand) < context.order.of(demand):
            return first
        for holder in (each.step for each in self._reservations.binding(demand)):
            if (bound := bound_of(holder, context, self._budget)) and test.wants(holder, bound):
                return holder
        return None

    def _why_ahead(self, rival: Demand, demand: Demand) -> tuple[str, str]:
        """Returns the detail and the advice for a step that a rival is ahead of."""
        who = f"{_name((rival.job, rival.step), demand)} is ahead"
        theirs, ours = self._context.order.of(rival), self._context.order.of(demand)
        if is_preemptible(demand.priority) and not is_preemptible(rival.priority):
            return f"{who}, as it is not preemptible", "a preemptible task gets only idle room"
        if rival.priority > demand.priority:
            priority = rival.priority - effective_priority(0, is_preemptible(rival.priority))
            remedy = f"a --priority above {priority} would put it first"
            return f"{who}, with priority {priority}", remedy
        remedy = "a higher --priority would put it first"
        if theirs > ours:
            return f"{who}, with a reservation", remedy
        if theirs.not_only_task != ours.not_only_task:
            return f"{who}, as {rival.owner}'s only task", remedy
        if (theirs.group_usage, theirs.member_usage) < (ours.group_usage, ours.member_usage):
            first, last = (self._pools.resolve(each.tenant).group for each in (rival, demand))
            if first == last:
                first, last = Tenant(rival.owner), Tenant(demand.owner)
            ahead, behind = policy.scope_in_words(first), policy.scope_in_words(last)
            why = f"by fair share ({ahead} has used less of theirs than {behind})"
            return f"{who} {why}", f"{behind}'s turn comes as their usage evens out"
        return f"{who}, submitted earlier", remedy


def _tests_of(needs: Needs) -> int:
    """Returns about how many looks a survey and its advice take at each node."""
    return (1 + len(needs.labels) + len(needs.resources)) ** 2


def _rule_of(pool: Pool) -> str | None:
    return None if pool[0] == CLUSTER else policy.limit_rule(*pool)


def _cite(pool: Pool) -> str:
    """Returns the key of a project's or a partition's limit in brackets, to follow its words."""
    return f" ({_rule_of(pool)})" if pool[0].project or pool[0].partition else ""


def _name(other: StepKey, asking: Demand) -> str:
    """Names another step as the asking step's owner would: by its job, unless that is the same."""
    return f"step {other[1]}" if other[0] == asking.job else f"job {other[0]}"


def _listed(words: list[str]) -> str:
    """Joins words as in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
