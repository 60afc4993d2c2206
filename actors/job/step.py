"""One step of a job: its tasks, what it has learnt about the nodes, and its demand for them."""

import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

from actors.job.context import JobContext
from actors.job.event_buffer import Details
from actors.job.prerequisites import Prerequisites
from actors.job.scatter import Span, parts_of
from actors.job.step_stats import StepStats
from actors.job.task_table import TaskTable
from actors.model.demand import Demand, effective_priority, needs_of
from actors.model.effects import CountStep, Effect, SaveOldOptions, SaveRuns, SaveStep
from actors.model.records import VERSIONED_OPTIONS, Attempt, JobRecord, StepRecord, Verdict
from actors.model.task import Dispatched, Ended, TaskStatus, queued
from actors.model.transitions import Trigger
from actors.model.work import Stretches
from broker.protocol.graph import Join
from broker.protocol.specs import StepSpec
from broker.protocol.states import State

_NO_NODES = frozenset[str]()
_NEW_RECORD = StepRecord()
RUN_TIMES_KEPT = 50


class Step:
    """A step in memory.

    A step that is read from the journal is given its `record` and `runs`. A new step is given
    `awaits`, the number of upstream tasks that each of its tasks waits for.
    """

    def __init__(
        self,
        context: JobContext,
        spec: StepSpec,
        order: int,
        *,
        awaits: int = 0,
        record: StepRecord | None = None,
        runs: Iterable[tuple[int, TaskStatus]] | None = None,
    ) -> None:
        self._context = context
        self.spec = spec
        self.order = order  # its position among the job's steps, as they were submitted
        # Every change to the table or the record calls this, which leads to the step being saved.
        # It is not a method, so that the table does not refer back to the step (see `JobContext`).
        self.mark_changed = partial(context.changed_steps.add, order)
        self.table = TaskTable(
            len(spec.indices),
            runs,
            initial=TaskStatus(queued(awaits=awaits)),
            totals=context.totals,
            on_change=self.mark_changed,
        )
        self._record = record or _NEW_RECORD
        self._saved = record
        self._needs = needs_of(spec)
        self._old_options: tuple[SaveOldOptions, ...] = ()  # those that have yet to be saved
        self._failures_seen = self.table.own_failures
        self.stats = StepStats()

        # The step's place in the job's `StepGraph`, which keeps these up to date.
        self.rank = 0  # its position in an order in which a step follows all that it waits for
        self.prerequisites = Prerequisites()
        self.downstream: list[tuple[Join, Step]] = []  # the steps that wait for it
        self.followers: list[Step] = []  # those of them that wait index by index
        self.dependencies_met = False
        self.stopped = False  # no more of its tasks are to start, whatever they wait for
        self.verdict = Verdict.PENDING

    @property
    def job(self) -> JobRecord:
        return self._context.record

    @property
    def begin(self) -> float | None:
        return self.job.begin

    @property
    def is_postponed(self) -> bool:
        """An update of `begin` keeps the tasks back. A stopped job tidies up without waiting."""
        return self.job.postponed and not self.job.stop

    @property
    def takes_nodes(self) -> bool:
        """Whether the step's ready tasks may be sent to nodes now."""
        return self.may_start and not self.is_postponed

    @property
    def waits_to_begin(self) -> bool:
        return self.job.postponed or self.table.waiting_to_begin > 0

    @property
    def record(self) -> StepRecord:
        """Its `counts` are as of the last commit. `table.counts` is always up to date."""
        return self._record

    @property
    def may_start(self) -> bool:
        return self.dependencies_met and not self.stopped and not self.job.state.ended

    @property
    def reached_max_failures(self) -> bool:
        limit = self.spec.max_failures
        return limit is not None and self.table.own_failures >= limit

    @property
    def tolerance(self) -> int:
        """How many tasks may fail without failing the step."""
        return self.spec.tolerate.of(self.table.size) if self.spec.tolerate else 0

    @property
    def throttle_room(self) -> int:
        """How many more tasks the array's throttle allows on nodes."""
        throttle = self.spec.array and self.spec.array.throttle
        return max(throttle - len(self.table.placed), 0) if throttle else self.table.size

    @property
    def family(self) -> str:
        """The name under which the run times of similar one-task jobs are pooled.

        It is empty for an array, and for a task that is never put in a node's backlog.
        """
        spec, command = self.spec, self.spec.command
        if self.table.size > 1 or spec.starts_once or spec.gpus or spec.resource:
            return ""
        program = command[:200].split(maxsplit=1) if isinstance(command, str) else command
        return sys.intern(" ".join([self.job.name, *program[:1]])[:400])

    # Positions, indices and attempts.

    @property
    def everything(self) -> range:
        return range(self.table.size)

    def placed(self) -> list[range]:
        """Returns the positions of the tasks that have a node."""
        return [range(at, at + 1) for at in sorted(self.table.placed)]

    def span_of(self, attempt: Attempt) -> range:
        position = self.spec.indices.position(attempt.array_index)
        return range(position, position + 1)

    def attempts(self, span: Span, status: TaskStatus) -> Iterator[Attempt]:
        """Yields the latest attempt of each of these tasks, which all have `status`."""
        job = self.job.id
        for position in span:
            index = self.spec.indices.at(position)
            yield Attempt(job, self.spec.name, index, status.attempt, self.spec.task_id(job, index))

    def add_event(self, kind: str, span: Span, details: Details) -> None:
        """Records an event about the tasks at these positions."""
        indices = chain.from_iterable(map(self.spec.indices.indices, parts_of(span)))
        indexed = bool(self.spec.array) or not self.spec.name
        self._context.events.add_for_tasks(kind, details, self.spec.name, indices, indexed=indexed)

    # Getting tasks onto nodes.

    def demand(self) -> Demand:
        table, stats, record = self.table, self.stats, self._record
        last_resort = record.avoided
        if not stats.is_empty:
            running_on = (s.node for s in table.placed.values() if s.node and not s.abandoned)
            last_resort |= stats.black_holes(running_on)
        depth = 0 if self.spec.starts_once else stats.backlog_depth
        return Demand(
            self.job.id,
            self.spec.name,
            self._needs,
            count=min(table.ready, self.throttle_room) if self.takes_nodes else 0,
            owner=self.job.owner,
            priority=effective_priority(self.spec.priority or 0, bool(self.spec.preemptible)),
            order=self.order,
            time_limit=self.spec.time_limit and max(self.spec.time_limit, record.own_limit),
            excluded=_frozen(record.barred),
            last_resort=_frozen(last_resort),
            failed_here=_frozen(table.ready_failed_on),
            backlog_nodes=_frozen(stats.backlog_nodes if depth else ()),
            backlog_depth=depth,
            family=self.family if stats.is_empty else "",
            project=self.spec.project or "",
        )

    def dispatch(self, node: str, count: int) -> list[tuple[Attempt, float | None]]:
        """Makes a new attempt on `node` for up to `count` ready tasks.

        Returns the attempts, each with its task's own time limit.
        """
        made: list[tuple[Attempt, float | None]] = []

        def change(span: range, status: TaskStatus) -> TaskStatus:
            status = replace(status, phase=Dispatched(node), attempt=status.attempt + 1)
            status = self.with_present_options(status)
            made.extend((attempt, status.time_limit) for attempt in self.attempts(span, status))
            return status

        for span in self.table.first_ready(min(count, self.throttle_room), node):
            self.table.apply(Trigger.DISPATCH, span, change)
        return made

    # Waiting index by index (`after_each`).

    def take_finished(self) -> list[tuple[int, int]]:
        """Returns the stretches of indices whose tasks have finished since the last call."""
        return list(map(self._stretch_of, self.table.take_finished()))

    def finished_among(self, span: range) -> Stretches:
        runs = self.table.runs(span)
        return tuple(self._stretch_of(at) for at, status in runs if status.state is State.FINISHED)

    def unblock(self, spans: list[range]) -> None:
        """Notes that an upstream task of each of these has finished, which each does only once."""

        def change(_: Span, status: TaskStatus) -> TaskStatus:
            if isinstance(phase := status.visible_phase, Ended):
                return status.off_node(replace(phase, awaits=phase.awaits - 1))
            return status.off_node(queued(status.hold, status.awaits - 1, status.not_before))

        self.table.apply_grouped(Trigger.UNBLOCK, spans, change)

    def _stretch_of(self, span: range) -> tuple[int, int]:
        # The stretch may include indices that this step lacks. That does no harm, because a step
        # that waits for this one lacks them too.
        return self.spec.indices.at(span[0]), self.spec.indices.at(span[-1]) + 1

    # What the step remembers.

    def change_spec(self, spec: StepSpec) -> None:
        """Gives the step new options. An excluded node may be able to launch it with those.

        Once a task has had a node or has ended, the old values are kept for it to show.
        """
        counts, version = self.table.counts, self._record.version
        all_wait = counts[State.QUEUED] + counts[State.HELD] == self.table.size
        if self.table.placed or self._record.launched_on or not all_wait:
            changed = {n for n in VERSIONED_OPTIONS if getattr(spec, n) != getattr(self.spec, n)}
            if old := self.spec.model_dump(mode="json", include=changed):
                self._old_options += (SaveOldOptions(self.job.id, spec.name, version, old),)
                self._update(replace(self._record, version=version + 1))
        self.spec, self._needs = spec, needs_of(spec)
        self.clear_exclusions()
        self.mark_changed()

    def with_present_options(self, status: TaskStatus) -> TaskStatus:
        """Returns the status of a task that leaves the queue now, for a node or for its end."""
        if status.version == self._record.version and status.ran_limit is None:
            return status
        return replace(status, version=self._record.version, ran_limit=None)

    def note_start(self, node: str) -> None:
        """Notes that a task has started on `node`, which proves that the node can launch it."""
        record = self._record
        if node not in record.launched_on or node in record.barred:
            others = {each: why for each, why in record.barred.items() if each != node}
            self._update(replace(record, launched_on=record.launched_on | {node}, barred=others))

    def note_successes(self, node: str, run_times: list[float]) -> None:
        """Notes that tasks have finished on `node`. The run times serve to find stragglers."""
        if node in self._record.avoided:
            self._update(replace(self._record, avoided=self._record.avoided - {node}))
        if self.table.size > 2:
            latest = (round(seconds, 3) for seconds in run_times[-RUN_TIMES_KEPT:])
            kept = (*self._record.run_times, *latest)[-RUN_TIMES_KEPT:]
            self._update(replace(self._record, run_times=kept))

    def exclude(self, node: str, why: str) -> None:
        """Keeps the step's tasks off a node that could not launch one of them."""
        self._update(replace(self._record, barred={**self._record.barred, node: why}))

    def clear_exclusions(self) -> None:
        if self._record.barred:
            self._update(replace(self._record, barred={}))

    def make_last_resort(self, node: str) -> None:
        self._update(replace(self._record, avoided=self._record.avoided | {node}))

    def note_own_limit(self, seconds: float | None) -> None:
        """Notes that some tasks have this time limit of their own. None means that no task has."""
        longest = max(self._record.own_limit, seconds) if seconds else 0
        self._update(replace(self._record, own_limit=longest))

    def note_dependencies_met(self) -> None:
        self._update(replace(self._record, openings=self._record.openings + 1))

    def has_new_failures(self) -> bool:
        """Says whether more tasks have failed than had at the last call."""
        before, self._failures_seen = self._failures_seen, self.table.own_failures
        return self._failures_seen > before

    def flush(self) -> Iterator[Effect]:
        """Yields the writes for all that has changed since the last flush."""
        job, name = self.job.id, self.spec.name
        if self._record.counts != self.table.counts:
            self._record = replace(self._record, counts=self.table.counts.copy())
        if self._record != self._saved:
            self._saved = self._record
            yield SaveStep(job, name, self._record)
        old_options, self._old_options = self._old_options, ()
        yield from old_options
        if runs := self.table.take_unsaved():
            yield SaveRuns(job, name, runs)
        yield CountStep(job, name, self.table.counters.take_transitions())

    def _update(self, record: StepRecord) -> None:
        self._record = record
        self.mark_changed()


def _frozen(nodes: Collection[str]) -> frozenset[str]:
    """Shares one empty set among all demands, since each of its own would take 216 bytes."""
    return frozenset(nodes) if nodes else _NO_NODES
