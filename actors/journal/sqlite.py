"""The journal's reads and writes, on an open SQLite database."""

import contextlib
import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from actors.effects import SavePlacements, SaveReply, SaveRuns, SaveSpec, Write
from actors.journal.interface import JournalUnusable, NotStored, StoredEvent
from actors.records import (
    Attempt,
    AttemptRecord,
    ClusterRecord,
    EventRecord,
    JobRecord,
    NodeRecord,
    Placement,
    Status,
    UsageRecord,
)
from broker.protocol import codec
from broker.protocol.attempts import Result, Start
from broker.protocol.ids import JobId
from broker.protocol.requests import ListJobs
from broker.protocol.specs import JobSpec
from broker.protocol.states import Cause

T = TypeVar("T")

_PURGE_ROWS = 2_000
_PURGE_JOBS = 100
# For each table of a job's rows, the columns that single one out.
_JOB_ROWS = {
    "events": "seq",
    "attempts": "job, step, array_index, number",
    "runs": "job, step, start",
    "job_nodes": "job, node",
    "specs": "job",
    "environments": "job",
}


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _dump(record: object) -> str:
    return _adapter(type(record)).dump_json(record, exclude_none=True).decode()


# Most runs hold one of a few statuses.
_dump_status = lru_cache(maxsize=1024)(_dump)


