"""Turns the writes of a commit into SQL statements and their rows."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import astuple
from functools import lru_cache
from typing import assert_never

from pydantic_core import to_json

from actors.journal.sqlite.database import dump
from actors.journal.stored_status import StoredStatus
from actors.model.bulk import ITEMS_PER_BLOCK, Bulk
from actors.model.charges import AddCharge, AddOffered, Figures, month_name
from actors.model.effects import (
    DropAssignments,
    DropNotice,
    DropParked,
    SaveAssignments,
    SaveDependent,
    SaveOldOptions,
    SavePublished,
    SaveReply,
    SaveRequest,
    SaveReservation,
    SaveRuns,
    SaveSpec,
    SaveStep,
    SaveWork,
    Write,
)
from actors.model.parked import Parked
from actors.model.records import (
    Assignment,
    AttemptRecord,
    AttemptTerms,
    ClockRecord,
    ClusterRecord,
    EventRecord,
    JobRecord,
    NodeRecord,
    Notice,
    UsageRecord,
)
from actors.model.task import TaskStatus
from broker.protocol import codec
from broker.protocol.attempts import Result
from broker.protocol.ids import JobId
from broker.protocol.states import Cause

Row = tuple[object, ...]

# A task's event with one of these causes also appears in the history of its node.
_NODE_CAUSES = (Cause.NODE_LOST, Cause.LAUNCH_FAILED)


def _add_to(table: str, key: str, totals: Sequence[str]) -> str:
    """Returns a statement that adds to a row's totals. It takes a payer as its three names."""
    payer = "(SELECT id FROM payers WHERE user = ? AND project = ? AND partition = ?)"
    values = ", ".join(payer if each == "payer" else "?" for each in (*key.split(", "), *totals))
    sums = ", ".join(f"{column} = {column} + excluded.{column}" for column in totals)
    return f"INSERT INTO {table} VALUES ({values}) ON CONFLICT ({key}) DO UPDATE SET {sums}"


_ADD_NODE_CHARGE = _add_to("node_charges", "payer, day, node", Figures._fields)
_ADD_DAILY_CHARGE = _add_to("daily_charges", "payer, day", Figures._fields)
_ADD_NODE_TOTAL = _add_to("node_totals", "partition, node, day", Figures._fields)
_ADD_SPENDING = _add_to("spending", "project, month", ("cpu_seconds", "gpu_seconds"))
_ADD_OFFERED = _add_to("offered", "day", ("cpu_seconds", "cpu_seconds_down", "gpu_seconds"))


@lru_cache(maxsize=1024)  # most runs have one of a few statuses
def _dump_status(status: TaskStatus) -> str:
    return dump(StoredStatus.of(status))


def statements(writes: Sequence[Write]) -> dict[str, list[Row]]:
    """Returns each statement that the writes need, with its rows in the order of the writes."""
    rows: dict[str, list[Row]] = defaultdict(list)
    for write in _coalesce(writes):
        for sql, row in _rows_for(write):
            rows[sql].append(row)
    return rows


def _coalesce(writes: Sequence[Write]) -> list[Write]:
    """Sums the charges, and drops each record, run or assignment that a later one supersedes.

    Runs and assignments need that. They are stored by one statement and deleted by another, so
    grouping by statement would lose their order. For records it only saves work: a node is flushed
    after each heartbeat, and may be flushed again at the end of the batch.
    """
    kept: dict[Hashable, Write] = {}
    last: list[Write] = []
    runs: dict[tuple[JobId, str], dict[int, TaskStatus | None]] = defaultdict(dict)
    assignments: dict[str, dict[int, Assignment | None]] = defaultdict(dict)
    for position, write in enumerate(writes):
        match write:
            case SaveRuns():
                runs[write.job, write.step].update(write.runs)
            case SaveAssignments():
                assignments[write.node].update(write.assignments)
            case AddCharge(payer, node, day, figures):
                if isinstance(earlier := kept.get((payer, node, day)), AddCharge):
                    figures = figures.plus(earlier.figures)
                kept[payer, node, day] = AddCharge(payer, node, day, figures)
            case ClusterRecord():
                kept["cluster"] = write
            case JobRecord():
                kept["job", write.id] = write
            case SaveStep():
                kept["step", write.job, write.step] = write
            case SaveWork():
                kept["work", write.job] = write
            case SaveReservation():
                kept["reservation", write.name] = write
            case NodeRecord():
                kept["node", write.name] = write
            case DropParked():
                last.append(write)
            case _:
                kept[position] = write
    return [
        *kept.values(),
        *last,
        *(SaveRuns(job, step, changes) for (job, step), changes in runs.items()),
        *(SaveAssignments(node, changes) for node, changes in assignments.items()),
    ]


