"""Updates the scheduler's metrics from what it commits, and hands out snapshots of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from actors.job.job import Job
from actors.live_actors import LiveActors
from actors.metrics import policy
from actors.metrics.totals import Totals
from actors.model.demand import CPUS, GPUS, MEMORY
from actors.model.effects import CountStep, SaveAssignments, TransitionCounts, Write
from actors.model.messages import Now
from actors.model.records import AttemptRecord, EventRecord, JobRecord
from actors.node.node import Node
from broker import snapshots
from broker.protocol.attempts import Result
from broker.protocol.ids import HOOK_STEPS
from broker.protocol.states import Cause, State
from broker.snapshots import (
    Histogram,
    LinkStatus,
    NodeSnapshot,
    ResourceUse,
    SchedulerSnapshot,
    ScrapeTarget,
)

_JOB_ENDS = {f"job.{state}": state for state in State if state.ended}


class MetricsCollector:
    """The scheduler's metrics. `stopwatch` reads the clock that times commits."""

    def __init__(self, actors: LiveActors, now: Now, stopwatch: Callable[[], float]) -> None:
        self._actors = actors
        self._stopwatch = stopwatch
        self._totals = Totals(lambda: actors.settings)
        self._started_at = now.steady
        self._heard: dict[str, float] = {}  # when each node's latest heartbeat arrived
        self._last_probe: float | None = None  # when the latest probe that came back was sent
        # When each attempt that has not reported yet was launched, by node and sequence number.
        self._launched: dict[str, dict[int, float]] = defaultdict(dict)
        self._submitted = self._started = self._commit_failures = 0
        self._jobs_ended = Counter[State]()
        self._outcomes = Counter[str]()
        self._finished_on = Counter[str]()
        self._failed_on = Counter[str]()
        self._requeues = Counter[str]()
        self._launch_failures = Counter[str]()
        self._stops = Counter[str]()
        self._queue_wait = Histogram(snapshots.LONG_BUCKETS)
        self._launch_latency = Histogram(snapshots.MEDIUM_BUCKETS)
        self._cancel_latency = Histogram(snapshots.MEDIUM_BUCKETS)
        self._commit_time = Histogram(snapshots.SHORT_BUCKETS)
        self._mailbox_lag = Histogram(snapshots.SHORT_BUCKETS)

    def count_loaded(self, jobs: Iterable[Job], now: Now) -> None:
        """Counts the jobs that were read after a start. Counting a job twice does no harm."""
        for job in jobs:
            self._totals.count_job(job.record)
            # The journal does not say when a step became ready, unless that was at the submit.
            plain = len(job.steps) == 1 and not (job.record.parents or job.record.generation)
            since = job.record.submitted if plain else now.wall
            for step in job.steps.values():
                self._totals.count_step(job, step, self._actors.scheduler.placer, since)

    def heard(self, node: str, now: Now) -> None:
        self._heard[node] = now.steady

    def probe_returned(self, sent: float, now: Now) -> None:
        self._last_probe = sent
        self._mailbox_lag.add(now.steady - sent)

    @contextmanager
    def committing(self) -> Iterator[None]:
        began = self._stopwatch()
        try:
            yield
        except Exception:
            self._commit_failures += 1
            raise
        self._commit_time.add(self._stopwatch() - began)

    def committed(self, writes: Sequence[Write], steps: Iterable[CountStep], now: Now) -> None:
        """Counts a commit. The jobs that it has ended must still be in memory."""
        for step in steps:
            self._count_step(step, now)
        for write in writes:
            if isinstance(write, AttemptRecord):
                self._count_attempt(write, now)
            elif isinstance(write, EventRecord):
                if write.kind in _JOB_ENDS:
                    self._jobs_ended[_JOB_ENDS[write.kind]] += 1
                elif write.kind == "job.submitted":
                    self._submitted += 1
            elif isinstance(write, SaveAssignments):
                self._note_launches(write, now)
            elif isinstance(write, JobRecord):
                self._totals.count_job(write)

    def trouble(self, now: Now) -> str | None:
        """Returns why the scheduler would be slow to answer, though its connection is sound."""
        patience = self._actors.settings.liveness.suspect_after
        if self._last_probe is None or now.steady - self._last_probe > patience:
            return "its own messages are not coming back through the broker"
        return None

    def targets(self) -> list[ScrapeTarget]:
        return [
            ScrapeTarget(record.name, record.offer.metrics_address, record.session.boot)
            for record in (node.record for node in self._actors.nodes())
            if record.offer.metrics_address and not record.removed
        ]

    def snapshot(self, link: LinkStatus, now: Now) -> SchedulerSnapshot:
        totals, health = self._totals, self._actors.health
        nodes = [node for node in self._actors.nodes() if not node.record.removed]
        described = [self._describe(node, now) for node in nodes]
        return SchedulerSnapshot(
            jobs=dict(totals.jobs),
            tasks=dict(totals.tasks),
            waiting=totals.waiting(self._actors.scheduler.placer, now),
            planned_waits=totals.planned_waits,
            holds=dict(totals.holds),
            overdue_stops=totals.overdue_stops(now.wall),
            nodes=described,
            resources=self._resources(nodes),
            policy=policy.describe(self._actors.scheduler.placer, described, now),
            jobs_submitted=self._submitted,
            jobs_ended=dict(self._jobs_ended),
            started=self._started,
            outcomes=dict(self._outcomes),
            requeues=dict(self._requeues),
            launch_failures=dict(self._launch_failures),
            stops=dict(self._stops),
            commit_failures=self._commit_failures,
            read_failures=health.read_failures,
            journal_bytes=health.space.size,
            journal_free_bytes=health.space.free,
            journal_reserve=health.space.reserve,
            journal_full=health.space.is_full,
            jobs_set_aside=len(health.jobs_set_aside),
            nodes_set_aside=len(health.nodes_set_aside),
            queue_wait=self._queue_wait.copy(),
            launch_latency=self._launch_latency.copy(),
            cancel_latency=self._cancel_latency.copy(),
            commit_time=self._commit_time.copy(),
            mailbox_lag=self._mailbox_lag.copy(),
            link=link,
        )

    def _count_attempt(self, record: AttemptRecord, now: Now) -> None:
        facts, node = record.facts, record.node
        launched = self._launched[node].pop(facts.seq, None)
        if record.attempt.step in HOOK_STEPS:
            return
        ran_for = 0.0
        if isinstance(facts, Result):
            ran_for = facts.run_time
            self._outcomes[facts.cause or "finished"] += 1
            if facts.stopped:
                self._stops[facts.stopped] += 1
            if facts.cause not in (Cause.CANCELED, Cause.PREEMPTED):
                (self._failed_on if facts.cause else self._finished_on)[node] += 1
            if facts.cause is Cause.LAUNCH_FAILED:
                self._launch_failures["node" if facts.node_fault else "job"] += 1
                return
        if launched is not None:
            self._launch_latency.add(now.steady - launched - ran_for)

    def _note_launches(self, saved: SaveAssignments, now: Now) -> None:
        launched = self._launched[saved.node]
        for seq, assignment in saved.assignments.items():
            if assignment is None or assignment.lost:
                launched.pop(seq, None)
            elif assignment.start is None:
                launched.setdefault(seq, now.steady)

    def _count_step(self, changed: CountStep, now: Now) -> None:
        job = self._actors.look_at(changed.job)
        assert job is not None
        if changed.transitions:
            ready_since = self._totals.ready_since(changed.job, changed.step)
            self._count_transitions(changed.transitions, ready_since, now)
        placer = self._actors.scheduler.placer
        self._totals.count_step(job, job.steps[changed.step], placer, now.wall)

    def _count_transitions(
        self, counts: TransitionCounts, ready_since: float | None, now: Now
    ) -> None:
        self._started += counts.started
        if ready_since is not None:
            self._queue_wait.add(now.wall - ready_since, counts.first_started)
        for cause, tasks in counts.requeued.items():
            self._requeues[cause] += tasks
        for asked, tasks in counts.stopped.items():
            self._cancel_latency.add(now.wall - asked.timestamp(), tasks)

    def _describe(self, node: Node, now: Now) -> NodeSnapshot:
        record, used = node.record, node.capacity().used
        name, offer = record.name, record.offer
        return NodeSnapshot(
            name,
            record.state,
            record.drain.kind if record.drain else None,
            now.steady - self._heard.get(name, self._started_at),
            _use(offer.cpus, used.get(CPUS, 0)),
            _use(offer.memory, used.get(MEMORY, 0)),
            _use(offer.gpus, used.get(GPUS, 0)),
            self._finished_on[name],
            self._failed_on[name],
        )

    def _resources(self, nodes: Iterable[Node]) -> dict[str, ResourceUse]:
        totals, taken = Counter[str](), Counter[str]()
        for node in nodes:
            for name, total in node.record.offer.resources.items():
                totals[name] += total
                taken[name] += node.capacity().used.get(name, 0)
        on_nodes = {name: ResourceUse(total, taken[name]) for name, total in totals.items()}
        pooled = self._actors.scheduler.placer.cluster_resources()
        return on_nodes | {each.name: ResourceUse(each.total, each.allocated) for each in pooled}


def _use(total: int, claimed: int) -> ResourceUse:
    # Claims can exceed the total, because a backlog starts only as room comes free.
    return ResourceUse(total, min(claimed, total))
