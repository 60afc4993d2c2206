"""Searches the jobs, attempts and events in SQLite."""

import json
import unicodedata
from collections.abc import Sequence

from actors.journal.interface import AttemptSums, StoredEvent
from actors.journal.sqlite.database import Database
from actors.model.records import (
    Attempt,
    AttemptRecord,
    AttemptTerms,
    EventRecord,
)
from broker.protocol import limits
from broker.protocol.attempts import Result, Start
from broker.protocol.ids import JobId, Selector, task_id
from broker.protocol.requests import ListJobs

_UNREADABLE = "its stored record cannot be read"
# SQLite's own `lower` is far quicker than a call to Python, but knows only ASCII.
_FOLDED_NAME = (
    "iif(length(name) = length(CAST(name AS BLOB)), lower(name), fold_case(CAST(name AS BLOB)))"
)
# Goes from each node to the next in the index, and so never reads all of a node's attempts.
_NODES_SINCE = """
    WITH RECURSIVE known (name) AS (
        SELECT ''
        UNION ALL
        SELECT (SELECT min(node) FROM attempts WHERE ended IS NOT NULL AND node > name)
        FROM known WHERE name IS NOT NULL
    )
    SELECT name FROM known WHERE EXISTS (SELECT 1 FROM attempts WHERE node = name AND ended >= ?)
    UNION SELECT node FROM attempts WHERE ended IS NULL
"""
# A straggler that was stopped has the cause `time_limit` too, but with an error.
_ATTEMPT_SUMS = """
    SELECT version, count(*), count(DISTINCT array_index), sum(cause IS NULL),
        sum(cause IS 'out_of_memory'), sum(cause IS 'time_limit' AND error IS NULL),
        total(seconds), max(seconds), total(cpu_time), max(cpu_time / max(seconds, 0.1)),
        max(peak), total(peak * seconds)
    FROM (
        SELECT array_index, iif(json_valid(terms), json_extract(terms, '$.version'), 0) AS version,
            json_extract(facts, '$.cause') AS cause, json_extract(facts, '$.error') AS error,
            coalesce(json_extract(facts, '$.run_time'), 0.0) AS seconds,
            json_extract(facts, '$.cpu_time') AS cpu_time,
            coalesce(json_extract(facts, '$.peak_memory'), 0) AS peak
        FROM attempts WHERE job = ? AND step = ? AND over AND json_valid(facts) LIMIT ?
    ) GROUP BY version
"""


def fold_case(utf8: bytes) -> str:
    """Returns a text in a form that is the same in any case, and however accents are encoded."""
    return unicodedata.normalize("NFKC", utf8.decode(errors="replace")).casefold()


