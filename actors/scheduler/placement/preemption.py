"""Stops preemptible tasks where that lets a waiting task start, and keeps the room for that task.

A pass has two parts for this. Before the main pass, `kept_room.py` starts each task whose earmarked
room has come free, and takes the room of the others out of the pass. After the main pass,
`Preemption` checks that every earmark has its victims, and makes earmarks for further tasks.

Three rules keep it from starving or thrashing:

- A victim is *ripe* when it has run for `preempt_after`, and is never stopped before that.
- A task gets its earmark as soon as there are enough victims, ripe or not. Nothing else starts in
  that room meanwhile, so it waits no longer than they take to ripen and stop.
- A task's victims are stopped together, when all are ripe, so none loses its work for nothing.
  They also wait for the victims of any earlier earmark that lacks the same room.
"""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from actors.model.demand import Amounts, Claim, Tenant, is_preemptible
from actors.model.effects import TellNode
from actors.model.messages import Preempt
from actors.scheduler.capacity import NodeCapacity
from actors.scheduler.fair_share import FairShare
from actors.scheduler.placement import victims
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.filters import fits
from actors.scheduler.placement.grants import Grants, claim_for
from actors.scheduler.placement.pass_caches import RoomBounds
from actors.scheduler.placement.walk import OutOfLooks, SearchBudget, Walk
from actors.scheduler.pools import Draws, Pool
from actors.scheduler.queue import Bound, PendingStep, Summary
from actors.scheduler.step_tree import by_entry
from broker.protocol import limits

_MOST_EARMARKS = 1_024  # pairs of a step and a node; every pass looks at each
_RETRY_SECONDS = 1.0  # after a search that ran out of looks
_SOON_SECONDS = 0.1
_CLAIMS_IN_A_LOOK = 4


class _Victim(NamedTuple):
    node: str
    seq: int
    claim: Claim
    ripe_at: float
    loss: float


_Candidate = victims.Candidate[_Victim]


class _Plan(NamedTuple):
    """A way to make room for one task. The least plan is the best."""

    ripe_at: float  # when its victims may be stopped, and never before now
    loss: float
    tasks: int  # how many victims it has
    node: str
    victims: list[_Victim]
    lacking: Iterable[Hashable] = ()  # what the victims make up for; see `_lacking`