def _rows_for(write: Write) -> Iterator[tuple[str, Row]]:
    match write:
        case AttemptRecord(attempt, node, facts, terms):
            ended = facts.ended if isinstance(facts, Result) else None
            key = attempt.job, attempt.step, attempt.array_index, attempt.number
            unusual = None if terms == AttemptTerms() else dump(terms)
            row = (*key, node, ended is not None, dump(facts), ended, unusual)
            yield "REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row
            yield "INSERT OR IGNORE INTO job_nodes VALUES (?, ?)", (attempt.job, node)
        case EventRecord():
            about = write.node if write.job is None or write.cause in _NODE_CAUSES else None
            yield (
                "INSERT INTO events (at, job, about_node, event, step, first, last) "
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                (write.at, write.job, about, dump(write), write.step, write.first, write.last),
            )
        case SaveRuns(job, step, runs):
            for start, status in runs.items():
                at = job, step, start
                if status is None:
                    yield "DELETE FROM runs WHERE job = ? AND step = ? AND start = ?", at
                else:
                    yield "REPLACE INTO runs VALUES (?, ?, ?, ?)", (*at, _dump_status(status))
        case SaveAssignments(node, assignments):
            for seq, assignment in assignments.items():
                if assignment is None:
                    yield "DELETE FROM placements WHERE node = ? AND seq = ?", (node, seq)
                else:
                    yield "REPLACE INTO placements VALUES (?, ?, ?)", (node, seq, dump(assignment))
        case JobRecord():
            yield (
                "INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE "
                "SET state = excluded.state, ended = excluded.ended, record = excluded.record, "
                "size = excluded.size, name = excluded.name, "
                "partition = excluded.partition, project = excluded.project",
                (
                    write.id,
                    write.owner,
                    write.name,
                    write.key,
                    write.state,
                    write.ended,
                    dump(write),
                    write.size.total,
                    write.size.steps,
                    write.partition,
                    write.project,
                ),
            )
        case SaveStep(job, step, record):
            yield "REPLACE INTO steps VALUES (?, ?, ?)", (job, step, dump(record))
        case SaveSpec(job, spec, bulk):
            yield "REPLACE INTO specs VALUES (?, ?)", (job, bulk.spec if bulk else dump(spec))
            if bulk:
                yield from _bulk_rows(job, bulk)
        case SaveOldOptions(job, step, version, options):
            for option, value in options.items():
                old = job, step, option, version, to_json(value).decode()
                yield "INSERT INTO old_options VALUES (?, ?, ?, ?, ?)", old
        case SaveDependent(parent, job, by_index, conditions):
            text = " ".join(map(str, conditions))
            yield "INSERT INTO dependents VALUES (?, ?, ?, ?)", (parent, job, by_index, text)
        case NodeRecord():
            yield "REPLACE INTO nodes VALUES (?, ?)", (write.name, dump(write))
        case AddCharge(payer, node, day, figures):
            yield "INSERT OR IGNORE INTO payers VALUES (NULL, ?, ?, ?)", payer
            yield _ADD_NODE_CHARGE, (*payer, day, node, *figures)
            yield _ADD_DAILY_CHARGE, (*payer, day, *figures)
            yield _ADD_NODE_TOTAL, (payer.partition, node, day, *figures)
            if payer.project:
                amounts = figures.cpu_seconds, figures.gpu_seconds
                yield _ADD_SPENDING, (payer.project, month_name(day), *amounts)
        case AddOffered():
            yield _ADD_OFFERED, astuple(write)
        case UsageRecord(user, usage, at, project):
            yield "REPLACE INTO usage VALUES (?, ?, ?, ?)", (user, project, usage, at)
        case SaveReservation(name, None):
            yield "DELETE FROM reservations WHERE name = ?", (name,)
        case SaveReservation(name, reservation):
            yield "REPLACE INTO reservations VALUES (?, ?)", (name, dump(reservation))
        case Notice():
            yield "INSERT INTO notices (notice) VALUES (?)", (dump(write),)
        case DropNotice(number):
            yield "DELETE FROM notices WHERE number = ?", (number,)
        case Parked():
            yield "INSERT INTO parked (job, message) VALUES (?, ?)", (write.job, dump(write))
        case DropParked(job):
            yield "DELETE FROM parked WHERE job = ?", (job,)
        case DropAssignments(node):
            yield "DELETE FROM placements WHERE node = ?", (node,)
        case SavePublished(seq):
            yield "UPDATE published SET seq = ?", (seq,)
        case ClusterRecord():
            yield "REPLACE INTO cluster VALUES (1, ?)", (dump(write),)
        case ClockRecord():
            yield "REPLACE INTO clock VALUES (1, ?)", (dump(write),)
        case SaveWork(job, None):
            yield "DELETE FROM work WHERE job = ?", (job,)
        case SaveWork(job, work):
            yield "REPLACE INTO work VALUES (?, ?)", (job, dump(work))
        case SaveRequest(number, None):
            yield "DELETE FROM requests WHERE number = ?", (number,)
        case SaveRequest(number, request):
            yield "REPLACE INTO requests VALUES (?, ?)", (number, dump(request))
        case SaveReply(user, reply, at):
            yield (
                "REPLACE INTO replies VALUES (?, ?, ?, ?)",
                (user, reply.id, at, codec.encode(reply)),
            )
        case _:
            assert_never(write)


def _bulk_rows(job: JobId, bulk: Bulk) -> Iterator[tuple[str, Row]]:
    if bulk.env is not None:
        yield "INSERT INTO environments VALUES (?, ?)", (job, to_json(bulk.env).decode())
    for step, blocks in bulk.lists.items():
        for number, block in enumerate(blocks):
            start = number * ITEMS_PER_BLOCK + 1
            yield "INSERT INTO items VALUES (?, ?, ?, ?, TRUE)", (job, step, start, block)
