"""The checks of a shared cluster: limits, budgets, windows and preemption.

They go by what the simulated processes did, and by when the journal recorded each grant and each
preemption. They share no code with placement.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from actors.model.effects import SaveAssignments, SaveReservation
from actors.model.records import Assignment
from actors.model.settings import SchedulerSettings
from broker.protocol.ids import HOOK_STEPS
from tests.simulation import idle
from tests.simulation.keeper import Process
from tests.simulation.world import Witness

LOOK_EVERY = 0.5  # seconds between two looks for room that should have been used
_SLACK = 0.05  # for messages on their way
_BUDGET_SLACK = 1  # CPU-seconds or GPU-seconds
_LATEST_LAUNCH = 12  # seconds after a grant; see "Late launches" in docs/placement.md
_MOST_IDLE_PASSES = 30  # with no request, no fault and no change to any attempt between them
_BUDGETS = {"cpu_hours": "max_cpus", "gpu_hours": "max_gpus"}


@dataclass(eq=False)
class Grant:
    """An attempt that the scheduler has sent to a node, and what became of it."""

    node: str
    attempt: Assignment  # as it was last stored
    at: float
    date: float  # on the scheduler's wall clock
    windows: list  # those on its node that had not ended
    # When it was last counted against the limits, which a reclaim does again, and by which.
    counted: tuple[float, SchedulerSettings]
    process: Process | None = None
    reported_at: float = math.inf  # when the scheduler learned of its start
    dropped_at: float = math.inf
    was_lost: bool = False
    preempted_at: float | None = None
    holder: idle.Holder = field(init=False)

    def __post_init__(self):
        self.holder = idle.Holder.of(self.node, self.attempt)

    @property
    def step(self):
        return self.attempt.attempt[:2]

    def __str__(self):
        return f"{self.attempt.attempt.task} on {self.node}, granted at {self.at:.2f},"


class SharedChecks(Witness):
    """Checks each commit, each start and each signal, and looks at the whole cluster regularly.

    The run tells it of whatever excuses something: `note_fault`, `note_request` and `note_rules`.
    """

    def __init__(self, world, seed, month_end):
        self._world, self._seed, self._month_end = world, seed, month_end
        self.tally = Counter()  # what has happened, so that a test can see that it is exercised
        self.grants = {}  # by node and sequence number
        self._alive = []  # the grants whose processes have started, and were alive at the last look
        self._out_of_time = set()  # processes
        self._windows = {}
        self._new_victims = []
        self._setup_granted_at = None
        self._owed = defaultdict(list)  # by step, the victims whose room it has yet to start in
        self._idle = set()  # the steps that could have started at the last look
        self._could_preempt_since = {}  # by step
        self._idle_passes = 0
        self._failure = None  # the first
        self.stopped_by_users = set()  # jobs
        self.harmed = set()  # the nodes that a fault has been aimed at
        self.has_bad_weather = False
        self._calm_from = 0  # by then the cluster has got over every fault so far
        self._rules_changed_at = 0
        world.witness, world.after_each_step = self, self.raise_failure
        world.later(LOOK_EVERY, self._look)

    def require(self, holds, what):
        if not (holds or self._failure):
            self._failure = f"seed {self._seed}, at {self._world.now:.2f}: {what()}"

    def raise_failure(self):
        """Checks run within the scheduler too, which would survive their exceptions as bugs."""
        self._check_new_victims()
        assert not self._failure, self._failure

    # What the run tells.

    def note_fault(self, seconds, *, keeps_earmarks=False):
        """Excuses waiting for this long. Most faults also excuse a preemption that buys nothing."""
        self._calm_from = max(self._calm_from, self._world.now + seconds)
        if not keeps_earmarks:
            self.note_rules(seconds)

    def note_rules(self, seconds=0):
        """Notes that a task for which room is being freed may no longer be allowed to use it."""
        self._rules_changed_at = max(self._rules_changed_at, self._world.now + seconds)

    def note_request(self, job=None):
        self._idle_passes = 0
        for step in [each for each in self._owed if each[0] == job]:
            del self._owed[step]

    def note_pass(self):
        self._idle_passes = self._idle_passes + 1 if self._is_calm else 0
        self.require(self._idle_passes <= _MOST_IDLE_PASSES, lambda: "the passes spin")

    @property
    def _is_calm(self):
        return self._world.now > self._calm_from

    # Commits.

    def committed(self, writes):
        added = {}
        for write in writes:
            if isinstance(write, SaveReservation):
                self._windows.pop(write.name, None)
                added[write.name] = write.reservation
                self.note_rules()
        changes = [
            (write.node, seq, attempt)
            for write in writes
            if isinstance(write, SaveAssignments)
            for seq, attempt in write.assignments.items()
        ]
        for node, seq, attempt in sorted(changes, key=lambda each: each[2] is not None):
            self._idle_passes = 0
            if attempt and (node, seq) not in self.grants:
                self._note_grant(node, attempt)
            if grant := self.grants.get((node, seq)):
                self._note_change(grant, attempt)
        self._windows |= {name: each for name, each in added.items() if each}

    def _note_grant(self, node, attempt):
        world, date = self._world, self._world.clock().wall
        windows = [
            w for w in self._windows.values() if w.end > date and node in (w.nodes or [node])
        ]
        grant = Grant(node, attempt, world.now, date, windows, (world.now, world.settings))
        self.grants[node, attempt.seq] = grant
        self._could_preempt_since.pop(grant.step, None)
        self._idle.discard(grant.step)
        if grant.step[1] in HOOK_STEPS:
            self._setup_granted_at = world.now
        for key in self._spent_budgets(grant.holder, self._least_use, _BUDGET_SLACK):
            self.require(False, lambda key=key: f"{grant} is beyond its project's {key}")

    def _note_change(self, grant, attempt):
        world = self._world
        if attempt is None:
            grant.dropped_at = world.now
            return
        if grant.attempt.lost and not attempt.lost:
            grant.counted = world.now, world.settings
        grant.attempt, grant.was_lost = attempt, grant.was_lost or attempt.lost
        if attempt.start:
            grant.reported_at = min(grant.reported_at, world.now)
        if attempt.preempted_for and grant.preempted_at is None:
            grant.preempted_at = world.now
            self._new_victims.append(grant)

    # Budgets.

    def _spent_budgets(self, holder, seconds_of, slack):
        """Yields the budgets that such a task draws on, and that are spent by more than `slack`."""
        world, name = self._world, holder.tenant.project
        month_began = self._month_end if world.now >= self._month_end else 0
        for key, counted in _BUDGETS.items():
            hours = getattr(world.settings.projects.get(name), key, None)
            if hours is not None and holder.amounts[counted]:
                used = sum(
                    each.holder.amounts[counted] * max(seconds_of(each, month_began), 0)
                    for each in self.grants.values()
                    if each.process and each.attempt.project == name
                )
                if used >= hours * 3600 + slack:
                    yield key

    def _least_use(self, grant, month_began):
        """Returns the seconds that the scheduler must know of. A lost attempt may cost nothing."""
        process, now = grant.process, self._world.now
        if grant.node in self.harmed and (grant.was_lost or not process.completed):
            return 0
        if grant.dropped_at <= now:
            return process.ran - max(month_began - process.started, 0)
        return now - max(grant.reported_at, month_began)

    def _most_use(self, grant, month_began):
        return min(grant.dropped_at, self._world.now) - max(grant.process.started, month_began)

    def _may_be_held_by_budget(self, holder):
        return any(self._spent_budgets(holder, self._most_use, -_BUDGET_SLACK))

    # Processes.

    def _grant_of(self, process):
        return self.grants[process.node, process.keeper.run.item.seq]

    def started(self, process):
        grant, step = self._grant_of(process), process.keeper.run.launch.step
        grant.process = process
        self._alive.append(grant)
        self._check_limits(grant)
        self.tally["start"] += 1
        offer = process.keeper.machine.offer
        is_at_home = idle.is_in_partition(offer, step.partition, self._world.settings)
        self.require(is_at_home, lambda: f"{grant} is outside its partition")
        if step.reservation:
            self.tally["start in a reservation"] += 1
            own = [w for w in grant.windows if w.name == step.reservation and w.begin <= grant.date]
            is_admitted = any(
                grant.attempt.owner in w.users or step.project in w.projects for w in own
            )
            self.require(is_admitted, lambda: f"{grant} is outside its reservation")
        if step.name not in HOOK_STEPS:
            self._pay_back(grant)

    def thawed(self, process):
        self._check_limits(self._grant_of(process))

    def _check_limits(self, grant):
        """A limit holds as it was when the latest of the tasks that it counts was granted."""
        running = [each for each in self._alive if each.process.runs]
        for scope, name, _ in idle.limits_on(self._world.settings, *grant.holder.tenant):
            counted = [
                each
                for each in running
                if each.holder.amounts[name] and idle.is_within(each.holder.tenant, scope)
            ]
            if grant in counted:
                _, settings = max((each.counted for each in counted), key=lambda each: each[0])
                limits = idle.limits_on(settings, *grant.holder.tenant)
                most = next((n for *of, n in limits if of == [scope, name]), math.inf)
                fine = sum(each.holder.amounts[name] for each in counted) <= most
                self.require(fine, lambda s=scope, n=name: f"{grant} exceeds {n} of {s}")

    def signaled(self, process):
        grant = self._grant_of(process)
        if self.ran_out_of_time(process):  # an update may raise its limit while it is stopping
            self._out_of_time.add(process)
        has_a_cause = (
            grant.preempted_at
            or grant.step[0] in self.stopped_by_users
            or grant.node in self.harmed
            or self.ran_out_of_time(process)
        )
        self.require(has_a_cause, lambda: f"{grant} was stopped for no reason")

    def ran_out_of_time(self, process):
        """Says whether the process has reached its time limit, or the warning of that limit."""
        if process in self._out_of_time:
            return True
        warning = process.keeper.run.launch.step.warn_signal
        limit = process.keeper.lifecycle.time_limit or math.inf
        return self._ran(process) >= limit - (warning.before if warning else 0) - _SLACK

    def _ran(self, process):
        return process.ran + (self._world.now - process.since if process.runs else 0)

    def _check_times(self, grant):
        """A freeze is not counted, and nor is a launch that a fault has delayed, up to a limit."""
        process, step = grant.process, grant.process.keeper.run.launch.step
        ran, settings = self._ran(process), self._world.settings
        longest = settings.partitions[step.partition].max_time or math.inf
        if step.name in HOOK_STEPS:
            longest = max(longest, settings.stop.hook_timeout)
        limit = process.keeper.lifecycle.time_limit or math.inf
        is_brief = limit <= longest and ran <= longest + step.grace + _SLACK
        self.require(is_brief, lambda: f"{grant} outlasts max_time")
        delay = process.started - grant.at
        if self.has_bad_weather or grant.node in self.harmed:
            delay = min(delay, max(delay - _LATEST_LAUNCH, 0) + idle.LAUNCH_MARGIN)
        for window in grant.windows:
            if window.name != step.reservation and self._windows.get(window.name) == window:
                is_clear = grant.date + delay + ran <= window.begin + _SLACK
                self.require(is_clear, lambda w=window: f"{grant} runs into the window {w}")

    # Preemption.

    def _check_new_victims(self):
        victims, self._new_victims = self._new_victims, []
        world = self._world
        room = idle.Room(world) if victims and world.host else None
        for victim in victims:
            self.tally["victim"] += 1
            process, step = victim.process, victim.attempt.preempted_for
            is_preemptible = process and process.keeper.run.launch.step.preemptible
            self.require(is_preemptible, lambda v=victim: f"{v} is not preemptible")
            is_ripe = (
                process and world.now - process.started >= world.settings.scheduling.preempt_after
            )
            self.require(is_ripe, lambda v=victim: f"{v} was preempted too soon")
            is_for_its_like = world.journal.state.step_specs(step[0])[step[1]].preemptible
            self.require(
                not is_for_its_like, lambda v=victim: f"{v} gave way to a preemptible task"
            )
            if room and is_preemptible:
                demand = room.demands.get(step)
                # The pass has counted a whole task where its grant only started a set-up.
                is_unclear = self._setup_granted_at == world.now
                is_needed = demand and (is_unclear or not room.could_stay(victim.holder))
                self.require(is_needed, lambda v=victim: f"{v} is a needless victim")
                if demand and self._may_owe(demand) and not self._is_over_a_limit(victim):
                    self._owed[step].append(victim)

    def _is_over_a_limit(self, grant):
        """A reload may lower a limit below what runs. Stopping that excess frees no room yet."""
        holders = [each.holder for each in self._alive if not each.process.dead]
        return any(
            sum(each.amounts[name] for each in holders if idle.is_within(each.tenant, scope)) > most
            for scope, name, most in idle.limits_on(self._world.settings, *grant.holder.tenant)
        )

    def _may_owe(self, demand):
        """Says whether no window can shut the task out by the time that its room is free."""
        now = self._world.clock().wall
        starts_by = now + self._longest_stop + idle.LAUNCH_MARGIN
        ends_by = starts_by + max(demand.max_duration, demand.needs.setup_duration)
        own = self._windows.get(demand.needs.reservation)
        others = (w for w in self._windows.values() if w is not own and w.end > now)
        return all(w.begin >= ends_by for w in others) and not (own and own.end <= starts_by)

    @property
    def _longest_stop(self):
        """A warning and a grace period, the set-up that may follow, and a second for messages."""
        settings = self._world.settings
        return 2 * settings.scheduling.preempt_grace + settings.stop.hook_timeout + 1

    def _pay_back(self, grant):
        """One start accounts for as many victims as it has units, since each freed at least one."""
        amounts = grant.holder.amounts
        units = sum(n for name, n in amounts.items() if name != "max_memory")
        del self._owed[grant.step][: units + math.ceil(amounts["max_memory"] / 2**30)]

    def _check_debts(self, room):
        for step, victims in self._owed.items():
            demand = room.demands.get(step)
            if victims and (
                victims[0].preempted_at <= self._rules_changed_at
                or (demand and self._may_be_held_by_budget(idle.Holder.of_demand(demand)))
            ):
                victims.clear()
            for victim in victims:
                waited = self._world.now - max(victim.preempted_at, self._calm_from)
                self.require(
                    waited <= self._longest_stop,
                    lambda v=victim, s=step: f"{v} freed room that job {s[0]} did not get",
                )

    # The regular look.

    def _look(self):
        world = self._world
        world.later(LOOK_EVERY, self._look)
        for grant in self._alive:
            self._check_times(grant)
        self._alive = [each for each in self._alive if not each.process.dead]
        if not (self._is_calm and world.host):
            self._idle, self._could_preempt_since = set(), {}
            return
        room = idle.Room(world)
        self._check_debts(room)
        was_idle, self._idle = self._idle, set()
        since, self._could_preempt_since = self._could_preempt_since, {}
        patience = world.settings.scheduling.preempt_after + self._longest_stop
        for step, demand in room.demands.items():
            may_preempt = not world.journal.state.step_specs(step[0])[step[1]].preemptible
            if not room.node_for(demand, by_preemption=may_preempt):
                continue
            if self._may_be_held_by_budget(idle.Holder.of_demand(demand)):
                self.tally["look at a spent budget"] += 1
            elif node := room.node_for(demand):
                self._idle.add(step)
                self.require(
                    step not in was_idle, lambda n=node, s=step: f"{n} idles while job {s[0]} waits"
                )
            else:
                began = self._could_preempt_since[step] = since.get(step, world.now)
                is_in_time = world.now - began <= patience
                self.require(is_in_time, lambda s=step: f"job {s[0]} could preempt, and waits")
