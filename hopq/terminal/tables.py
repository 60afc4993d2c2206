"""The tables that the listing commands print, and the fields of a node."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

from broker.protocol.units import format_duration, format_size
from broker.protocol.views import Event, JobInfo, NodeInfo, RunningTask, Straggler, TaskInfo
from hopq.client.results import Shares
from hopq.terminal import describe, printing

_LOOK_AHEAD = 1_000


def job_table(jobs: Sequence[JobInfo], empty: str) -> None:
    """Prints jobs. The partition and the project get a column only if some job has one."""
    partitions, projects = any(job.partition for job in jobs), any(job.project for job in jobs)
    rows = (
        (
            job.id,
            job.name,
            job.owner,
            *[job.partition] * partitions,
            *[job.project] * projects,
            describe.job_state(job),
            describe.counts(job.counts),
            _elapsed(job.started, job.ended),
            job.waiting and job.waiting.reason,
        )
        for job in jobs
    )
    optional = ["PARTITION"] * partitions + ["PROJECT"] * projects
    columns = ["ID", "NAME", "OWNER", *optional, "STATE", "TASKS", "TIME", "WAITING"]
    printing.table(columns, rows, empty)


def task_table(
    tasks: Iterable[TaskInfo], empty: str, running: Callable[[], Iterable[RunningTask]]
) -> None:
    """Prints tasks. If any has a `usage`, `running` is called to learn what they asked for."""
    requests = functools.cache(lambda: {each.id: each for each in running()})
    rest = iter(tasks)
    first = list(itertools.islice(rest, _LOOK_AHEAD))
    with_items = any(task.item is not None for task in first)
    stragglers: list[Straggler] = []

    def row(task: TaskInfo) -> list[object]:
        detail = describe.waiting(task.waiting) or describe.ending(task) or ""
        if task.usage and (asked := requests().get(task.id)):
            cpus = describe.cpus_in_use(task.usage, asked.cpus)
            detail = f"cpus {cpus}, memory {describe.memory_in_use(task.usage, asked.memory)}"
        if task.straggler:
            stragglers.append(task.straggler)
            late = f"straggler: {describe.against_siblings(task.straggler)}"
            detail = f"{late}; {detail}" if detail else late
        item = [describe.shortened(task.item, 40, keep_end=True)] * with_items
        time = _elapsed(task.started, task.ended)
        return [task.id, task.state, task.attempt, task.node, time, *item, detail]

    columns = ["ID", "STATE", "ATTEMPT", "NODE", "TIME", *["ITEM"] * with_items, "DETAIL"]
    printing.table(columns, map(row, itertools.chain(first, rest)), empty)
    if stragglers:
        worst = max(stragglers, key=lambda each: each.run_time)
        others = f"; it is the worst of {len(stragglers):,}" * (len(stragglers) > 1)
        printing.err(
            f"hopq: {describe.straggler(worst)}{others}\n{describe.straggler_remedy(worst)}"
        )


def node_table(nodes: Iterable[NodeInfo]) -> None:
    """Prints nodes. GPUs, resources and labels get a column only if some node has them."""
    every = list(nodes)
    gpus, resources = any(n.gpus for n in every), any(n.resources for n in every)
    labels = any(n.labels for n in every)
    rows = (
        (
            node.name,
            describe.node_state(node),
            f"{node.cpus_allocated}/{node.cpus}",
            f"{format_size(node.memory_allocated)}/{format_size(node.memory)}",
            *[f"{node.gpus_allocated}/{node.gpus}" if node.gpus else None] * gpus,
            *[_resources(node)] * resources,
            node.running,
            *[",".join(f"{key}={value}" for key, value in node.labels.items()) or None] * labels,
            node.note or "",
        )
        for node in every
    )
    optional = ["GPUS"] * gpus + ["RESOURCES"] * resources
    printing.table(
        ["NAME", "STATE", "CPUS", "MEMORY", *optional, "RUNNING", *["LABELS"] * labels, "NOTE"],
        rows,
        "no nodes",
    )


def share_tables(shares: Shares) -> None:
    total = sum(each.usage for each in shares.users)
    rows = (
        (
            each.user,
            f"{each.weight:g}",
            format_duration(each.usage),
            f"{each.usage / total:.0%}" if total else None,
            *(f"{n:,}" for n in (each.running, each.cpus, each.gpus, each.waiting)),
        )
        for each in sorted(shares.users, key=lambda each: each.usage / (each.weight or 1))
    )
    columns = ["USER", "WEIGHT", "USAGE", "OF ALL", "RUNNING", "CPUS", "GPUS", "WAITING"]
    printing.table(columns, rows, "nobody has used the cluster lately")
    if shares.resources:
        printing.out("")
        counted = ((each.name, each.allocated, each.total) for each in shares.resources)
        printing.table(["RESOURCE", "IN USE", "TOTAL"], counted, "")


def event_table(events: Iterable[Event]) -> None:
    rows = (
        (
            event.at,
            event.subject if len(event.subject) <= 40 else event.subject[:36] + "...]",
            event.kind,
            event.attempt,
            event.node,
            event.by,
            ": ".join(filter(None, [event.cause, event.message])),
        )
        for event in events
    )
    printing.table(["TIME", "ID", "EVENT", "ATTEMPT", "NODE", "BY", "DETAIL"], rows, "no events")


def node_details(node: NodeInfo) -> None:
    drained = node.drained_at and f"by {node.drained_by} at {describe.moment(node.drained_at)}"
    printing.fields(
        [
            ("name", node.name),
            ("state", describe.node_state(node)),
            ("drained", drained),
            ("note", node.note and node.note.splitlines()),
            ("cpus", f"{node.cpus_allocated} of {node.cpus} allocated"),
            (
                "memory",
                f"{format_size(node.memory_allocated)} of {format_size(node.memory)} allocated",
            ),
            ("gpus", f"{node.gpus_allocated} of {node.gpus} allocated" if node.gpus else None),
            (
                "resources",
                [f"{r.name}: {r.allocated} of {r.total} allocated" for r in node.resources],
            ),
            ("labels", describe.pairs(node.labels)),
        ]
    )


def _resources(node: NodeInfo) -> str | None:
    return ",".join(f"{r.name}={r.allocated}/{r.total}" for r in node.resources) or None


def _elapsed(started: datetime | None, ended: datetime | None) -> str | None:
    if started is None:
        return None
    return describe.duration(max(((ended or datetime.now(UTC)) - started).total_seconds(), 0))