class Preemption:
    """One pass's preemptions. It is the test of its own walk, which wants the steps it can help.

    It plans with the *coming room* of nodes and pools: what will be free when the victims so far
    have left, and the tasks that they leave for have started.
    """

    def __init__(self, context: PlacementContext, grants: Grants, fair_share: FairShare) -> None:
        self._context, self._grants, self._fair_share = context, grants, fair_share
        self._nodes, self._pools = context.capacity.nodes, context.pools
        self._budget = SearchBudget(context)
        # How far the coming room differs from what is free now.
        self._coming_on: dict[str, Counter[str]] = defaultdict(Counter)
        self._coming_in = Counter[Pool]()
        # What the tasks hold that could still become victims.
        self._staying_on: dict[str, Counter[str]] = defaultdict(Counter)
        self._staying_in = Counter[Pool]()
        self._candidates: dict[str, dict[int, _Candidate]] = {}  # see `_candidates_on`
        self._preemptible = context.capacity.preemptible
        for node, claims in self._preemptible.items():
            for claim in claims.leaving:
                self._note_coming(node, claim, 1)
            for (tenant, name), amount in claims.held.items():
                self._note_staying(node, tenant, ((name, amount),), 1)
        self._bounds = RoomBounds(context, self._searched_nodes, self._most_room, self._is_short)
        # The victims that this pass has chosen: those to stop now, and those that have to wait.
        self._to_stop: list[tuple[_Victim, PendingStep]] = []
        self._waiting: list[_Victim] = []
        # What the earmarks lack whose victims have to wait, and until when. Whatever came free of
        # that before then would go to those earmarks, so later ones must wait as long.
        self._lacked_until: dict[Hashable, float] = {}
        self._has_earmarked = False
        self.due = math.inf  # when it needs another pass, whatever else happens

    def run(self) -> list[TellNode]:
        """Returns the orders to stop victims."""
        self._review_earmarks()
        self._bounds.measure()
        try:
            for step in self._steps_to_help():
                self._earmark_for(step)
        except OutOfLooks:
            self._ask_for_pass(0 if self._has_earmarked else _RETRY_SECONDS)
        return self._orders()

    def _orders(self) -> list[TellNode]:
        """Orders the chosen victims to stop, except those that can be spared after all.

        Victims are chosen for one task at a time. A large one may do for earlier tasks too.
        """
        for victim in self._waiting:
            self._note_coming(victim.node, victim.claim, -1)
        seqs: dict[tuple[str, PendingStep], list[int]] = defaultdict(list)
        for victim, step in sorted(self._to_stop, key=lambda each: each[0].loss, reverse=True):
            if self._is_left_over(victim):
                self._note_coming(victim.node, victim.claim, -1)
            else:
                seqs[victim.node, step].append(victim.seq)
        return [
            TellNode(node, Preempt(tuple(sorted(each)), step.key, step.demand.owner))
            for (node, step), each in seqs.items()
        ]

    def _is_left_over(self, victim: _Victim) -> bool:
        """Says whether the coming room has as much to spare as the victim frees."""
        claim = victim.claim
        return not self._lacking(
            victim.node, claim.amounts, self._draws(claim.source.tenant, claim.amounts)
        )

    def _steps_to_help(self) -> Iterator[PendingStep]:
        """Follows the order, but yields a step that has reserved before all of its priority."""
        context = self._context
        walk = Walk(context, self, self._budget, with_full_projects=True)
        holders = [each.step for each in context.reservations.by_step.values()]
        for holder in sorted(holders, key=by_entry):
            if is_preemptible(holder.queue.priority):
                break
            while step := walk.next(before=(holder.entry.minus_priority,)):
                yield step
            # With a priority above all others, its own reservation does not count against it.
            bound = walk.bound_of(holder)
            if bound and self.wants(holder, bound._replace(priority=limits.PRIORITY + 1)):
                yield holder
        while step := walk.next(before=(limits.PRIORITY + 1,)):
            yield step

    def _ask_for_pass(self, within: float) -> None:
        self.due = min(self.due, self._context.now + within)

    def may_want(self, member: Tenant, summary: Summary) -> bool:
        return any(map(self._may_help, summary.bounds))

    def wants(self, step: PendingStep, bound: Bound) -> bool:
        return self._tasks_to_help(step) > 0 and self._may_help(bound)

    def _may_help(self, bound: Bound) -> bool:
        return not is_preemptible(bound.priority) and self._bounds.may_fit(bound)

    def _tasks_to_help(self, step: PendingStep) -> int:
        return self._grants.tasks_left(step) - self._context.earmarks.by_step.get(step.key, 0)

    # Earmarks.

    def _review_earmarks(self) -> None:
        """Finds each earmark the victims that it lacks, or drops it."""
        context, kept = self._context, []
        for key, name in reversed(list(context.earmarks)):
            step = context.demands.get(*key)
            assert step is not None
            self._note_coming(name, claim_for(step), 1)  # `keep_room` has allocated this
            if self._tasks_to_help(step) < 0:  # one of its tasks has found other room
                self._drop(step, name)
            else:
                kept.append((step, name))
        for step, name in reversed(kept):
            if plan := self._plan(step, name):
                self._carry_out(step, plan)
                self._note_coming(name, claim_for(step), -1)
            else:
                self._drop(step, name)

    def _drop(self, step: PendingStep, node: str) -> None:
        self._context.earmarks.remove(step.key, node)
        self._ask_for_pass(_SOON_SECONDS)  # to give out the room that this pass has kept

    def _earmark_for(self, step: PendingStep) -> None:
        """Earmarks room for as many of the step's tasks as it can. Raises OutOfLooks."""
        context, budget = self._context, self._budget
        plans = self._plans_for(step)
        while plans and self._tasks_to_help(step) > 0:
            if len(context.earmarks) >= _MOST_EARMARKS:
                raise OutOfLooks
            old = heapq.heappop(plans)
            if (plan := self._allowed_plan(step, old.node)) is None:
                continue
            heapq.heappush(plans, plan)
            if plan[:4] <= old[:4]:  # so it is still the best
                self._earmark(step, plan)
            if budget.looks < 0 and self._has_earmarked:
                raise OutOfLooks
        budget.look_at_nodes(len(self._preemptible))
        if budget.looks < 0:
            raise OutOfLooks
        self._bounds.measure()

    def _earmark(self, step: PendingStep, plan: _Plan) -> None:
        context, draws = self._context, self._pools.draws(step.queue.tenant, step.amounts)
        self._carry_out(step, plan)
        context.reservations.note_grant(step, plan.node, draws, context.now)
        context.capacity.allocate(self._nodes[plan.node], claim_for(step), 1)
        context.earmarks.add(step.key, plan.node)
        self._has_earmarked = True
        if not plan.victims:  # the room may be free already
            self._ask_for_pass(_SOON_SECONDS)

    def _carry_out(self, step: PendingStep, plan: _Plan) -> None:
        """Counts the plan's victims as leaving, and has them stopped if they are all ripe."""
        for name, seq, claim, *_ in plan.victims:
            del self._candidates[name][seq]
            self._note_staying(name, claim.source.tenant, claim.amounts, -1)
            self._note_coming(name, claim, 1)
        if plan.ripe_at > self._context.now:
            self.due = min(self.due, plan.ripe_at)
            self._waiting += plan.victims
            self._lacked_until |= dict.fromkeys(plan.lacking, plan.ripe_at)
        else:
            self._to_stop += [(victim, step) for victim in plan.victims]

    # Plans.

    def _plans_for(self, step: PendingStep) -> list[_Plan]:
        """Returns a heap of plans. A large cluster is searched in part, the latest starts first."""

        def last_start(name: str) -> float:
            return self._preemptible[name].last_start if name in self._preemptible else math.inf

        plans, keep = [], self._budget.looks // 2
        for name in sorted(self._searched_nodes(), key=last_start, reverse=True):
            if plan := self._allowed_plan(step, name):
                plans.append(plan)
                if self._budget.looks < keep:
                    break
        heapq.heapify(plans)
        return plans

    def _allowed_plan(self, step: PendingStep, node: str) -> _Plan | None:
        """Returns the best plan on this node, unless a filter or a reservation refuses the step."""
        context, demand = self._context, step.demand
        draws = self._pools.draws(step.queue.tenant, step.amounts)
        is_allowed = (
            context.filter_cache.is_eligible(step, node)
            and context.reservations.allows_on_node(node, demand, step.amounts, context.now)
            and not context.reservations.blocking_pools(draws, demand, context.now)
        )
        return self._plan(step, node) if is_allowed else None

    def _plan(self, step: PendingStep, node: str) -> _Plan | None:
        """Returns the best plan on this node. Victims that are ripe come before a smaller loss."""
        draws, now = self._pools.draws(step.queue.tenant, step.amounts), self._context.now
        needed = *((node, name) for name, _ in step.amounts), *draws
        earliest = max(self._lacked_until.get(each, now) for each in needed)
        if not (lacking := self._lacking(node, step.amounts, draws)):
            return _Plan(earliest, 0, 0, node, [])
        if self._is_short(draws) or not fits(step.amounts, self._most_room(self._nodes[node])):
            return None
        names = sorted(self._preemptible) if lacking.keys() & draws.keys() else [node]
        candidates = [each for name in names for each in self._candidates_on(name).values()]
        self._budget.looks -= 1 + len(candidates) // _CLAIMS_IN_A_LOOK
        ripe = [each for each in candidates if each.task.ripe_at <= now]
        chosen = victims.choose(lacking, ripe) or victims.choose(lacking, candidates)
        assert chosen is not None
        ripe_at = max(earliest, *(each.task.ripe_at for each in chosen))
        loss = sum(each.loss for each in chosen)
        return _Plan(ripe_at, loss, len(chosen), node, [each.task for each in chosen], lacking)

    def _candidates_on(self, node: str) -> dict[int, _Candidate]:
        """Returns the node's tasks that could still become victims, by sequence number."""
        if node not in self._candidates:
            staying = self._preemptible[node].staying.items()
            self._candidates[node] = {seq: self._candidate(node, seq, c) for seq, c in staying}
        return self._candidates[node]

    def _candidate(self, node: str, seq: int, claim: Claim) -> _Candidate:
        frees: dict[Hashable, int] = {(node, name): amount for name, amount in claim.amounts}
        frees.update(self._draws(claim.source.tenant, claim.amounts).items())
        if claim.since is None:  # the announcement of its start will bring another pass
            return victims.Candidate(0, frees, _Victim(node, seq, claim, math.inf, 0))
        cost = self._fair_share.cost(dict(claim.amounts), self._nodes[node].announced.offer)
        ripe_at = claim.since + self._context.reservations.preempt_after
        loss = cost * (self._context.now - claim.since)
        return victims.Candidate(loss, frees, _Victim(node, seq, claim, ripe_at, loss))

    # The coming room.

    def _lacking(self, node: str, amounts: Amounts, draws: Draws) -> dict[Hashable, int]:
        """Returns what the coming room lacks for such a task, by pool or by node and name."""
        free, coming = self._nodes[node].free, self._coming_on[node]
        on_node = {(node, k): n - free[k] - coming[k] for k, n in amounts if k in free}
        in_pools = {p: n - self._pools.left(p) - self._coming_in[p] for p, n in draws.items()}
        return {key: n for key, n in (*on_node.items(), *in_pools.items()) if n > 0}

    def _draws(self, tenant: Tenant, amounts: Amounts) -> Draws:
        return self._pools.draws(self._pools.resolve(tenant), amounts)

    def _note_coming(self, node: str, claim: Claim, sign: int) -> None:
        for name, amount in claim.amounts:
            self._coming_on[node][name] += sign * amount
        for pool, amount in self._draws(claim.source.tenant, claim.amounts).items():
            self._coming_in[pool] += sign * amount

    def _note_staying(self, node: str, tenant: Tenant, amounts: Amounts, sign: int) -> None:
        for name, amount in amounts:
            self._staying_on[node][name] += sign * amount
        for pool, amount in self._draws(tenant, amounts).items():
            self._staying_in[pool] += sign * amount

    def _searched_nodes(self) -> list[str]:
        """Returns the nodes with victims. If victims hold pools, any vacant node may do as well."""
        others = self._context.capacity.vacant if self._staying_in + self._coming_in else ()
        return sorted(self._context.filter_cache.bits.keys() & {*self._preemptible, *others})

    def _most_room(self, node: NodeCapacity) -> Mapping[str, int]:
        """Returns the node's coming room, if all of its preemptible tasks were to leave."""
        coming, staying = self._coming_on[node.name], self._staying_on[node.name]
        return {name: free + coming[name] + staying[name] for name, free in node.free.items()}

    def _is_short(self, draws: Draws) -> bool:
        """Says whether a pool would lack room even if all of its preemptible tasks left."""
        return any(
            amount > self._pools.left(pool) + self._coming_in[pool] + self._staying_in[pool]
            for pool, amount in draws.items()
        )
