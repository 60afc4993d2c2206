"""Stores the actors' state in SQLite, and reads it back."""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from cachetools import LRUCache

from actors.journal.interface import BadRecord
from actors.journal.sqlite.database import Database
from actors.journal.sqlite.disk import Disk, Share
from actors.journal.sqlite.rows import statements
from actors.journal.stored_status import StoredStatus
from actors.model.bulk import ITEMS_PER_BLOCK
from actors.model.effects import SaveSpec, Write
from actors.model.parked import Parked
from actors.model.records import (
    VERSIONED_OPTIONS,
    AdvanceReservation,
    Assignment,
    ClockRecord,
    ClusterRecord,
    JobRecord,
    NodeRecord,
    Notice,
    Spending,
    StepRecord,
    UsageRecord,
)
from actors.model.sizes import Holdings
from actors.model.task import TaskStatus, queued
from actors.model.work import JobWork, OpenRequest
from broker.protocol.conditions import Condition
from broker.protocol.ids import JobId
from broker.protocol.specs import JobSpec, StepSpec
from broker.protocol.states import State

_SPECS_KEPT = 16
# A reader may want only one run. So the first read is short, and each later one is twice as long.
_FIRST_RUNS_READ = 16
_MOST_RUNS_READ = 1_024
_parse_condition = lru_cache(maxsize=4096)(Condition.parse)


class _ParsedSpec(NamedTuple):
    """A job's spec, with its steps by name."""

    spec: JobSpec
    steps: dict[str, StepSpec]


