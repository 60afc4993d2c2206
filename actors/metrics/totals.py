"""Totals over the live jobs, kept up at a cost that follows the changes and not the jobs."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from itertools import islice
from typing import Any

from actors.job.job import Job
from actors.job.step import Step
from actors.model.counting import add_count
from actors.model.messages import Now
from actors.model.records import JobRecord, Verdict
from actors.model.settings import CurrentSettings
from actors.scheduler.placer import Placer
from actors.scheduler.queue import TaskKind
from broker.protocol.ids import JobId
from broker.protocol.states import Cause, HoldKind, Reason, State

_WILL_NOT_PASS = (Verdict.FAILED, Verdict.SKIPPED)
# Finding why a kind of task waits can take a look at every node. So a snapshot does that for only
# as many kinds as this many looks allow, within the bounds below, and the kinds take turns.
_NODE_LOOKS = 5_000
_FEWEST_KINDS, _MOST_KINDS = 10, 500


@dataclass(slots=True)
class _Contribution:
    """What one step has added to the totals, so that it can be taken out again."""

    entries: list[tuple[dict[Any, int], object, int]]  # a total, a key in it, a number of tasks
    kind: TaskKind | None = None  # of its tasks that ask for a node
    asking: int = 0  # how many tasks those are
    ready_since: float | None = None  # see `Totals.ready_since`


@dataclass(slots=True)
class _KindTotal:
    """The tasks of one kind that ask for a node, and why they last lacked one."""

    tasks: int = 0
    reason: Reason = Reason.RESOURCES
    is_planned: bool = False  # the reason is an advance reservation


class Totals:
    """Counts the live jobs and their tasks. Each total is the sum of the steps' contributions."""

    def __init__(self, settings: CurrentSettings) -> None:
        self._settings = settings
        self.jobs: dict[State, int] = {}
        self.tasks: dict[State, int] = {}
        self.holds: dict[tuple[HoldKind, Cause | None], int] = {}
        self._waiting: dict[Reason, int] = {}
        self.planned_waits = 0  # the tasks of the kinds with `is_planned`; `waiting` renews it
        # The tasks that are stopping, by the second on the wall clock at which they must be gone.
        self._stop_deadlines: dict[int, int] = {}
        self._job_states: dict[JobId, State] = {}  # as counted in `jobs`
        self._contributions: dict[JobId, dict[str, _Contribution]] = {}
        self._kinds: OrderedDict[TaskKind, _KindTotal] = OrderedDict()  # in order of turn

    def ready_since(self, job: JobId, step: str) -> float | None:
        """Returns since when the step has had tasks that lack only a node, on the wall clock."""
        contribution = self._contributions.get(job, {}).get(step)
        return contribution.ready_since if contribution else None

    def count_job(self, record: JobRecord) -> None:
        """Counts a job's state. A job that has ended leaves the totals, with all of its steps."""
        if old := self._job_states.pop(record.id, None):
            add_count(self.jobs, old, -1)
        if record.state.ended:
            for contribution in self._contributions.pop(record.id, {}).values():
                self._apply(contribution, -1)
        else:
            self._job_states[record.id] = record.state
            add_count(self.jobs, record.state, 1)

    def count_step(self, job: Job, step: Step, placer: Placer, wall: float) -> None:
        """Counts a step's tasks, in place of its earlier contribution."""
        if job.record.state.ended:
            return
        table, name = step.table, step.spec.name
        of_job = self._contributions.setdefault(job.record.id, {})
        old = of_job.get(name)
        new = of_job[name] = _Contribution(
            [(self.tasks, s, n) for s, n in table.counts.items() if n]
        )
        for hold, tasks in table.counters.holds.items():
            new.entries += (self.holds, hold, tasks), (self._waiting, Reason.HELD, tasks)
        for (at, grace), tasks in table.counters.stops.items():
            deadline = math.ceil(at.timestamp() + self._time_to_stop(step, grace))
            new.entries.append((self._stop_deadlines, deadline, tasks))
        if table.counts[State.QUEUED]:
            self._count_queued(job, step, placer, new)
            if step.may_start and table.unblocked(State.QUEUED):
                new.ready_since = (old and old.ready_since) or wall
        self._apply(new, 1)  # first, so that its kind stays in `_kinds` and keeps its reason
        if old:
            self._apply(old, -1)

    def waiting(self, placer: Placer, now: Now) -> dict[Reason, int]:
        """Returns the waiting tasks by reason, after renewing the reasons of the next few kinds."""
        most = min(max(_NODE_LOOKS // (placer.node_count or 1), _FEWEST_KINDS), _MOST_KINDS)
        for kind, total in list(islice(self._kinds.items(), most)):
            add_count(self._waiting, total.reason, -total.tasks)
            self.planned_waits -= total.tasks * total.is_planned
            total.reason = placer.waiting_reason(kind, now)
            lacks_nodes = total.reason is Reason.NODES_UNAVAILABLE
            total.is_planned = lacks_nodes and placer.waits_for_calendar(kind, now)
            self.planned_waits += total.tasks * total.is_planned
            add_count(self._waiting, total.reason, total.tasks)
            self._kinds.move_to_end(kind)
        return dict(self._waiting)

    def overdue_stops(self, wall: float) -> int:
        return sum(tasks for deadline, tasks in self._stop_deadlines.items() if deadline < wall)

    def _time_to_stop(self, step: Step, grace: float | None) -> float:
        spec = step.spec
        hook = (spec.on_stop_timeout or 0) if spec.on_stop else 0
        kill_timeout = self._settings().stop.kill_timeout
        return ((spec.grace or 0) if grace is None else grace) + hook + kill_timeout

    def _count_queued(self, job: Job, step: Step, placer: Placer, new: _Contribution) -> None:
        table = step.table
        queued = table.counts[State.QUEUED]
        upstream = job.graph.parents.verdict, step.prerequisites.verdict
        if step.reached_max_failures or any(verdict in _WILL_NOT_PASS for verdict in upstream):
            reasons = {Reason.DEPENDENCY_FAILED: queued}
        elif step.stopped:  # its job has been stopped, so the tasks wait for nothing
            return
        elif not step.dependencies_met:
            reasons = {Reason.DEPENDENCY: queued}
        else:
            if pending := placer.queue.get(job.record.id, step.spec.name):
                new.kind, new.asking = pending.kind, pending.demand.count
            is_stuck = step.verdict in _WILL_NOT_PASS
            blocked = Reason.DEPENDENCY_FAILED if is_stuck else Reason.DEPENDENCY
            postponed = table.ready if step.is_postponed else 0
            reasons = {
                blocked: queued - table.unblocked(State.QUEUED),
                Reason.BACKOFF: table.counters.deferred + postponed,
                Reason.THROTTLE: max(table.ready - postponed - step.throttle_room, 0),
            }
            # The remaining tasks have been dispatched.
            reasons[Reason.RESOURCES] = queued - new.asking - sum(reasons.values())
        new.entries += [(self._waiting, reason, n) for reason, n in reasons.items() if n]

    def _apply(self, contribution: _Contribution, sign: int) -> None:
        for totals, key, tasks in contribution.entries:
            add_count(totals, key, sign * tasks)
        if (kind := contribution.kind) is None:
            return
        total = self._kinds.get(kind)
        if total is None:
            total = self._kinds[kind] = _KindTotal()
            self._kinds.move_to_end(kind, last=False)
        total.tasks += sign * contribution.asking
        add_count(self._waiting, total.reason, sign * contribution.asking)
        self.planned_waits += sign * contribution.asking * total.is_planned
        if not total.tasks:
            del self._kinds[kind]
