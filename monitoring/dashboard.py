"""Generates the Grafana dashboard. `python -m monitoring.dashboard` writes it into files/."""

import json
from collections.abc import Iterator
from pathlib import Path

from monitoring.panels import (
    Json,
    graph,
    lay_out,
    number,
    problem_count,
    state_name,
    table,
    value_names,
)

FILE = Path(__file__).with_name("files") / "grafana" / "dashboards" / "hopq.json"

_SCHEDULER = '{job="hopq-scheduler"}'
_FAILED = 'hopq_node_attempts_ended_total{outcome="failed"}'
_WORST = 10  # how many nodes a graph of the worst nodes shows


def dashboard() -> str:
    sections = {
        "Is it healthy?": _health(),
        "Is it busy?": _load(),
        "What waits, and why?": _queue(),
        "Which node is ill?": _nodes(),
        "How is it shared?": _sharing(),
    }
    variable = {
        "name": "datasource",
        "label": "Prometheus",
        "type": "datasource",
        "query": "prometheus",
        "current": {"text": "hopq", "value": "hopq-prometheus"},
    }
    whole = {
        "uid": "hopq",
        "title": "hopq",
        "tags": ["hopq"],
        "schemaVersion": 39,
        "refresh": "30s",
        "graphTooltip": 1,
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": [variable]},
        "panels": list(lay_out(sections)),
    }
    return json.dumps(whole, indent=1) + "\n"


def _health() -> Iterator[list[Json]]:
    broker = f"min(hopq_broker_connected{_SCHEDULER}) + min(hopq_broker_blocked{_SCHEDULER})"
    yield [
        state_name("Scheduler", f"min(up{_SCHEDULER})", ["away", "up"]),
        state_name("Broker", broker, ["away", "up", "blocked"]),
        problem_count("Nodes down", 'sum(hopq_nodes{state="down"})'),
        problem_count("Drained by hopq", 'sum(hopq_nodes_drained{kind=~"fault|health"})'),
        problem_count("On system hold", 'sum(hopq_tasks_held{kind="system"})'),
        problem_count("Stuck stopping", "sum(hopq_tasks_stuck_stopping)"),
    ]
    firing = 'ALERTS{alertname=~"Hopq.+", alertstate="firing"}'
    yield [
        table(
            "Alerts",
            {"Firing": f"count by (alertname, severity, node) ({firing})"},
            empty="None is firing",
        ),
        graph(
            "The scheduler's delays, 99th percentile",
            {
                "mailbox lag": _quantile(0.99, "mailbox_lag"),
                "commit": _quantile(0.99, "commit_duration"),
            },
            "s",
        ),
        graph(
            "Faults, a minute",
            {
                "dead letters": _each_minute("dead_letters"),
                "failed commits": _each_minute("commit_failures"),
                "connections to the broker": _each_minute("broker_connections"),
            },
        ),
    ]


def _load() -> Iterator[list[Json]]:
    yield [
        number("Running tasks", 'sum(hopq_tasks{state="running"})'),
        number("Queued tasks", 'sum(hopq_tasks{state="queued"})'),
        number("Live jobs", "sum(hopq_jobs)"),
        number("Nodes up", 'sum(hopq_nodes{state="up"})'),
        number("CPUs allocated", _share("cpus_allocated", "cpus"), "percentunit"),
        number("Starts a minute", _each_minute("attempts_started")),
    ]
    allocated = {
        "CPUs": _share("cpus_allocated", "cpus"),
        "memory": _share("memory_allocated_bytes", "memory_bytes"),
        "GPUs": _share("gpus_allocated", "gpus"),
        "{{resource}}": "sum by (resource) (hopq_resource_allocated)"
        " / (sum by (resource) (hopq_resource_capacity) > 0)",
    }
    live = 'sum by (state) (hopq_tasks{state=~"queued|held|running|stopping"})'
    yield [
        graph("Allocated", allocated, "percentunit"),
        graph("Tasks", {"{{state}}": live}, stacked=True),
        graph(
            "Attempts ended, a minute",
            {"{{outcome}}": _each_minute("attempts_ended", "outcome")},
            stacked=True,
        ),
    ]


def _queue() -> Iterator[list[Json]]:
    yield [
        graph(
            "Waiting tasks", {"{{reason}}": "sum by (reason) (hopq_tasks_waiting)"}, stacked=True
        ),
        graph(
            "Held tasks",
            {"{{kind}}, {{cause}}": "sum by (kind, cause) (hopq_tasks_held)"},
            stacked=True,
        ),
        graph("Wait in the queue", _percentiles("queue_wait"), "s"),
    ]
    setbacks = {
        "requeued: {{cause}}": _each_minute("requeues", "cause"),
        "launch failed: the {{fault}}'s fault": _each_minute("launch_failures", "fault"),
    }
    yield [
        graph("Setbacks, a minute", setbacks),
        graph("Time to launch", _percentiles("launch_latency"), "s"),
        graph("Time to cancel", _percentiles("cancel_latency"), "s"),
        graph("Stops, a minute", {"{{outcome}}": _each_minute("stops", "outcome")}, stacked=True),
    ]


