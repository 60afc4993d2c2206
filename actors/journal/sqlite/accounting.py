"""Sums the charges in SQLite, and what the nodes offered.

The charges are stored three times, so that each common report reads few rows, in their order:

    node_charges    by payer, day and node; read only for a report that needs both payers and nodes
    daily_charges   by payer and day
    node_totals     by partition, node and day

A report is read a *section* at a time. A section is the rows that have the same names for whichever
of user, project and partition it is grouped by. So a page costs no more than its own sections.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import dropwhile, islice

from actors.journal.interface import ChargeQuery, ClusterTotals, GroupKey
from actors.journal.sqlite.database import Database
from actors.model.charges import DAY, Figures, Payer
from actors.model.messages import Now

_SUMS = ", ".join(f"sum({column})" for column in Figures._fields)
_AMONG = "IN (SELECT value FROM json_each(?))"
_MONTH = f"strftime('%Y-%m', day * {DAY}, 'unixepoch')"
_DATE = f"date(day * {DAY}, 'unixepoch')"
# The next two queries step from name to name in the table's index, and so never read all rows.
_PARTITIONS = """
    WITH RECURSIVE known (name) AS (
        SELECT min(partition) FROM node_totals UNION ALL
        SELECT (SELECT min(partition) FROM node_totals WHERE partition > name)
        FROM known WHERE name IS NOT NULL
    )
    SELECT name FROM known WHERE name IS NOT NULL
"""
_NODES = """
    WITH RECURSIVE known (name) AS (
        SELECT min(node) FROM node_totals WHERE partition = ?1 UNION ALL
        SELECT (SELECT min(node) FROM node_totals WHERE partition = ?1 AND node > name)
        FROM known WHERE name IS NOT NULL
    )
    SELECT name FROM known WHERE name IS NOT NULL
"""
# In the next two queries, ?1 and ?2 are the bounds of the period on the steady clock.
_OPEN_OFFERINGS = """
    SELECT total(cpus * seconds), total(cpus * seconds * is_down), total(gpus * seconds) FROM (
        SELECT json_extract(record, '$.offering[0]') AS cpus,
            json_extract(record, '$.offering[1]') AS gpus,
            json_extract(record, '$.offering[2]') AS is_down,
            max(?2 - max(json_extract(record, '$.offering[3]'), ?1), 0) AS seconds
        FROM nodes WHERE json_valid(record)
    )
"""
_RUNNING = """
    SELECT total(cpus * seconds), total(gpus * seconds) FROM (
        SELECT json_extract(placement, '$.cpus') AS cpus, json_extract(placement, '$.gpus') AS gpus,
            max(?2 - max(json_extract(placement, '$.since')
                + coalesce(json_extract(placement, '$.charged'), 0), ?1), 0) AS seconds
        FROM placements WHERE node IN (
            SELECT name FROM nodes
            WHERE json_valid(record) AND json_extract(record, '$.state') != 'down'
        ) AND json_valid(placement) AND json_extract(placement, '$.since')
            AND NOT json_extract(placement, '$.lost')
    )
"""

_Row = tuple[GroupKey, Figures]


class SqliteAccounting:
    """The journal's `Accounting` in SQLite."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def charges(self, query: ChargeQuery, after: GroupKey | None, limit: int) -> list[_Row]:
        of_everyone = query.viewer is None and query.user is None and query.project is None
        if of_everyone and "node" in query.by and not {"user", "project"} & set(query.by):
            rows = self._by_node(query, after or ())
        else:
            rows = self._by_payer(query, after or ())
        return list(islice(dropwhile(lambda row: after and row[0] <= after, rows), limit))

    def cluster_totals(self, days: range, now: Now) -> ClusterTotals:
        lead, period = now.wall - now.steady, (days.start, days.stop - 1)
        bounds = days.start * DAY - lead, min(days.stop * DAY - lead, now.steady)
        ((cpu_charged, gpu_charged),) = self._db.rows(
            "SELECT total(cpu_seconds), total(gpu_seconds) FROM daily_charges "
            "WHERE payer IN (SELECT id FROM payers) AND day BETWEEN ? AND ?",
            *period,
        )
        ((cpu_running, gpu_running),) = self._db.rows(_RUNNING, *bounds)
        (closed,) = self._db.rows(
            "SELECT total(cpu_seconds), total(cpu_seconds_down), total(gpu_seconds) "
            "FROM offered WHERE day BETWEEN ? AND ?",
            *period,
        )
        (still_open,) = self._db.rows(_OPEN_OFFERINGS, *bounds)
        offered = map(sum, zip(closed, still_open, strict=True))
        return ClusterTotals(cpu_charged, gpu_charged, cpu_running, gpu_running, *offered)

    def _by_payer(self, query: ChargeQuery, start: GroupKey) -> Iterator[_Row]:
        """Yields the rows in order, from the section that has the key `start`."""
        sections: dict[GroupKey, list[int]] = defaultdict(list)
        for number, *names in self._db.rows("SELECT id, user, project, partition FROM payers"):
            if query.includes(payer := Payer(*names)):
                key = tuple(getattr(payer, each) for each in Payer._fields if each in query.by)
                sections[key].append(number)
        table, columns = ("node_charges", ["node"]) if "node" in query.by else ("daily_charges", [])
        for key, payers in sorted(sections.items()):
            if key >= start[: len(key)]:
                source = f"{table} WHERE payer {_AMONG}"
                yield from self._sums(query, key, columns, source, json.dumps(payers))

    def _by_node(self, query: ChargeQuery, start: GroupKey) -> Iterator[_Row]:
        """Yields rows as `_by_payer` does, from all users' totals. Each node is a section."""
        sections: dict[GroupKey, list[str]] = defaultdict(list)
        for (partition,) in self._db.rows(_PARTITIONS):
            if query.partition in (None, partition):
                for (node,) in self._db.rows(_NODES, partition):
                    key: GroupKey = (partition, node) if "partition" in query.by else (node,)
                    sections[key].append(partition)
        for key, partitions in sorted(sections.items()):
            if key >= start[: len(key)]:
                source = f"node_totals WHERE partition {_AMONG} AND node = ?"
                yield from self._sums(query, key, [], source, json.dumps(partitions), key[-1])

    def _sums(
        self, query: ChargeQuery, key: GroupKey, columns: list[str], source: str, *values: object
    ) -> Iterator[_Row]:
        """Yields one section's rows, grouped by these columns and by the query's periods."""
        periods = [sql for name, sql in (("month", _MONTH), ("day", _DATE)) if name in query.by]
        groups = ", ".join([*columns, *(["day"] if "day" in query.by else periods)])
        sql = (
            f"SELECT {', '.join([*columns, *periods, _SUMS])} FROM {source} AND day BETWEEN ? AND ?"
        )
        if groups:
            sql += f" GROUP BY {groups} ORDER BY {groups}"
        named = len(columns) + len(periods)
        for row in self._db.rows(sql, *values, query.days.start, query.days.stop - 1):
            if row[-1] is not None:  # a sum of no rows is null
                yield (*key, *row[:named]), Figures(*row[named:])