class SqliteJournal:
    def __init__(
        self, db: sqlite3.Connection, name: str, on_new_job: Callable[[int], None] | None = None
    ) -> None:
        self._db = db
        self._name = name
        self._on_new_job = on_new_job
        self._load_status = lru_cache(maxsize=1024)(lambda text: self._load(Status, text))

    def commit(self, writes: Sequence[Write]) -> None:
        # Rows of one table keep their order. A record that is saved twice is the same object.
        rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        runs: dict[tuple[Any, ...], Status | None] = {}
        placements: dict[tuple[Any, ...], Placement | None] = {}
        last_job = None
        for write in {id(write): write for write in writes}.values():
            if isinstance(write, SaveRuns):
                runs.update({(write.job, write.step, at): s for at, s in write.runs.items()})
            elif isinstance(write, SavePlacements):
                placements.update({(write.node, seq): p for seq, p in write.placements.items()})
            else:
                for sql, row in _rows_for(write):
                    rows[sql].append(row)
                if isinstance(write, ClusterRecord):
                    last_job = write.last_job
        for key, status in runs.items():
            if status is None:
                rows["DELETE FROM runs WHERE job = ? AND step = ? AND start = ?"].append(key)
            else:
                rows["REPLACE INTO runs VALUES (?, ?, ?, ?)"].append((*key, _dump_status(status)))
        for key, placement in placements.items():
            if placement is None:
                rows["DELETE FROM placements WHERE node = ? AND seq = ?"].append(key)
            else:
                rows["REPLACE INTO placements VALUES (?, ?, ?)"].append((*key, _dump(placement)))
        with self._transaction():
            for sql, batch in rows.items():
                self._db.executemany(sql, batch)
        if last_job and self._on_new_job:
            self._on_new_job(last_job)

    def cluster(self) -> ClusterRecord:
        return self._load(ClusterRecord, self._value("SELECT record FROM cluster"))

    def usage(self) -> list[UsageRecord]:
        return [UsageRecord(*row) for row in self._rows("SELECT user, usage, at FROM usage")]

    def live_jobs(self) -> list[JobId]:
        return sorted(job for (job,) in self._rows("SELECT id FROM jobs WHERE ended IS NULL"))

    def job(self, job: JobId) -> JobRecord | None:
        text = self._value("SELECT record FROM jobs WHERE id = ?", job)
        return None if text is None else self._load(JobRecord, text)

    def jobs(self, query: ListJobs, limit: int) -> list[JobRecord]:
        tests: dict[str, object] = {
            "id > ?": query.after,
            "owner = ?": query.owner,
            "name = ?": query.name,
            "key = ?": query.key,
            "EXISTS (SELECT 1 FROM job_nodes WHERE job = id AND node = ?)": query.node,
            "state IN (SELECT value FROM json_each(?))": json.dumps(query.states)
            if query.states
            else None,
        }
        where = {test: value for test, value in tests.items() if value is not None}
        with_ended = any(state.ended for state in query.states) if query.states else query.ended
        clause = " AND ".join([*where, *([] if with_ended else ["ended IS NULL"])])
        sql = f"SELECT record FROM jobs WHERE {clause} ORDER BY id LIMIT ?"
        return [self._load(JobRecord, text) for (text,) in self._rows(sql, *where.values(), limit)]

    def job_with_key(self, owner: str, key: str) -> JobId | None:
        job: JobId | None = self._value(
            "SELECT id FROM jobs WHERE key = ? AND owner = ?", key, owner
        )
        return job

    def spec(self, job: JobId) -> JobSpec:
        return self._load(JobSpec, self._value("SELECT spec FROM specs WHERE job = ?", job))

    def environment(self, job: JobId) -> dict[str, str] | None:
        text = self._value("SELECT environment FROM environments WHERE job = ?", job)
        return None if text is None else self._load(dict[str, str], text)

    def runs(self, job: JobId, step: str, start: int = 0) -> Iterator[tuple[int, Status]]:
        step_runs = "FROM runs WHERE job = ? AND step = ? AND start"
        start = self._value(f"SELECT max(start) {step_runs} <= ?", job, step, start) or 0
        page = f"SELECT start, status {step_runs} >= ? ORDER BY start LIMIT 1000"
        while rows := self._rows(page, job, step, start):
            yield from ((at, self._load_status(text)) for at, text in rows)
            start = rows[-1][0] + 1

    def attempts(self, job: JobId, step: str, first: int, last: int) -> list[AttemptRecord]:
        sql = (
            "SELECT array_index, node, over, facts FROM attempts "
            "WHERE job = ? AND step = ? AND array_index BETWEEN ? AND ? "
            "ORDER BY array_index, number"
        )
        records = []
        for index, node, over, text in self._rows(sql, job, step, first, last):
            facts = self._load(Result if over else Start, text)
            attempt = Attempt(job, step, index, facts.attempt, facts.task)
            records.append(AttemptRecord(attempt, node, facts))
        return records

    def node_names(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT name FROM nodes")]

    def node(self, name: str) -> tuple[NodeRecord, list[Placement]] | None:
        text = self._value("SELECT record FROM nodes WHERE name = ?", name)
        if text is None:
            return None
        rows = self._rows("SELECT placement FROM placements WHERE node = ? ORDER BY seq", name)
        return self._load(NodeRecord, text), [self._load(Placement, row) for (row,) in rows]

    def job_events(self, job: JobId, after: int, limit: int) -> list[StoredEvent]:
        return self._events("job = ? AND seq > ? ORDER BY seq", job, after, limit)

    def node_events(self, node: str, after: int, limit: int, latest: bool) -> list[StoredEvent]:
        clause = f"about_node = ? AND seq > ? ORDER BY seq {'DESC' if latest else ''}"
        return sorted(self._events(clause, node, after, limit), key=lambda stored: stored.seq)

    def reply(self, user: str, request: str) -> bytes | None:
        sql = "SELECT reply FROM replies WHERE user = ? AND request = ?"
        reply: bytes | None = self._value(sql, user, request)
        return reply

    def purge(self, ended_before: float, asked_before: float) -> bool:
        def delete(table: str, key: str, where: str, *values: object) -> int:
            chosen = f"SELECT {key} FROM {table} WHERE {where} LIMIT {_PURGE_ROWS}"
            return self._db.execute(
                f"DELETE FROM {table} WHERE ({key}) IN ({chosen})", values
            ).rowcount

        doomed = "job IN (SELECT job FROM purging)"
        with self._transaction():
            if self._value("SELECT job FROM purging") is None:
                old = f"SELECT id FROM jobs WHERE ended < ? LIMIT {_PURGE_JOBS}"
                self._db.execute(f"INSERT INTO purging {old}", (ended_before,))
                self._db.execute("DELETE FROM jobs WHERE id IN (SELECT job FROM purging)")
            deleted = sum(delete(table, key, doomed) for table, key in _JOB_ROWS.items())
            if not deleted:
                deleted += self._db.execute("DELETE FROM purging").rowcount
                deleted += delete("replies", "rowid", "at < ?", asked_before)
                deleted += delete("events", "seq", "job IS NULL AND at < ?", ended_before)
        return deleted > 0

    def close(self) -> None:
        self._db.close()

    def _events(self, clause: str, *values: object) -> list[StoredEvent]:
        rows = self._rows(f"SELECT seq, event FROM events WHERE {clause} LIMIT ?", *values)
        return [StoredEvent(seq, self._load(EventRecord, text)) for seq, text in rows]

    def _rows(self, sql: str, *values: object) -> list[Any]:
        try:
            return self._db.execute(sql, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise damaged(self._name, str(error)) from error

    def _value(self, sql: str, *values: object) -> Any:
        rows = self._rows(sql, *values)
        return rows[0][0] if rows else None

    def _load(self, kind: type[T], text: str | None) -> T:
        try:
            record: T = _adapter(kind).validate_json(text or "")
        except ValueError:
            raise damaged(self._name, f"a stored {kind.__name__} cannot be read") from None
        return record

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            self._db.execute("BEGIN")
            yield
            self._db.execute("COMMIT")
        except sqlite3.OperationalError as error:
            raise NotStored(f"the journal {self._name} cannot be written: {error}") from error
        except sqlite3.DatabaseError as error:
            if type(error) is sqlite3.DatabaseError:  # its subclasses are our own mistakes
                raise damaged(self._name, str(error)) from error
            raise
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")


def damaged(name: str, how: str) -> JournalUnusable:
    return JournalUnusable(
        f"the journal {name} is damaged: {how}. Put back a copy, or for an empty cluster move away "
        "its folder and every node's spool"
    )


def _rows_for(write: Write) -> Iterator[tuple[str, tuple[Any, ...]]]:
    match write:
        case AttemptRecord(attempt, node, facts):
            row = (*attempt[:4], node, isinstance(facts, Result), _dump(facts))
            yield "REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?)", row
            yield "INSERT OR IGNORE INTO job_nodes VALUES (?, ?)", (attempt.job, node)
        case EventRecord():
            concerns_node = write.job is None or write.cause in (
                Cause.NODE_LOST,
                Cause.LAUNCH_FAILED,
            )
            yield (
                "INSERT INTO events (at, job, about_node, event) VALUES (?, ?, ?, ?)",
                (write.at, write.job, write.node if concerns_node else None, _dump(write)),
            )
        case JobRecord():
            yield (
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
                "SET state = excluded.state, ended = excluded.ended, record = excluded.record",
                (
                    write.id,
                    write.owner,
                    write.name,
                    write.key,
                    write.state,
                    write.ended,
                    _dump(write),
                ),
            )
        case SaveSpec(job, spec):
            yield (
                "REPLACE INTO specs VALUES (?, ?)",
                (job, _dump(spec.model_copy(update={"env": None}))),
            )
            if spec.env is not None:
                yield "INSERT INTO environments VALUES (?, ?)", (job, json.dumps(spec.env))
        case NodeRecord():
            yield "REPLACE INTO nodes VALUES (?, ?)", (write.name, _dump(write))
        case UsageRecord(user, usage, at):
            yield "REPLACE INTO usage VALUES (?, ?, ?)", (user, usage, at)
        case ClusterRecord():
            yield "REPLACE INTO cluster VALUES (1, ?)", (_dump(write),)
        case SaveReply(user, reply, at):
            yield (
                "REPLACE INTO replies VALUES (?, ?, ?, ?)",
                (user, reply.id, at, codec.encode(reply)),
            )