def _nodes() -> Iterator[list[Json]]:
    failed = f"sum by (node) (increase({_FAILED}[1h]))"
    ended = "sum by (node) (increase(hopq_node_attempts_ended_total[1h]))"
    down, suspect = (f'sum by (node) (hopq_node_state{{state="{s}"}})' for s in ("down", "suspect"))
    system, admin = (f'sum by (node) (hopq_node_drained{{by="{b}"}})' for b in ("system", "admin"))
    columns = {
        "State": f"4 * {down} + 3 * {suspect} > 0 or 2 * {system} + {admin}",
        "Heartbeat age": "max by (node) (hopq_node_heartbeat_age_seconds)",
        "Failed, last hour": f"{failed} / clamp_min({ended}, 1)",
        "Frozen": "sum by (node) (hopq_worker_frozen_attempts)",
        "CPUs": "sum by (node) (hopq_node_cpus)",
        "CPUs allocated": "sum by (node) (hopq_node_cpus_allocated)",
        "Memory in use": "sum by (node) (hopq_worker_memory_used_bytes)",
    }
    states = {
        "up": "green",
        "drained": "blue",
        "drained by hopq": "orange",
        "suspect": "yellow",
        "down": "red",
    }
    looks: dict[str, Json] = {
        "State": {
            "mappings": value_names(states),
            "custom.cellOptions": {"type": "color-background"},
        },
        "Heartbeat age": {"unit": "s"},
        "Failed, last hour": {"unit": "percentunit"},
        "Memory in use": {"unit": "bytes"},
    }
    yield [table("Nodes, the worst first", columns, looks, empty="No worker has joined")]
    failures = f"sum by (node) (rate({_FAILED}[$__rate_interval]))"
    worst = {
        "Longest silence": ("max by (node) (hopq_node_heartbeat_age_seconds)", "s"),
        "Most failures, a minute": (f"60 * {failures}", "short"),
        "Slowest launches, 95th percentile": (
            f"{_quantile(0.95, 'worker_launch_duration', 'node')} > 0",
            "s",
        ),
    }
    yield [
        graph(title, {"{{node}}": f"topk({_WORST}, {query})"}, unit)
        for title, (query, unit) in worst.items()
    ]


def _sharing() -> Iterator[list[Json]]:
    def by(label: str, metric: str) -> str:
        return f"sum by ({label}) (hopq_{label}_{metric})"

    def stacked(title: str, label: str, metric: str) -> Json:
        return graph(f"{title}, by {label}", {f"{{{{{label}}}}}": by(label, metric)}, stacked=True)

    def spent(resource: str) -> str:
        used, budget = (f'{m}_seconds{{resource="{resource}"}}' for m in ("spent", "budget"))
        return f"{by('project', used)} / ({by('project', budget)} > 0)"

    partitions = {
        "Waiting": by("partition", "tasks_waiting"),
        "Tasks": by("partition", "tasks_allocated"),
        "CPUs held": by("partition", "cpus_allocated"),
        "CPU limit": by("partition", 'cpus_limit{scope="total"}'),
        "CPUs": by("partition", "cpus"),
        "GPUs held": by("partition", "gpus_allocated"),
        "Nodes ready": by("partition", 'nodes{state="ready"}'),
    }
    projects = {
        "CPU budget spent": spent("cpu"),
        "GPU budget spent": spent("gpu"),
        "Waiting": by("project", "tasks_waiting"),
        "CPUs held": by("project", "cpus_allocated"),
        "CPU limit": by("project", "cpus_limit"),
        "GPUs held": by("project", "gpus_allocated"),
    }
    shares: dict[str, Json] = {
        f"{each} budget spent": {"unit": "percentunit"} for each in ("CPU", "GPU")
    }
    yield [
        table("Partitions", partitions, empty="None is declared"),
        table("Projects", projects, shares, empty="None is declared"),
    ]
    yield [
        stacked("CPUs held", "partition", "cpus_allocated"),
        stacked("Waiting tasks", "partition", "tasks_waiting"),
        stacked("CPUs held", "project", "cpus_allocated"),
        stacked("GPUs held", "project", "gpus_allocated"),
    ]
    each = "max by (reservation, kind) (hopq_reservation_{})".format
    reservations = {
        "Overlapping tasks": each("overlapping_tasks"),
        "Nodes": each("nodes"),
        "Begins": f"1000 * {each('begin_timestamp_seconds')}",  # Grafana counts milliseconds
        "Ends": f"1000 * {each('end_timestamp_seconds')}",
    }
    dates: dict[str, Json] = {column: {"unit": "dateTimeAsIso"} for column in ("Begins", "Ends")}
    preemptions = '60 * sum(rate(hopq_requeues_total{cause="preempted"}[$__rate_interval]))'
    yield [
        table("Reservations", reservations, dates, empty="None is planned"),
        graph(
            "Preemptions and starts, a minute",
            {"preempted": preemptions, "started": _each_minute("attempts_started")},
        ),
    ]


def _each_minute(counter: str, by: str = "") -> str:
    return f"60 * sum by ({by}) (rate(hopq_{counter}_total[$__rate_interval]))"


def _quantile(share: float, histogram: str, *by: str) -> str:
    buckets = f"rate(hopq_{histogram}_seconds_bucket[$__rate_interval])"
    return f"histogram_quantile({share}, sum by ({', '.join(['le', *by])}) ({buckets}))"


def _percentiles(histogram: str) -> dict[str, str]:
    return {"median": _quantile(0.5, histogram), "95th percentile": _quantile(0.95, histogram)}


def _share(part: str, whole: str) -> str:
    """Returns a query for the ratio of two node metrics, summed over the nodes that are up."""
    up = 'and ignoring (state) hopq_node_state{state="up"} == 1'
    return f"sum(hopq_node_{part} {up}) / clamp_min(sum(hopq_node_{whole} {up}), 1)"


if __name__ == "__main__":
    FILE.write_text(dashboard())
