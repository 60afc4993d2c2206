"""The reserve stage: keeps room for a task that smaller tasks would otherwise pass for ever.

A reservation is for one task of a step. It holds the task's pools and, once those have enough left,
a node. No two reservations share a node or a pool, so none waits for another.

A reservation *binds* every other step of the same or a lower priority. A bound task may still be
*backfilled* into the reserved room, if it will be gone before the reserved task starts or takes
only what that task will leave over.

A reservation lasts until its task starts or no longer waits as it did. It does not follow fair
share, because each change of order would then undo it.

These are not the *advance* reservations that administrators make, which are in `calendar.py`.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from actors.model.demand import Amounts, Capacity, Claim, Demand, StepKey, is_preemptible
from actors.scheduler.barriers import Barriers
from actors.scheduler.capacity import ClusterCapacity
from actors.scheduler.placement import forecast
from actors.scheduler.placement.filter_cache import FilterCache
from actors.scheduler.placement.filters import fits
from actors.scheduler.placement.ranking import score_for_reservation
from actors.scheduler.pools import Draws, Pool, Pools
from actors.scheduler.queue import DemandQueue, PendingStep

_MOST_PER_USER = 4
# The choice of node is reviewed after this many seconds, and then at doubling intervals. So in the
# end a reservation stays on one node for long enough to outlast any task there.
_FIRST_REVIEW = 30.0
_MAX_SLIP = 5.0  # if the foreseen start slips by more seconds than this, the node is reviewed now
_ANY_LIMIT = 1e18  # longer than any time limit, but shorter than having none

_Part = tuple[dict[str, int], dict[str, int], list[Claim]]  # as the functions of `forecast` take it


@dataclass(slots=True)
class Outlook:
    """When a reserved task will start, and what may be backfilled until then."""

    start: float  # at the latest; infinite if it waits for a task that has no time limit
    gap: float  # a task that lasts no longer than this may take any of the reserved room
    spare_on_node: dict[str, int]  # what longer tasks may take
    spare_in_pools: dict[Pool, int]
    unexamined: set[Pool]  # their spare amounts leave out what ends before the start


@dataclass(slots=True, eq=False)
class Reservation:
    """The pools and the node that are kept for one task of a step."""

    step: PendingStep
    draws: Draws
    node: str | None = None  # None while it waits for its pools, or finds no node to hold
    promised_start: float = math.inf  # as foreseen when the node was last chosen
    review_at: float = 0
    review_interval: float = _FIRST_REVIEW
    last_seen: Capacity | None = field(default=None, repr=False)  # its node, at the last pass
    # Caches `Reservations.outlook` for one pass or explanation, less what has been backfilled.
    outlook: Outlook | None = field(default=None, repr=False)

    def binds(self, demand: Demand) -> bool:
        own = self.step.demand
        return demand.priority <= own.priority and (demand.job, demand.step) != self.step.key


class Reservations:
    """Every reservation, and the rules for making, moving and backfilling them."""

    def __init__(
        self,
        demands: DemandQueue,
        capacity: ClusterCapacity,
        pools: Pools,
        filter_cache: FilterCache,
        barriers: Barriers,
        preempt_after: float,
    ) -> None:
        self._demands, self._capacity, self._pools = demands, capacity, pools
        self._filter_cache, self._barriers = filter_cache, barriers
        self.preempt_after = preempt_after
        self.by_step: dict[StepKey, Reservation] = {}  # all reservations
        self.by_node: dict[str, Reservation] = {}  # all and only those that hold a node
        self.by_pool: dict[Pool, Reservation] = {}  # each one, under every pool that it draws on
        # The highest priority of any reservation that may have left more room to others since the
        # main pass last reset this. Steps that were refused because of it need another look.
        self.loosened = -math.inf

    # Making, reviewing and releasing.

    def make(self, step: PendingStep, now: float, *, even_if_unforeseeable: bool) -> bool:
        """Tries to reserve room for a task that is about to be passed. Returns whether it did.

        The new reservation takes its pools and its node from any that have a lower priority.
        """
        demand = step.demand
        new = Reservation(step, self._pools.draws(step.queue.tenant, step.amounts))
        rivals = [self.by_pool[pool] for pool in new.draws if pool in self.by_pool]
        own = [r for r in self.binding(demand) if r.step.demand.owner == demand.owner]
        if len(own) >= _MOST_PER_USER or any(rival.binds(demand) for rival in rivals):
            return False
        if not self._pools.short(new.draws):
            new.node = self._best_node(new, now)
            if new.node is None:
                return False
        new.promised_start = self._foresee(new, now).start
        new.review_at = now + new.review_interval
        if new.promised_start == math.inf and not even_if_unforeseeable:
            step.unforeseeable = True
            return False
        for rival in rivals:
            self.release(rival.step.key)
        self.by_step[step.key] = new
        self.by_pool |= dict.fromkeys(new.draws, new)
        node, new.node = new.node, None  # it does not hold the node until `_move` says so
        self._move(new, node, now)
        return True

    def review(self, now: float) -> None:
        """Releases or moves reservations, to follow what has changed since the last pass."""
        for each in list(self.by_step.values()):
            each.outlook = None
            old, step = each.step, self._demands.get(*each.step.key)
            if (
                step is None
                or _asked(step) != _asked(old)
                or not self._filter_cache.nodes_for(step)
                or self._barriers.find(step.queue.tenant, step.queue.shape.needs)
            ):
                self.release(old.key)
            else:
                each.step = step
        for each in list(self.by_step.values()):
            if each.step.key in self.by_step:  # unless a higher priority has just taken its node
                self._review_node(each, now)

    def note_grant(self, step: PendingStep, node: str, draws: Draws, now: float) -> None:
        """Accounts for a task that is about to be granted. Call it before the task is allocated.

        The step's own reservation ends. A backfilled task that may outlast the gap uses up some of
        what was spare.
        """
        demand = step.demand
        self.release(step.key)
        for reservation in filter(None, (self.by_node.get(node), *map(self.by_pool.get, draws))):
            if not reservation.binds(demand):
                reservation.outlook = None
                self._note_loosened(reservation)
        if (here := self.on_node(node, demand)) and self._outlasts(demand, here, now):
            _deduct(step.amounts, self.outlook(here, now).spare_on_node)
        for reservation, pool in self.on_pools(draws, demand):
            if self._outlasts(demand, reservation, now):
                self.outlook(reservation, now).spare_in_pools[pool] -= draws[pool]

    # What the reservations leave to other tasks.

    def binding(self, demand: Demand) -> Iterator[Reservation]:
        return (each for each in self.by_step.values() if each.binds(demand))

    def on_node(self, node: str, demand: Demand) -> Reservation | None:
        """Returns the node's reservation, if it binds this demand."""
        reservation = self.by_node.get(node)
        return reservation if reservation and reservation.binds(demand) else None

    def on_pools(self, draws: Draws, demand: Demand) -> Iterator[tuple[Reservation, Pool]]:
        """Yields each pool's reservation, if it binds this demand, with that pool."""
        for pool in draws:
            if (reservation := self.by_pool.get(pool)) and reservation.binds(demand):
                yield reservation, pool

    def allows_on_node(self, node: str, demand: Demand, amounts: Amounts, now: float) -> bool:
        """Says whether no reservation keeps the task from this node."""
        if (reservation := self.on_node(node, demand)) is None:
            return True
        spare = self.outlook(reservation, now).spare_on_node
        return not self._outlasts(demand, reservation, now) or fits(amounts, spare)

    def blocking_pools(self, draws: Draws, demand: Demand, now: float) -> list[Reservation]:
        """Returns the reservations that keep the task from a pool."""
        return [
            reservation
            for reservation, pool in self.on_pools(draws, demand)
            if self._outlasts(demand, reservation, now)
            and not self.pool_can_spare(reservation, pool, draws[pool], now)
        ]

    def stay(self, priority: int, max_duration: float) -> float:
        """Returns how long such a task can keep its room from a task that is not preemptible."""
        return min(max_duration, self.preempt_after) if is_preemptible(priority) else max_duration

    def as_seen_by(self, priority: int, claims: Iterable[Claim]) -> list[Claim]:
        """Returns the claims, each lasting as long as it can keep a task of this priority out."""
        if is_preemptible(priority) or not self._capacity.preemptible:
            return list(claims)
        return [
            c._replace(max_duration=self.stay(c.source.priority, c.max_duration)) for c in claims
        ]

    def _outlasts(self, demand: Demand, reservation: Reservation, now: float) -> bool:
        duration = demand.max_duration
        if not is_preemptible(reservation.step.queue.priority):
            duration = self.stay(demand.priority, duration)
        return duration > self.outlook(reservation, now).gap

    def outlook(self, reservation: Reservation, now: float) -> Outlook:
        reservation.outlook = reservation.outlook or self._foresee(reservation, now)
        return reservation.outlook

    def forget_outlooks(self) -> None:
        for reservation in self.by_step.values():
            reservation.outlook = None

    def pool_can_spare(self, reservation: Reservation, pool: Pool, amount: int, now: float) -> bool:
        """Says whether a task that outlasts the gap may take this much of a reserved pool."""
        outlook = self.outlook(reservation, now)
        if amount > outlook.spare_in_pools[pool] and pool in outlook.unexamined:
            outlook.unexamined.remove(pool)
            spare = forecast.spare_at(outlook.start, *self._pool_part(reservation, pool), now)
            outlook.spare_in_pools[pool] = spare[pool[1]]
        return amount <= outlook.spare_in_pools[pool]

    def _foresee(self, reservation: Reservation, now: float) -> Outlook:
        # Finding a pool's claims takes a look at every node, so that waits until it matters.
        short = self._pools.short(reservation.draws)
        parts = [self._pool_part(reservation, pool) for pool in short]
        if node := self._capacity.nodes.get(reservation.node or ""):
            claims = self.as_seen_by(reservation.step.queue.priority, node.claims())
            parts.append((dict(reservation.step.amounts), node.free, claims))
        start = max((forecast.latest_start(*part, now) for part in parts), default=now)
        spares = [forecast.spare_at(start, *part, now) for part in parts]
        on_node = spares.pop() if node else {}
        in_pools = {pool: self._pools.left(pool) - n for pool, n in reservation.draws.items()}
        in_pools |= {pool: each[pool[1]] for pool, each in zip(short, spares, strict=True)}
        unexamined = in_pools.keys() - short
        return Outlook(start, min(start - now, _ANY_LIMIT), on_node, in_pools, unexamined)

    def _pool_part(self, reservation: Reservation, pool: Pool) -> _Part:
        claims = self.as_seen_by(reservation.step.queue.priority, self._capacity.claims_on(pool))
        return {pool[1]: reservation.draws[pool]}, {pool[1]: self._pools.left(pool)}, claims

    # Choosing the node.

    def _review_node(self, reservation: Reservation, now: float) -> None:
        step = reservation.step
        if reservation.node and not self._filter_cache.is_eligible(step, reservation.node):
            self._move(reservation, None, now)
        if reservation.node is None:
            if not self._pools.short(reservation.draws):
                self._move(reservation, self._best_node(reservation, now), now)
                if reservation.node is None and not reservation.draws:  # it holds nothing
                    self.release(step.key)
            return
        announced = self._capacity.announced(reservation.node)
        has_changed, reservation.last_seen = reservation.last_seen is not announced, announced
        if now >= reservation.review_at:
            reservation.review_interval *= 2
        elif not (has_changed and self._has_slipped(reservation, now)):
            return
        self._move(reservation, self._best_node(reservation, now) or reservation.node, now)

    def _has_slipped(self, reservation: Reservation, now: float) -> bool:
        start = self.outlook(reservation, now).start
        return start > max(reservation.promised_start, now) + _MAX_SLIP

    def _best_node(self, reservation: Reservation, now: float) -> str | None:
        """Returns the node where the task can start soonest, or None if it may hold no node."""
        step, cache = reservation.step, self._filter_cache
        eligible = cache.eligible(step.queue.shape).names
        # Tasks that compete for the same nodes reserve at most half, so that the rest keep working.
        competing = sum(
            each.node in eligible and cache.eligible(each.step.queue.shape).names >= eligible
            for each in self.binding(step.demand)
        )
        if 2 * competing >= len(eligible) and reservation.node is None:
            return None
        seen = partial(self.as_seen_by, step.queue.priority)
        scores = (
            score_for_reservation(step, node, seen(node.claims()), reservation.node, now)
            for node in map(self._capacity.nodes.__getitem__, eligible)
            if cache.is_eligible(step, node.name) and not self.on_node(node.name, step.demand)
        )
        best = min(scores, default=None)
        return best.node if best else None

    def _move(self, reservation: Reservation, node: str | None, now: float) -> None:
        if reservation.node:
            del self.by_node[reservation.node]
            if node != reservation.node:
                self._note_loosened(reservation)
        reservation.node, reservation.outlook = node, None
        if node:
            if lower := self.by_node.get(node):
                self.release(lower.step.key)
            self.by_node[node] = reservation
            reservation.promised_start = self.outlook(reservation, now).start
            reservation.review_at = now + reservation.review_interval

    def release(self, key: StepKey) -> None:
        if reservation := self.by_step.pop(key, None):
            self._note_loosened(reservation)
            for pool in reservation.draws:
                del self.by_pool[pool]
            if reservation.node:
                del self.by_node[reservation.node]

    def _note_loosened(self, reservation: Reservation) -> None:
        self.loosened = max(self.loosened, reservation.step.queue.priority)


def _asked(step: PendingStep) -> object:
    return step.amounts, step.queue.priority, step.queue.tenant


def _deduct(amounts: Amounts, spare: dict[str, int]) -> None:
    for name, amount in amounts:
        if name in spare:
            spare[name] -= amount
