"""Copies the results of `python -m benchmarks --json FILE` into the tables of docs/benchmarks.md.

A line of a table is found by its first cell, and is rewritten whole from one row of the results, so
the figures in a line always come from the same run. The rest of the page is left alone.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from benchmarks.figures import Figure
from benchmarks.heavy_loads import LOADS
from benchmarks.report import table_line

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"

_PEERS = ("HyperQueue", "Celery", "Dask", "Slurm")
_CPU = [f"CPU a task: {part}" for part in ("client", "broker", "scheduler", "worker", "keepers")]
_UNDER_LOAD = (
    "the slowest answer",
    "the slowest answer, over idle",
    "finding the dead node, over idle",
)


def _idle_fleet(what: str) -> list[str]:
    return [f"{nodes} nodes, idle: {what}" for nodes in ("100", "1,000")]


def _busy_fleet(what: str) -> list[str]:
    return [f"{size} tasks: {what}" for size in ("100 nodes, 20,000", "1,000 nodes, 200,000")]


# For each row: the first cell of each of its lines, and the names of the figures in the other
# cells. An empty name stands for an empty cell.
LINES: dict[str, dict[str, list[str]]] = {
    "throughput": {
        "An array of 5,000 tasks": ["`xargs -P8`", "hopq", *_PEERS],
        "The array's rate over that of `xargs -P8`": ["hopq over `xargs -P8`"],
        "In an array": _CPU,
    },
    "output": {
        "That ratio for `/bin/echo`, with its output kept": ["`/bin/echo`: hopq over `xargs -P8`"]
    },
    "jobs": {
        "2,000 one-task jobs": ["`xargs -P8`", "hopq", *_PEERS],
        "As a job of its own": _CPU,
    },
    "busy": {"Time that 64 slots are busy with one-second tasks": ["Slots busy: hopq"]},
    "start": {"Submit to start": ["No scheduler", "hopq", *_PEERS]},
    "cancel": {
        "Cancel to signal": [
            "One task: `kill(2)`", "One task: hopq", "", "", "", "One task: `scancel`",
        ],
        "Cancel to signal, for the last of 200 tasks": ["The last of 200 tasks: hopq"],
    },
    "shell": {
        "A submit from the shell": ["", "`hopq submit`", "", "`celery call`", "", "`sbatch`"]
    },
    "fleet": {
        "The scheduler's CPU, idle": _idle_fleet("the scheduler's CPU"),
        "The scheduler's memory, idle": _idle_fleet("the scheduler's memory"),
        "The broker's CPU, idle": _idle_fleet("the broker's CPU"),
        "The broker's memory, idle": _idle_fleet("the broker's memory"),
        "Tasks ended": _busy_fleet("hopq"),
        "The scheduler's CPU for each task": _busy_fleet("CPU a task: scheduler"),
        "A query, idle": _busy_fleet("a query, idle"),
        "A query, under that load": _busy_fleet("a query, meanwhile"),
    },
    "samples": {
        "A heartbeat without samples": ["A heartbeat without samples"],
        "A heartbeat with samples, over one without": ["With samples, over without"],
        "`hopq top`, for each task": ["Listing the running tasks, for each"],
    },
    "array": {
        "Submitting an array of 1,000,000 tasks": ["Submit, 1,000,000 tasks"],
        "Canceling that array": ["Cancel, 1,000,000 tasks"],
    },
    "queue": {
        "The scheduler's memory for each of 100,000 queued jobs": [
            "Memory for each of 100,000 queued jobs"
        ],
        "A restart with those jobs, until it answers": ["Restart, until it answers"],
        "A restart with those jobs, until it places": ["Restart, until it places"],
    },
    "restart": {
        "The journal of 1,000,000 ended tasks": ["Journal of 1,000,000 ended tasks in 10,000 jobs"],
        "A restart on that journal, over one on an empty journal": [
            "Restart on 10,000 jobs, over empty"
        ],
    },
    "heavy": {
        "No load": [
            "No load: the median answer", "No load: the slowest answer",
            "No load: finding the dead node",
        ],
        **{load.title: [f"{load.name}: {what}" for what in _UNDER_LOAD] for load in LOADS},
    },
    "idle": {
        "An idle worker's memory": ["The worker's resident memory"],
        "Its waiting keepers' memory, for 8 slots": ["Its waiting keepers' memory (PSS), in all"],
    },
    "workflows": {
        "Running a chain of 1,000 steps": ["Chain of 1,000, to run"],
        "Running a fan-in of 1,000 steps": ["Fan-in of 1,000, to run"],
    },
}  # fmt: skip


def update(page: str, results: dict[str, Any]) -> str:
    """Returns the page with the lines of every row that `results` measured without an error."""
    if (results["scale"], results["broker"]) != (1, "rabbitmq"):
        raise ValueError("the page shows only results at --scale 1, on RabbitMQ")
    for name, row in results["rows"].items():
        if row["error"]:
            print(f"{name} failed, so its lines were left as they are", file=sys.stderr)
            continue
        figures = {f["name"]: Figure(f["name"], f["samples"], f["unit"]) for f in row["figures"]}
        for label, names in LINES.get(name, {}).items():
            for missing in filter(None, (each for each in names if each not in figures)):
                print(f"{name} did not measure {missing}, so its cell is empty", file=sys.stderr)
            cells = _cells([figures.get(each, Figure(each, ())) for each in names])
            old = re.search(rf"^\| {re.escape(label)} \|.*", page, re.MULTILINE)
            if old is None:
                raise ValueError(f"the page has no line for {label!r}")
            page = page[: old.start()] + table_line(label, *cells) + page[old.end() :]
    return page


def _cells(figures: list[Figure]) -> list[str]:
    """Returns the medians. A line with only one figure has room for its range too."""
    medians = [figure.median_text().replace(" a second", "/s") for figure in figures]
    return [*medians, figures[0].range_text()] if len(figures) == 1 else medians


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python -m benchmarks.page FILE...")
    for file in sys.argv[1:]:
        try:
            PAGE.write_text(update(PAGE.read_text(), json.loads(Path(file).read_text())))
        except (OSError, ValueError) as error:
            sys.exit(f"{file}: {error}")
