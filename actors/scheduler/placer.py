"""All of placement's state, behind the one object that the scheduler actor talks to."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from actors.model.demand import Capacity, Demand, Found, Ran, StepKey
from actors.model.effects import Effect, SetTimer, TellJob, TellNode
from actors.model.messages import Grant, Now, NowhereLeft, Reclaim
from actors.model.records import AdvanceReservation, Attempt, Spending, UsageRecord
from actors.model.settings import SchedulerSettings
from actors.scheduler.barriers import Barriers
from actors.scheduler.budgets import Budgets
from actors.scheduler.calendar import Calendar
from actors.scheduler.capacity import ClusterCapacity
from actors.scheduler.fair_share import FairShare
from actors.scheduler.families import Families
from actors.scheduler.placement import late_launches
from actors.scheduler.placement.backlog import Backlogs
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.dead_ends import DeadEnds
from actors.scheduler.placement.earmarks import Earmarks
from actors.scheduler.placement.filter_cache import FilterCache
from actors.scheduler.placement.grants import Grants
from actors.scheduler.placement.kept_room import keep_room
from actors.scheduler.placement.lineup import Lineup
from actors.scheduler.placement.main_pass import MainPass
from actors.scheduler.placement.order import QueueOrder
from actors.scheduler.placement.preemption import Preemption
from actors.scheduler.placement.reservations import Reservations
from actors.scheduler.placement.sweep import Sweep
from actors.scheduler.pools import CLUSTER, Pool, Pools
from actors.scheduler.queue import DemandQueue, TaskKind
from actors.scheduler.why import warnings
from actors.scheduler.why.advice import DrainKinds
from actors.scheduler.why.explain import Explainer
from actors.scheduler.why.obstacles import find_obstacle, waits_for_calendar
from actors.scheduler.why.start_times import StartTimes
from broker.protocol import limits
from broker.protocol.ids import JobId
from broker.protocol.specs import JobSpec
from broker.protocol.states import Reason
from broker.protocol.views import ResourceInfo, Waiting, when

# While anything runs, usage is stored and reservations are reviewed this often. While anything
# waits for a date, a step of the wall clock is noticed this soon.
_UPKEEP_SECONDS = 10.0
_CLOCK_STEP = 1.0  # seconds; a smaller change in the distance between the clocks is noise
# A forecast that took many looks is reused for a while, so that clients who poll cannot take up the
# scheduler's time.
_CHEAP_FORECAST, _FORECAST_KEPT = 2_000, 2.0


class _Forecast(NamedTuple):
    starts: dict[StepKey, float]
    made: float
    is_costly: bool


class Placer:
    """Matches the tasks that jobs want to start with the capacity that nodes have."""

    def __init__(
        self,
        settings: SchedulerSettings,
        usage: Iterable[UsageRecord],
        booked: Iterable[AdvanceReservation],
        spending: Iterable[Spending],
    ) -> None:
        self.settings = settings
        self.pools = Pools(settings)
        self.queue = DemandQueue(self.pools.resolve)
        self.capacity = ClusterCapacity(self.pools)
        self.calendar = Calendar(booked)
        self.budgets = Budgets(settings.projects, spending)
        self.fair_share = FairShare(settings, usage)
        self.filter_cache = FilterCache(settings, self.calendar)
        self._barriers = Barriers(settings, self.calendar, self.budgets)
        self.reservations = Reservations(
            self.queue,
            self.capacity,
            self.pools,
            self.filter_cache,
            self._barriers,
            settings.scheduling.preempt_after,
        )
        self.earmarks = Earmarks()
        self._lineup = Lineup(self.queue, self.pools, self.fair_share, self.budgets)
        self._families = Families()
        self._dead_ends = DeadEnds(self.queue, self.filter_cache)
        self._needs_sweep = False  # something may have changed since the last sweep began
        self._sweep: Sweep | None = None  # set while a sweep has to go on in the next pass
        self._upkeep_at = 0.0  # when the actor is to be woken for `upkeep`, if that is still ahead
        self._preempt_at = math.inf  # when preemption needs a pass
        self._has_rolled_back = False  # since the last pass
        self._may_have_late_launches = False  # the next pass is to look for them
        self._wall_lead = math.inf  # how far the wall clock was ahead of the steady one
        # These two are dropped at every announcement and every pass, unless the forecast is costly.
        self._explainer: Explainer | None = None
        self._forecast: _Forecast | None = None

    # Announcements.

    def update_demand(self, demand: Demand, now: Now) -> None:
        self.queue.update(demand, now.steady)
        self.pools.note_asked(self.pools.resolve(demand.tenant), demand.needs.amounts)
        self._dead_ends.note_demand(demand)
        self._note_change()  # even at a count of 0: the step may have been a backlog's rival

    def withdraw_job(self, job: JobId) -> None:
        self.queue.withdraw(job)
        self._note_change()

    def update_node(self, node: str, capacity: Capacity | None, now: Now) -> list[Effect]:
        """Takes a node's announcement. None withdraws the node."""
        version, before = self.filter_cache.version, self.capacity.announced(node)
        self.filter_cache.update_node(node, before, capacity)
        if version != self.filter_cache.version:
            self._dead_ends.note_new_table()
            if self._sweep:
                self._sweep.give_up_node(node)
        if capacity and (before is None or self._has_rolled_back):
            self.earmarks.restore(capacity)
        self._lineup.note_use(self.capacity.update(node, capacity))
        self._lineup.note_use(self.fair_share.update_node(node, capacity, now.steady))
        self.budgets.update_node(node, capacity)
        self._families.update_node(node, capacity)
        self._note_change()
        if capacity and before is None and self.calendar.stored:
            # After a restart, the node's first heartbeat is answered before the first pass.
            self.follow_time(now)
            return [*late_launches.recalls([capacity], self.calendar), *self._plan_upkeep(now)]
        return self._plan_upkeep(now)

    def charge(self, spending: Spending) -> None:
        self.budgets.charge(spending)
        self._note_change()

    def roll_back(self, booked: Sequence[AdvanceReservation], spending: Iterable[Spending]) -> None:
        """Goes back to what the journal holds, of the things that are not announced again."""
        self.budgets.set_charges(spending)
        self._has_rolled_back = True
        if self.calendar.replace(booked):
            self.note_new_rules()

    def follow_time(self, now: Now) -> None:
        """Brings the calendar and the budgets up to date. Call it before reading either."""
        lead = now.wall - now.steady
        if was_set := abs(lead - self._wall_lead) > _CLOCK_STEP:
            self._wall_lead = lead
        has_passed_a_date = self.calendar.advance(now.wall) or was_set
        if has_new_budgets := self.budgets.review(now, clock_was_set=was_set):
            self._lineup.note_new_budgets()
        if has_new_budgets or (has_passed_a_date and self.calendar.stored):
            self.note_new_rules()

    def note_new_rules(self) -> None:
        """Has every step judged again, because the calendar or the spent budgets have changed."""
        self.filter_cache.forget()
        self._sweep = self._forecast = None
        self._may_have_late_launches = True
        self._note_change()

    def record_run(self, ran: Ran) -> None:
        self._families.learn(ran)

    # Decisions.

    @property
    def needs_pass(self) -> bool:
        return self._needs_sweep or self._sweep is not None or self._dead_ends.is_behind

    def place(self, now: Now) -> list[Effect]:
        """Runs one pass. Returns its grants and its orders, and tells jobs that have no node left.

        If the pass leaves work undone, it sets a timer that is due at once.
        """
        self.follow_time(now)
        self._forget_answers()
        effects: list[Effect] = [
            TellJob(step.entry.job, NowhereLeft(step.entry.step)) for step in self._dead_ends.find()
        ]
        if self._may_have_late_launches:
            effects += self._recall_late_launches()
        self._may_have_late_launches = self._has_rolled_back = False
        self.reservations.review(now.steady)
        if self.reservations.loosened > -math.inf:  # the steps that were passed may fit now
            self._sweep = None
        self._needs_sweep &= self._sweep is not None
        sweep, self._sweep, self._preempt_at = self._sweep or Sweep(), None, math.inf
        may_recall = self.capacity.backlogged and self.capacity.vacant
        if self.queue.by_member or self.earmarks or may_recall:
            effects += self._give_out(sweep, now)
        effects += [*self._plan_upkeep(now), *self._timers()]
        return [*effects, SetTimer(now.steady)] if self.needs_pass else effects

    def _give_out(self, sweep: Sweep, now: Now) -> list[Effect]:
        context = self._context(now)
        self._lineup.refresh(context.order)
        grants, effects = Grants(context, self.fair_share), list[Effect]()
        if self.earmarks:
            keep_room(context, grants)
        if not MainPass(context, grants, sweep).run():
            self._sweep = sweep
        elif not grants.is_full:
            if self.earmarks or (self.capacity.preemptible and self.queue.not_preemptible):
                preempting = Preemption(context, grants, self.fair_share)
                effects += preempting.run()
                self._preempt_at = preempting.due
            backlogs = Backlogs(context, grants, self._families)
            effects += [TellNode(node, recall) for node, recall in backlogs.recalls()]
            backlogs.fill()
        self._needs_sweep |= grants.is_full
        self.capacity.undo_allocations()
        for step, node, tasks in grants.decisions():
            self._families.note_grant(node, step)
            demand = step.demand
            effects.append(TellJob(demand.job, Grant(demand.step, node, tasks)))
        return effects

    def reclaim(self, found: Found) -> list[Effect]:
        """Lets lost attempts go on, now that their node is back, if the pools still have room.

        While an attempt was lost, its licences or its share of a limit may have gone to another.
        """
        pools, wanted = self.pools, Counter[Pool]()
        by_job: dict[JobId, list[tuple[Attempt, int]]] = defaultdict(list)
        for attempt, generation, claim in found.attempts:
            draws = pools.draws(pools.resolve(claim.source.tenant), claim.amounts) if claim else {}
            if not pools.short({pool: wanted[pool] + amount for pool, amount in draws.items()}):
                wanted.update(draws)
                by_job[attempt.job].append((attempt, generation))
        return [TellJob(job, Reclaim(found.node, each)) for job, each in by_job.items()]

    def upkeep(self, now: Now) -> list[Effect]:
        """Asks for a pass if time has brought a reason for one, and stores usage now and then."""
        self.follow_time(now)
        if now.steady >= self._preempt_at:
            self._needs_sweep, self._preempt_at = True, math.inf
        if now.steady < self._upkeep_at:
            return [SetTimer(self._upkeep_at), *self._timers()]
        self._needs_sweep |= bool(self.reservations.by_step) and bool(self._upkeep_at)
        self._upkeep_at = 0
        recalls, saves = self._recall_late_launches(), self.fair_share.save(now.steady)
        return [*recalls, *saves, *self._plan_upkeep(now), *self._timers()]

    def save_usage(self, now: Now) -> list[Effect]:
        return [*self.fair_share.save(now.steady)]

    # Questions.

    @property
    def node_count(self) -> int:
        return len(self.capacity.nodes)

    def explain(
        self, demand: Demand, now: Now, *, full: bool = False, drain_kind: DrainKinds | None = None
    ) -> Waiting:
        """Returns why the step waits. With `full`, it lists the nodes that each rule refuses."""
        self.follow_time(now)
        if self._explainer is None or self._explainer.now != now.steady:
            context = self._context(now)
            self._lineup.refresh(context.order)
            self._explainer = Explainer(context)
        return self._explainer.explain(demand, full=full, drain_kind=drain_kind)

    def forecast_start(self, demand: Demand, now: Now) -> datetime | None:
        """Returns when the step's next task should start, if the time limits tell."""
        self.follow_time(now)
        known, key = self._forecast, (demand.job, demand.step)
        if not known or now.steady - known.made > _FORECAST_KEPT * known.is_costly:
            times = StartTimes(self._context(now))
            known = self._forecast = _Forecast(
                times.starts, now.steady, times.looks > _CHEAP_FORECAST
            )
        wait = known.starts.get(key, math.inf) - now.steady
        return when(now.wall + max(wait, 0)) if wait < limits.SECONDS else None

    def waiting_reason(self, kind: TaskKind, now: Now) -> Reason:
        """Returns the reason that `explain` would give, as far as all such tasks share it.

        Whatever depends on the order or on reservations is counted as `resources`.
        """
        self.follow_time(now)
        obstacle = find_obstacle(kind, self._context(now))
        return obstacle.reason if obstacle else Reason.RESOURCES

    def waits_for_calendar(self, kind: TaskKind, now: Now) -> bool:
        """Says whether such tasks lack a node only because of an advance reservation."""
        self.follow_time(now)
        return waits_for_calendar(kind, self._context(now))

    def warnings(self, spec: JobSpec, owner: str, now: Now) -> tuple[str, ...]:
        """Returns the warnings for a job that has been completed with the site's defaults."""
        self.follow_time(now)
        explain = partial(self.explain, now=now, full=True)
        waits = warnings.about_waiting(spec, owner, self._context(now), explain)
        return (*warnings.about_options(spec), *waits)

    def cluster_resources(self) -> tuple[ResourceInfo, ...]:
        return tuple(
            ResourceInfo(name=name, total=total, allocated=self.pools.in_use[CLUSTER, name])
            for name, total in sorted(self.pools.cluster_resources.items())
        )

    def _recall_late_launches(self) -> list[TellNode]:
        nodes = (node.announced for node in self.capacity.nodes.values())
        return late_launches.recalls(nodes, self.calendar)

    def _note_change(self) -> None:
        self._needs_sweep = True
        self._forget_answers()

    def _forget_answers(self) -> None:
        self._explainer = None
        if self._forecast and not self._forecast.is_costly:
            self._forecast = None

    def _context(self, now: Now) -> PlacementContext:
        reserve_after = self.settings.scheduling.reserve_after
        order = QueueOrder(self.queue, self.pools, self.fair_share, reserve_after, now.steady)
        lasting = self.queue, self.capacity, self.pools, self.filter_cache, self.reservations
        rules = self._barriers, self.earmarks, self._lineup
        return PlacementContext(*lasting, *rules, order, now.steady)

    def _plan_upkeep(self, now: Now) -> list[Effect]:
        waits_for_a_date = self.calendar.coming or self.budgets.spent
        if self._upkeep_at > now.steady or not (self.fair_share.unsaved or waits_for_a_date):
            return []
        self._upkeep_at = now.steady + _UPKEEP_SECONDS
        return [SetTimer(self._upkeep_at)]

    def _timers(self) -> list[SetTimer]:
        """Returns the timers for the next preemption, and for the next date that opens a way."""
        date = min(
            self.calendar.next_change, self.budgets.month.end if self.budgets.spent else math.inf
        )
        timers = SetTimer(self._preempt_at), SetTimer(date, on_wall=True)
        return [timer for timer in timers if timer.at < math.inf]