class SqliteState:
    """The journal's `StateStore` in SQLite."""

    def __init__(
        self, db: Database, disk: Disk, on_new_job: Callable[[int], None] | None = None
    ) -> None:
        self._db = db
        self._disk = disk
        self._on_new_job = on_new_job
        # Neither of these can go stale: the first is keyed by the text that it parses, and a job's
        # items never change.
        self._load_status = lru_cache(maxsize=1024)(
            lambda text: self._db.load(StoredStatus, text).status()
        )
        self._item_row = lru_cache(maxsize=32)(self._read_item_row)
        # A large spec takes a second to parse. So the specs that were used last are kept, and so is
        # any that an actor still holds. Both caches have only a job's latest committed spec.
        self._recent_specs: LRUCache[JobId, _ParsedSpec] = LRUCache(_SPECS_KEPT)
        self._specs_in_use = WeakValueDictionary[JobId, JobSpec]()

    def commit(self, writes: Sequence[Write]) -> None:
        rows = statements(writes)

        def store() -> None:
            with self._db.transaction():
                for sql, batch in rows.items():
                    self._db.execute_many(sql, batch)

        has_new_job = any(isinstance(write, SaveSpec) and write.bulk for write in writes)
        self._disk.write(store, Share.NONE if has_new_job else Share.MOST)
        last_job = 0
        for write in writes:
            if isinstance(write, ClusterRecord):
                last_job = write.last_job
            elif isinstance(write, SaveSpec):
                self._recent_specs.pop(write.job, None)
                self._specs_in_use[write.job] = write.spec
        if last_job and self._on_new_job:
            self._on_new_job(last_job)

    def cluster(self) -> ClusterRecord:
        return self._db.load_essential(ClusterRecord, self._db.value("SELECT record FROM cluster"))

    def clock(self) -> ClockRecord | None:
        text = self._db.value("SELECT record FROM clock")
        return None if text is None else self._db.load_if_valid(ClockRecord, text)

    def usage(self) -> list[UsageRecord]:
        rows = self._db.rows("SELECT user, usage, at, project FROM usage")
        return [UsageRecord(*row) for row in rows]

    def reservations(self) -> list[AdvanceReservation]:
        rows = self._db.rows("SELECT record FROM reservations")
        return [self._db.load_essential(AdvanceReservation, text) for (text,) in rows]

    def spending(self, projects: Iterable[str]) -> list[Spending]:
        sql = (
            "SELECT project, month, cpu_seconds, gpu_seconds FROM spending "
            "WHERE project IN (SELECT value FROM json_each(?))"
        )
        return [Spending(*row) for row in self._db.rows(sql, json.dumps(list(projects)))]

    def holdings(self, user: str) -> Holdings:
        rows = self._db.rows("SELECT jobs, steps, size FROM holdings WHERE owner = ?", user)
        return Holdings(*rows[0]) if rows else Holdings()

    def live_jobs(self) -> list[JobId]:
        return sorted(job for (job,) in self._db.rows("SELECT id FROM jobs WHERE ended IS NULL"))

    def job(self, job: JobId) -> JobRecord | None:
        text = self._db.value("SELECT record FROM jobs WHERE id = ?", job)
        try:
            return None if text is None else self._db.load(JobRecord, text)
        except BadRecord as error:
            sql = "SELECT name, owner, key, state, ended FROM jobs WHERE id = ?"
            ((name, owner, key, state, ended),) = self._db.rows(sql, job)
            if state not in list(State):
                state = State.QUEUED if ended is None else State.FAILED
            first_event = "SELECT at FROM events WHERE job = ? ORDER BY seq LIMIT 1"
            submitted = self._db.value(first_event, job) or ended or 0
            record = JobRecord(job, name, owner, key, submitted, State(state), ended=ended)
            return replace(record, counts=dict.fromkeys(State, 0), unreadable=str(error))

    def parked(self, job: JobId) -> list[Parked]:
        rows = self._db.rows("SELECT message FROM parked WHERE job = ? ORDER BY number", job)
        return [self._db.load(Parked, text) for (text,) in rows]

    def has_job(self, job: JobId) -> bool:
        return bool(self._db.rows("SELECT 1 FROM jobs WHERE id = ?", job))

    def stored_size(self, job: JobId, most: int) -> tuple[int, int]:
        ((spec_bytes, rows),) = self._db.rows(
            "SELECT (SELECT length(CAST(spec AS BLOB)) FROM specs WHERE job = ?1), count(*) FROM ("
            "SELECT 1 FROM runs WHERE job = ?1 UNION ALL SELECT 1 FROM dependents WHERE job = ?1 "
            "LIMIT ?2 + 1)",
            job,
            most,
        )
        return spec_bytes or 0, rows

    def work(self, job: JobId) -> JobWork | None:
        text = self._db.value("SELECT record FROM work WHERE job = ?", job)
        return None if text is None else self._db.load(JobWork, text)

    def jobs_with_work(self) -> list[JobId]:
        sql = "SELECT job FROM work UNION SELECT job FROM parked"
        return [job for (job,) in self._db.rows(sql)]

    def open_requests(self) -> list[OpenRequest]:
        rows = self._db.rows("SELECT record FROM requests ORDER BY number")
        # An invalid request is left out. Its client has had no answer, and so sends it again.
        return [*filter(None, (self._db.load_if_valid(OpenRequest, text) for (text,) in rows))]

    def job_with_key(self, owner: str, key: str) -> JobId | None:
        job: JobId | None = self._db.value(
            "SELECT id FROM jobs WHERE key = ? AND owner = ?", key, owner
        )
        return job

    def spec(self, job: JobId) -> JobSpec:
        return self._parsed_spec(job).spec

    def step_specs(self, job: JobId) -> Mapping[str, StepSpec]:
        return self._parsed_spec(job).steps

    def keep_spec(self, job: JobId, spec: JobSpec) -> None:
        self._specs_in_use[job] = spec

    def steps(self, job: JobId, names: Sequence[str]) -> dict[str, StepRecord]:
        sql = "SELECT record FROM steps WHERE job = ? AND step = ?"
        return {
            name: self._db.load(StepRecord, text)
            if (text := self._db.value(sql, job, name))
            else self._new_step(job, name)
            for name in names
        }

    def old_options(self, job: JobId, step: str, version: int) -> dict[str, object]:
        # One seek for each option, however often the step has been updated.
        sql = (
            "SELECT each.value, (SELECT old.value FROM old_options AS old WHERE job = ? "
            "AND step = ? AND option = each.value AND version >= ? ORDER BY version LIMIT 1) "
            "FROM json_each(?) AS each"
        )
        rows = self._db.rows(sql, job, step, version, json.dumps(VERSIONED_OPTIONS))
        return {option: self._db.load(object, text) for option, text in rows if text is not None}

    def runs(self, job: JobId, step: str, start: int = 0) -> Iterator[tuple[int, TaskStatus]]:
        step_runs = "FROM runs WHERE job = ? AND step = ? AND start"
        if start:
            start = self._db.value(f"SELECT max(start) {step_runs} <= ?", job, step, start) or 0
        page = f"SELECT start, status {step_runs} >= ? ORDER BY start LIMIT ?"
        rows = self._db.rows(page, job, step, start, most := _FIRST_RUNS_READ)
        if not rows or rows[0][0] > start:
            spec, steps = self._parsed_spec(job)
            yield 0, TaskStatus(queued(awaits=spec.awaited_by(steps[step])))
        while rows:
            yield from ((at, self._load_status(text)) for at, text in rows)
            if len(rows) < most:
                return
            most = min(2 * most, _MOST_RUNS_READ)
            rows = self._db.rows(page, job, step, rows[-1][0] + 1, most)

    def item(self, job: JobId, step: str, index: int) -> str:
        offset = (index - 1) % ITEMS_PER_BLOCK
        return self._item_row(job, step, index - offset)[offset]

    def environment(self, job: JobId) -> dict[str, str] | None:
        text = self._db.value("SELECT environment FROM environments WHERE job = ?", job)
        return None if text is None else self._db.load(dict[str, str], text)

    def dependents(self, job: JobId) -> dict[JobId, bool]:
        rows = self._db.rows("SELECT dependent, by_index FROM dependents WHERE job = ?", job)
        return {dependent: bool(by_index) for dependent, by_index in rows}

    def watchers(self, job: JobId) -> dict[JobId, list[Condition]]:
        sql = "SELECT dependent, conditions FROM dependents WHERE job = ? AND conditions != ''"
        return {
            each: [*map(_parse_condition, text.split())] for each, text in self._db.rows(sql, job)
        }

    def node_names(self) -> list[str]:
        return [name for (name,) in self._db.rows("SELECT name FROM nodes")]

    def node(self, name: str) -> tuple[NodeRecord, list[Assignment]] | None:
        text = self._db.value("SELECT record FROM nodes WHERE name = ?", name)
        if text is None:
            return None
        rows = self._db.rows("SELECT placement FROM placements WHERE node = ? ORDER BY seq", name)
        return self._db.load(NodeRecord, text), [self._db.load(Assignment, row) for (row,) in rows]

    def readable_assignments(self, node: str) -> list[Assignment]:
        rows = self._db.rows("SELECT placement FROM placements WHERE node = ?", node)
        return [*filter(None, (self._db.load_if_valid(Assignment, text) for (text,) in rows))]

    def notices(self, limit: int) -> list[tuple[int, Notice]]:
        rows = self._db.rows("SELECT number, notice FROM notices ORDER BY number LIMIT ?", limit)
        notices = ((number, self._db.load_if_valid(Notice, text)) for number, text in rows)
        return [(number, notice) for number, notice in notices if notice]

    def reply(self, user: str, request: str) -> bytes | None:
        sql = "SELECT reply FROM replies WHERE user = ? AND request = ?"
        reply: bytes | None = self._db.value(sql, user, request)
        return reply

    def _new_step(self, job: JobId, name: str) -> StepRecord:
        tasks = len(self.step_specs(job)[name].indices)
        return StepRecord(dict.fromkeys(State, 0) | {State.QUEUED: tasks})

    def _parsed_spec(self, job: JobId) -> _ParsedSpec:
        if parsed := self._recent_specs.get(job):
            return parsed
        sql = "SELECT spec FROM specs WHERE job = ?"
        spec = self._specs_in_use.get(job) or self._db.load(JobSpec, self._db.value(sql, job))
        parsed = _ParsedSpec(spec, {step.name: step for step in spec.steps})
        self._specs_in_use[job], self._recent_specs[job] = spec, parsed
        return parsed

    def _read_item_row(self, job: JobId, step: str, start: int) -> list[str]:
        sql = "SELECT lines, compressed FROM items WHERE job = ? AND step = ? AND start = ?"
        for stored, is_compressed in self._db.rows(sql, job, step, start):
            with contextlib.suppress(UnicodeError, zlib.error):
                lines: bytes = zlib.decompress(stored) if is_compressed else stored
                return lines.decode().split("\n")
        raise BadRecord("the job's list of items")