class SqliteHistory:
    """The journal's `History` in SQLite."""

    def __init__(self, db: Database) -> None:
        self._db = db

    def job_ids(self, query: ListJobs, limit: int) -> list[JobId]:
        filters: dict[str, object] = {
            "id > ?": query.after,
            "id < ?": query.before,
            f"instr({_FOLDED_NAME}, ?)": query.name_has and fold_case(query.name_has.encode()),
            "coalesce(ended >= ?, 1)": query.ended_since,
            "owner = ?": query.owner,
            "name = ?": query.name,
            "key = ?": query.key,
            "partition = ?": query.partition,
            "project = ?": query.project,
            "EXISTS (SELECT 1 FROM job_nodes WHERE job = id AND node = ?)": query.node,
            "state IN (SELECT value FROM json_each(?))": json.dumps(query.states)
            if query.states
            else None,
        }
        where = {sql: value for sql, value in filters.items() if value is not None}
        with_ended = any(state.ended for state in query.states) if query.states else query.ended
        clause = " AND ".join([*where, *([] if with_ended else ["ended IS NULL"])])
        order = "DESC" if query.last else ""
        sql = f"SELECT id FROM jobs WHERE {clause} ORDER BY id {order} LIMIT ?"
        return sorted(job for (job,) in self._db.rows(sql, *where.values(), limit))

    def jobs_that_ran(self, owner: str | None, since: float, limit: int) -> list[JobId]:
        sql = (
            "SELECT id FROM jobs WHERE coalesce(owner = ?, 1) AND coalesce(ended >= ?, 1) "
            "AND EXISTS (SELECT 1 FROM job_nodes WHERE job = id) ORDER BY id DESC LIMIT ?"
        )
        return [job for (job,) in self._db.rows(sql, owner, since, limit)]

    def attempt_sums(self, job: JobId, step: str, limit: int) -> dict[int, AttemptSums]:
        rows = self._db.rows(_ATTEMPT_SUMS, job, step, limit)
        return {version: AttemptSums(*sums) for version, *sums in rows}

    def name_and_owner(self, job: JobId) -> tuple[str, str] | tuple[None, None]:
        rows = self._db.rows("SELECT name, owner FROM jobs WHERE id = ?", job)
        return rows[0] if rows else (None, None)

    def attempts(self, job: JobId, step: str, first: int, last: int) -> list[AttemptRecord]:
        where = "job = ? AND step = ? AND array_index BETWEEN ? AND ? ORDER BY array_index, number"
        return self._attempts(where, job, step, first, last)

    def attempts_after(
        self, job: JobId, step: str, after: tuple[int, int], last: int, limit: int
    ) -> list[AttemptRecord]:
        where = "job = ? AND step = ? AND (array_index, number) > (?, ?) AND array_index <= ?"
        values = job, step, *after, last, limit
        return self._attempts(f"{where} ORDER BY array_index, number LIMIT ?", *values)

    def attempts_numbered(
        self, job: JobId, step: str, indices: Sequence[int], number: int
    ) -> list[AttemptRecord]:
        among = "array_index IN (SELECT value FROM json_each(?))"
        where = f"job = ? AND step = ? AND {among} AND number = ?"
        return self._attempts(where, job, step, json.dumps(indices), number)

    def attempts_ended(
        self, job: JobId, step: str, indices: range, number: int, since: float, limit: int
    ) -> list[AttemptRecord]:
        where = "job = ? AND step = ? AND array_index BETWEEN ? AND ? AND number = ? AND ended >= ?"
        values = job, step, indices[0], indices[-1], number, since, limit
        return self._attempts(f"{where} ORDER BY array_index LIMIT ?", *values)

    def attempts_running(self, nodes: Sequence[str], limit: int) -> list[AttemptRecord]:
        if not nodes:
            return self._attempts("ended IS NULL LIMIT ?", limit)
        where = "ended IS NULL AND node IN (SELECT value FROM json_each(?)) LIMIT ?"
        return self._attempts(where, json.dumps(nodes), limit)

    def attempts_since(self, since: float, node: str | None, limit: int) -> list[AttemptRecord]:
        latest = "ended >= ? ORDER BY ended DESC LIMIT ?"
        if node is None:
            return self._attempts(latest, since, limit)
        return self._attempts(f"node = ? AND {latest}", node, since, limit)

    def count_since(self, since: float, node: str, limit: int) -> int:
        sql = "SELECT count(*) FROM (SELECT 1 FROM attempts WHERE node = ? AND ended >= ? LIMIT ?)"
        return int(self._db.value(sql, node, since, limit))

    def nodes_since(self, since: float) -> list[str]:
        return [node for (node,) in self._db.rows(_NODES_SINCE, since)]

    def events(self, after: int, limit: int) -> list[StoredEvent]:
        return self._events("TRUE", (), after, limit)

    def job_events(
        self, of: Selector, after: int, limit: int, latest: bool = False, before: int | None = None
    ) -> list[StoredEvent]:
        if of.step is None:
            return self._events("job = ?", [of.job], after, limit, latest, before)
        pieces = of.indices.pieces if of.indices else [range(limits.INDEX + 1)]
        where = "job = ? AND (step IS NULL OR (step = ? AND last >= ? AND first <= ?))"
        values = of.job, of.step, pieces[0][0], pieces[-1][-1]
        return self._events(where, values, after, limit, latest, before)

    def node_events(
        self, node: str, after: int, limit: int, latest: bool = False, before: int | None = None
    ) -> list[StoredEvent]:
        return self._events("about_node = ?", [node], after, limit, latest, before)

    def latest_event(self) -> int:
        return int(self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'events'") or 0)

    def published(self) -> int:
        return int(self._db.value("SELECT seq FROM published"))

    def _attempts(self, where: str, *values: object) -> list[AttemptRecord]:
        """Returns the attempts that match. An invalid record keeps only what its row tells."""
        columns = "job, step, array_index, number, node, ended, facts, terms"
        rows = self._db.rows(f"SELECT {columns} FROM attempts WHERE {where}", *values)
        records = []
        for job, step, index, number, node, ended, text, unusual in rows:
            kind = Start if ended is None else Result
            if (facts := self._db.load_if_valid(kind, text)) is None:
                known = {"seq": 0, "task": task_id(job, step, index), "attempt": number}
                times = dict.fromkeys(("started", "ended"), ended or 0)
                facts = kind.model_validate(known | times | {"error": _UNREADABLE})
            attempt = Attempt(job, step, index, facts.attempt, facts.task)
            terms = (unusual and self._db.load_if_valid(AttemptTerms, unusual)) or AttemptTerms()
            records.append(AttemptRecord(attempt, node, facts, terms))
        return records

    def _events(
        self,
        where: str,
        values: Sequence[object],
        after: int,
        limit: int,
        latest: bool = False,
        before: int | None = None,
    ) -> list[StoredEvent]:
        """Returns the first events that match, or with `latest` the last, in rising order."""
        sql = (
            f"SELECT seq, event, at, job, about_node FROM events WHERE {where} "
            f"AND seq > ? AND seq < ? ORDER BY seq {'DESC' if latest else ''} LIMIT ?"
        )
        rows = self._db.rows(
            sql, *values, after, limits.NUMBER if before is None else before, limit
        )
        return [
            StoredEvent(seq, self._db.load_if_valid(EventRecord, text) or _unreadable_event(*rest))
            for seq, text, *rest in (rows[::-1] if latest else rows)
        ]


def _unreadable_event(at: float, job: JobId | None, node: str | None) -> EventRecord:
    """Returns what takes the place of an invalid event, so that the numbers have no gap."""
    kind, subject = ("job.unreadable", str(job)) if job else ("node.unreadable", node or "")
    return EventRecord(kind, subject, at, job, node=node, message=_UNREADABLE)
