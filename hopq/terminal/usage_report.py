"""Prints what `hopq usage` and `hopq efficiency` report."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from broker.protocol.text import printable
from broker.protocol.units import format_duration, format_size
from broker.protocol.usage import Efficiency, Grouping, StepEfficiency, Usage, UsageRow
from hopq.terminal import printing

_FIGURES = ("attempts", "cpu_seconds", "cpu_time", "gpu_seconds", "memory_byte_seconds")
_HOUR = 3_600
# A spreadsheet takes a cell for a formula, a number, a date or a truth value unless it begins with
# a letter. Among those that do, it converts only truth values and dates such as "mar-1".
_STAYS_TEXT = re.compile(
    r"(?!(?:true|false)\s*$|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
    r"(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?[-/.,\s]*\d)[^\W\d]|$",
    re.IGNORECASE,
)
# Where a semicolon or a tab separates cells, a formula could also begin after one.
_INNER_FORMULA = re.compile(r"(?<=;)(?=[\s\"]*[-=+@])")


def as_json(usage: Usage, keys: Sequence[Grouping]) -> None:
    print("[" + ",".join(f"\n{json.dumps(each)}" for each in _records(usage, keys)) + "\n]")


def as_csv(usage: Usage, keys: Sequence[Grouping]) -> None:
    """Prints UTF-8, whatever the terminal's encoding is. Text is quoted, and numbers are not."""
    text = io.StringIO()
    text.write(",".join([*keys, *_FIGURES, "utilisation", "cluster_utilisation"]) + "\n")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    for record in _records(usage, keys):
        writer.writerow(_csv_cell(key, value) for key, value in record.items())
    printing.write_bytes(sys.stdout, text.getvalue().encode())


def spreadsheet_text(name: str) -> str:
    """Returns a name, after an apostrophe if a spreadsheet would make something else of it."""
    name = _INNER_FORMULA.sub("'", printable(name))
    return name if _STAYS_TEXT.match(name) else f"'{name}"


def as_table(usage: Usage, keys: Sequence[Grouping], only: Mapping[str, str | None]) -> None:
    """`only` has the user, the project and the partition that were asked for, each or None."""
    last = max(usage.until - timedelta(microseconds=1), usage.since)
    whose = "Your usage and your projects'" if usage.partial else "Usage"
    chosen = " and ".join(
        f"{key} {printable(name)}" if name else f"no {key}"
        for key, name in only.items()
        if name is not None
    )
    period = f"from {usage.since:%Y-%m-%d} to {last:%Y-%m-%d}, in UTC"
    printing.out(f"{whose} {period}" + f", for {chosen}" * bool(chosen))
    rows = [
        [*(getattr(row, key) or None for key in keys), *_table_figures(row, usage)]
        for row in usage.rows
    ]
    if len(rows) > 1:
        sums = {name: sum(getattr(row, name) for row in usage.rows) for name in _FIGURES}
        figures = _table_figures(UsageRow.model_validate(sums), usage)
        rows.append(["TOTAL", *[""] * (len(keys) - 1), *figures])
    columns = ["ATTEMPTS", "CPU HOURS", "USED", "GPU HOURS", "MEMORY GB HOURS", "OF CLUSTER"]
    sys.stdout.flush()
    empty = "nothing was charged"
    if usage.partial and chosen:
        empty += " that you may see; only an administrator sees everyone's usage"
    printing.table([*map(str.upper, keys), *columns], rows, empty)
    for line in _utilisation(usage):
        printing.out(line)


def efficiency_table(report: Efficiency) -> None:
    columns = ["ID", "NAME", "OWNER", "ATTEMPTS", "WASTED CPU HOURS", "CPUS", "MEMORY", "TIME"]
    rows = map(_efficiency_row, report.steps)
    printing.table([*columns, "NEXT TIME"], rows, "no job has anything to improve")


def _records(usage: Usage, keys: Sequence[Grouping]) -> Iterator[dict[str, str | float]]:
    cluster = usage.cluster
    for row in usage.rows:
        yield {
            **{name: getattr(row, name) for name in (*keys, *_FIGURES)},
            "utilisation": cluster.part_of_offered(row.cpu_seconds),
            "cluster_utilisation": cluster.part_of_offered(cluster.cpu_seconds),
        }


def _csv_cell(key: str, value: str | float) -> str | float:
    if isinstance(value, str):
        return value if key in ("month", "day") else spreadsheet_text(value)
    return round(value) if key == "memory_byte_seconds" else round(value, 6)


def _table_figures(row: UsageRow, usage: Usage) -> list[str | None]:
    return [
        f"{row.attempts:,}",
        _hours(row.cpu_seconds),
        _percent(row.cpu_time, row.cpu_seconds),
        _hours(row.gpu_seconds),
        _hours(row.memory_byte_seconds / 2**30),
        _percent(row.cpu_seconds, usage.cluster.cpu_seconds_offered),
    ]


def _utilisation(usage: Usage) -> Iterator[str]:
    cluster = usage.cluster
    if not (offered := cluster.cpu_seconds_offered):
        return
    yield ""
    parts = [f"{_percent(cluster.cpu_seconds, offered)} of {_hours(offered)} CPU hours"]
    if gpus := cluster.gpu_seconds_offered:
        parts.append(f"{_percent(cluster.gpu_seconds, gpus)} of {_hours(gpus)} GPU hours")
    yield f"The cluster's utilisation: {', and '.join(parts)}."
    if running := cluster.cpu_seconds_running:
        yield f"That includes {_hours(running)} CPU hours of running tasks, not yet charged."
    if down := cluster.cpu_seconds_down:
        yield f"Nodes were down or drained for {_percent(down, offered)} of all CPU hours."


def _efficiency_row(step: StepEfficiency) -> list[object]:
    memory = step.peak_memory and format_size(step.peak_memory)
    return [
        step.id,
        step.name,
        step.owner,
        f"{step.attempts:,}",
        _hours(step.wasted_cpu_seconds),
        _used_of(None if step.cpus_used is None else f"{step.cpus_used:.1f}", step.cpus),
        _used_of(memory, step.memory and format_size(step.memory)),
        _used_of(
            format_duration(step.longest_run), step.time_limit and format_duration(step.time_limit)
        ),
        step.advice or None,
    ]


def _used_of(used: object, asked: object) -> str:
    return f"{used or '?'} of {asked}" if asked else str(used or "-")


def _hours(seconds: float) -> str:
    hours = seconds / _HOUR
    if 0 < hours < 0.005:
        return "<0.01"
    return f"{hours:,.2f}" if 0 < hours < 100 else f"{hours:,.0f}"


def _percent(part: float, whole: float) -> str | None:
    return f"{part / whole:.1%}" if whole else None
