"""Gives the values of a snapshot their names, and renders them in Prometheus's text format.

Every value of a label is listed whether or not it has occurred, so that a series exists from the
start, and its first rise can be seen. The only open-ended labels are names that administrators
choose: those of nodes, resources, declared partitions and projects, and the next few reservations.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from broker import snapshots
from broker.protocol.policy import InUse, Limits
from broker.protocol.release import RELEASE
from broker.protocol.states import Cause, HoldKind, NodeState, Reason, State
from broker.snapshots import (
    Histogram,
    LinkStatus,
    NodeSnapshot,
    PolicySnapshot,
    ReservationSnapshot,
    SchedulerSnapshot,
    WorkerSnapshot,
)

_DRAINS = ("admin", "fault", "health", "reboot")
_DRAINED_BY = {"admin": "admin", "reboot": "admin", "fault": "system", "health": "system"}
_HOLDS = (
    (HoldKind.USER, None),
    (HoldKind.ADMIN, None),
    (HoldKind.SYSTEM, Cause.LAUNCH_FAILED),
    (HoldKind.SYSTEM, Cause.NODE_LOST),
    (HoldKind.SYSTEM, None),  # after a restore
)
# What tasks hold: the field of `InUse`, the unit that ends a metric's name, and words for its help.
_AMOUNTS = (
    ("tasks", "", "Places for tasks"),
    ("cpus", "", "CPUs"),
    ("memory", "_bytes", "Memory"),
    ("gpus", "", "GPUs"),
)
_HOUR = 3600

Series = Mapping[Any, float]  # by a label's value, or by a tuple of several labels' values


def render(snapshot: SchedulerSnapshot | WorkerSnapshot) -> bytes:
    return generate_latest(_Families(snapshot))


class _Families(Collector):
    """Presents one snapshot to prometheus-client."""

    def __init__(self, snapshot: SchedulerSnapshot | WorkerSnapshot) -> None:
        self._snapshot = snapshot

    def collect(self) -> Iterator[Metric]:
        snapshot = self._snapshot
        if isinstance(snapshot, SchedulerSnapshot):
            yield from _work(snapshot)
            yield from _history(snapshot)
            yield from _journal(snapshot)
            yield from _nodes(snapshot)
            yield from _partitions(snapshot.policy)
            yield from _projects(snapshot.policy)
            yield from _reservations(snapshot.policy)
            yield from _timings(snapshot)
        else:
            yield from _worker(snapshot)
        yield from _link(snapshot.link)
        yield _gauge("build_info", "Always 1.", {RELEASE: 1}, "version")
        yield from PROCESS_COLLECTOR.collect()


def _work(s: SchedulerSnapshot) -> Iterator[Metric]:
    live = (state for state in State if not state.ended)
    reasons = (reason for reason in Reason if reason is not Reason.PRIORITY)
    holds = {(kind, cause or "none"): n for (kind, cause), n in _every(_HOLDS, s.holds).items()}
    yield _gauge("jobs", "Jobs that have not ended.", _every(live, s.jobs), "state")
    yield _gauge("tasks", "Tasks of jobs that have not ended.", _every(State, s.tasks), "state")
    yield _gauge("tasks_waiting", "Queued and held tasks.", _every(reasons, s.waiting), "reason")
    yield _gauge(
        "tasks_waiting_for_reservations",
        "Tasks that lack a node only until an advance reservation begins or ends.",
        s.planned_waits,
    )
    yield _gauge("tasks_held", "Held tasks.", holds, "kind", "cause")
    yield _gauge(
        "tasks_stuck_stopping",
        "Tasks that are still stopping after their grace, on_stop and kill_timeout.",
        s.overdue_stops,
    )


def _history(s: SchedulerSnapshot) -> Iterator[Metric]:
    ends = _every((state for state in State if state.ended), s.jobs_ended)
    outcomes = _every(snapshots.OUTCOMES, s.outcomes)
    requeues = _every(snapshots.REQUEUE_CAUSES, s.requeues)
    faults = _every(snapshots.FAULTS, s.launch_failures)
    stops = _every(snapshots.STOP_OUTCOMES, s.stops)
    yield _counter("jobs_submitted", "Jobs accepted.", s.jobs_submitted)
    yield _counter("jobs_ended", "Jobs that ended.", ends, "state")
    yield _counter("attempts_started", "Attempts that started.", s.started)
    yield _counter("attempts_ended", "Attempts that ended.", outcomes, "outcome")
    yield _counter("requeues", "Tasks put back to run again.", requeues, "cause")
    yield _counter("launch_failures", "Attempts that could not start.", faults, "fault")
    yield _counter("stops", "Attempts that were stopped.", stops, "outcome")


def _journal(s: SchedulerSnapshot) -> Iterator[Metric]:
    yield _counter("commit_failures", "Commits that the journal refused.", s.commit_failures)
    yield _counter("read_failures", "Reads of the journal that failed.", s.read_failures)
    yield _gauge("journal_size_bytes", "The size of the journal.", s.journal_bytes)
    yield _gauge("journal_free_bytes", "Free space on the journal's disk.", s.journal_free_bytes)
    yield _gauge("journal_full", "1 while a full disk keeps submits out.", s.journal_full)
    yield _gauge("journal_reserve_ratio", "The share of the reserve left.", s.journal_reserve)
    aside = {"job": s.jobs_set_aside, "node": s.nodes_set_aside}
    yield _gauge("set_aside", "Jobs and nodes that cannot be read.", aside, "kind")


def _nodes(s: SchedulerSnapshot) -> Iterator[Metric]:
    nodes = s.nodes
    states = _every(NodeState, Counter(node.state for node in nodes))
    drains = _every(_DRAINS, Counter(node.drain for node in nodes if node.drain))
    yield _gauge("nodes", "Nodes, drained or not.", states, "state")
    yield _gauge("nodes_drained", "Drained nodes.", drains, "kind")
    in_state = {(n.name, state): n.state is state for n in nodes for state in NodeState}
    yield _gauge("node_state", "1 for the state that the node is in.", in_state, "node", "state")
    drained = {
        (n.name, by): _DRAINED_BY.get(n.drain or "") == by
        for n in nodes
        for by in ("admin", "system")
    }
    yield _gauge("node_drained", "1 if the node is drained.", drained, "node", "by")
    ages = {n.name: round(n.heartbeat_age, 3) for n in nodes}
    yield _gauge("node_heartbeat_age_seconds", "Time since the last heartbeat.", ages, "node")
    ended = {(n.name, "finished"): n.finished for n in nodes}
    ended |= {(n.name, "failed"): n.failed for n in nodes}
    yield _counter(
        "node_attempts_ended", "Attempts that ended, but not by a cancel.", ended, "node", "outcome"
    )
    yield from _node_resources(nodes)
    totals = {name: use.total for name, use in s.resources.items()}
    taken = {name: use.allocated for name, use in s.resources.items()}
    yield _gauge("resource_capacity", "Units of a site-defined resource.", totals, "resource")
    yield _gauge("resource_allocated", "Units that tasks hold.", taken, "resource")


def _node_resources(nodes: Iterable[NodeSnapshot]) -> Iterator[Metric]:
    for name, unit, words, uses in (
        ("cpus", "", "CPUs", {n.name: n.cpus for n in nodes}),
        ("memory", "_bytes", "Memory", {n.name: n.memory for n in nodes}),
        ("gpus", "", "GPUs", {n.name: n.gpus for n in nodes}),
    ):
        totals = {node: use.total for node, use in uses.items()}
        taken = {node: use.allocated for node, use in uses.items()}
        yield _gauge(f"node_{name}{unit}", f"{words} that the node offers.", totals, "node")
        yield _gauge(f"node_{name}_allocated{unit}", f"{words} that tasks hold.", taken, "node")


def _partitions(s: PolicySnapshot) -> Iterator[Metric]:
    infos = {each.info.name: each.info for each in s.partitions}
    nodes = {
        (each.info.name, state): count
        for each in s.partitions
        for state, count in _every(snapshots.AVAILABILITIES, each.nodes).items()
    }
    cpus = {name: info.cpus_offered for name, info in infos.items()}
    gpus = {name: info.gpus_offered for name, info in infos.items()}
    limits = {(name, "total"): info.total for name, info in infos.items()}
    limits |= {(name, "per_user"): info.per_user for name, info in infos.items()}
    yield _gauge("partition_nodes", "The partition's nodes.", nodes, "partition", "state")
    yield _gauge("partition_cpus", "CPUs that its nodes offer.", cpus, "partition")
    yield _gauge("partition_gpus", "GPUs that its nodes offer.", gpus, "partition")
    yield from _in_use("partition", infos)
    yield from _limits("partition", limits, "scope")


def _projects(s: PolicySnapshot) -> Iterator[Metric]:
    infos = {each.name: each for each in s.projects}
    budgets, spent = {}, {}
    for name, info in infos.items():
        for resource, budget, used in (
            ("cpu", info.cpu_hours, info.cpu_hours_used),
            ("gpu", info.gpu_hours, info.gpu_hours_used),
        ):
            spent[name, resource] = used * _HOUR
            if budget is not None:
                budgets[name, resource] = budget * _HOUR
    labels = "project", "resource"
    yield from _in_use("project", infos)
    yield from _limits("project", infos)
    yield _gauge("project_budget_seconds", "CPU or GPU time for a month.", budgets, *labels)
    yield _gauge("project_spent_seconds", "CPU or GPU time held this month.", spent, *labels)


def _in_use(label: str, uses: Mapping[str, InUse]) -> Iterator[Metric]:
    """Yields what the tasks of each partition, or of each project, hold."""
    waiting = {name: use.waiting for name, use in uses.items()}
    yield _gauge(f"{label}_tasks_waiting", "Tasks that are ready, and lack a node.", waiting, label)
    for amount, unit, words in _AMOUNTS:
        held = {name: getattr(use, amount) for name, use in uses.items()}
        yield _gauge(f"{label}_{amount}_allocated{unit}", f"{words} in use.", held, label)


def _limits(label: str, limits: Mapping[Any, Limits], *more_labels: str) -> Iterator[Metric]:
    """Yields the limits of partitions or of projects. One that is not set has no series."""
    for amount, unit, words in _AMOUNTS:
        every = {key: getattr(each, f"max_{amount}") for key, each in limits.items()}
        given = {key: most for key, most in every.items() if most is not None}
        meaning = f"{words} that may be in use at once."
        yield _gauge(f"{label}_{amount}_limit{unit}", meaning, given, label, *more_labels)


def _reservations(s: PolicySnapshot) -> Iterator[Metric]:
    def gauge(name: str, meaning: str, value: Callable[[ReservationSnapshot], float]) -> Metric:
        values = {(each.info.name, each.kind): value(each) for each in s.reservations}
        return _gauge(f"reservation_{name}", meaning, values, "reservation", "kind")

    yield _gauge("reservations", "Reservations that have not ended.", s.reservation_counts, "kind")
    yield gauge("begin_timestamp_seconds", "When it begins.", lambda r: r.info.begin.timestamp())
    yield gauge("end_timestamp_seconds", "When it ends.", lambda r: r.info.end.timestamp())
    yield gauge("active", "1 once it has begun.", lambda r: r.info.active)
    yield gauge("nodes", "The nodes that it covers.", lambda r: r.nodes)
    yield gauge("overlapping_tasks", "Other tasks that may run into it.", lambda r: r.overlapping)


def _timings(s: SchedulerSnapshot) -> Iterator[Metric]:
    yield _histogram("queue_wait", "From a step being ready to a task's first start.", s.queue_wait)
    yield _histogram("launch_latency", "From placing an attempt to its start.", s.launch_latency)
    yield _histogram("cancel_latency", "From a request to stop to the end.", s.cancel_latency)
    yield _histogram("commit_duration", "Time to commit a batch to the journal.", s.commit_time)
    yield _histogram("mailbox_lag", "Time until a probe is handled.", s.mailbox_lag)


def _worker(s: WorkerSnapshot) -> Iterator[Metric]:
    states = {
        "waiting": s.waiting,
        "running": s.running - s.stopping,
        "stopping": s.stopping,
        "unreported": s.unreported,
    }
    outcomes = _every(snapshots.OUTCOMES, s.outcomes)
    stops = _every(snapshots.STOP_OUTCOMES, s.stops)
    yield _gauge("worker_attempts", "Attempts on this node.", states, "state")
    yield _gauge(
        "worker_frozen_attempts", "Attempts that are frozen for lack of a lease.", s.frozen
    )
    yield _gauge("worker_lease_remaining_seconds", "Time until the lease ends.", s.lease_left)
    yield _gauge("worker_healthy", "0 if the latest health checks failed.", s.healthy)
    for name, unit, words, use in (
        ("cpus", "", "CPUs", s.cpus),
        ("memory", "_bytes", "Memory", s.memory),
        ("gpus", "", "GPUs", s.gpus),
    ):
        yield _gauge(f"worker_{name}{unit}", f"{words} that the node offers.", use.total)
        yield _gauge(f"worker_{name}_allocated{unit}", f"{words} that tasks hold.", use.allocated)
    yield _gauge("worker_memory_used_bytes", "Memory that tasks were seen to use.", s.memory_used)
    yield _counter("worker_attempts_started", "Attempts that started.", s.started)
    yield _counter("worker_attempts_ended", "Attempts that ended.", outcomes, "outcome")
    yield _counter("worker_stops", "Attempts that were stopped.", stops, "outcome")
    yield _counter("worker_freezes", "Times that an attempt was frozen.", s.freezes)
    yield _histogram("worker_launch_duration", "From having room to the start.", s.launch_time)


def _link(link: LinkStatus) -> Iterator[Metric]:
    yield _gauge("broker_connected", "1 while connected to the broker.", link.connected)
    yield _gauge("broker_blocked", "1 while the broker has an alarm.", link.blocked)
    yield _counter("broker_connections", "Connections made to the broker.", link.connects)
    yield _counter("dead_letters", "Messages that could not be handled.", link.dead_letters)


def _every(keys: Iterable[Any], counts: Mapping[Any, int]) -> dict[Any, int]:
    """Returns `counts`, with a zero for each of `keys` that it lacks."""
    return {**dict.fromkeys(keys, 0), **counts}


def _gauge(name: str, meaning: str, values: float | Series, *labels: str) -> Metric:
    return _fill(GaugeMetricFamily(f"hopq_{name}", meaning, labels=labels), values)


def _counter(name: str, meaning: str, values: float | Series, *labels: str) -> Metric:
    return _fill(CounterMetricFamily(f"hopq_{name}", meaning, labels=labels), values)


def _fill(family: GaugeMetricFamily | CounterMetricFamily, values: float | Series) -> Metric:
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        family.add_metric(list(map(str, key if isinstance(key, tuple) else [key])), value)
    return family


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds = [*map(floatToGoString, histogram.bounds), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"hopq_{name}_seconds", meaning, buckets, histogram.total)
