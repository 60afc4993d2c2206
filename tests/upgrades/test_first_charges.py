"""The migration charges the history that a release has left, and estimates what nodes offered."""

import contextlib
import json
import sqlite3

from pytest import approx

from actors.journal.interface import ChargeQuery
from actors.journal.sqlite import files, schema
from actors.model.charges import DAY, Figures
from actors.model.messages import Now
from tests.upgrades.test_batch_jobs import sbatch

HOUR = 3_600


def test_a_released_journal_is_charged_and_so_is_its_backup(released, cluster):
    def old(*words, **options):
        return cluster.hopq(*words, env=released.env, **options).stdout

    def charges():
        rows = cluster.client.usage(since="2d", by=["project", "partition"]).rows
        return [(row.project, row.partition, row.attempts, row.cpu_seconds) for row in rows]

    old("up", "--broker", "embedded", "--nodes", 1, "--cpus", 2)
    retried = "sleep 0.1; test $HOPQ_ATTEMPT = 2"
    old("run", "--cpus", 2, "--retries", 1, "--retry-delay", 0, "--shell", retried)
    old("wait", batch := sbatch(cluster, released, "-A", "vision", "--wrap", "sleep 0.1"))
    old("down")
    old("backup", "backup.sqlite")

    cluster.hopq("up")
    first = sum(cluster.client.task(1, attempt=number).run_time for number in (1, 2))
    expected = [
        ("", "", 2, approx(2 * first)),
        ("vision", "main", 1, approx(cluster.client.task(batch).run_time)),
    ]
    assert charges() == expected
    totals = cluster.client.usage(since="2d").cluster
    assert totals.cpu_seconds < totals.cpu_seconds_offered < 2 * HOUR
    cluster.hopq("down")
    cluster.hopq("restore", "backup.sqlite")
    with files.open_journal(cluster.home / "journal") as journal:
        assert [each[::2] for each in journal.state.spending(["vision"])] == [expected[1][::3]]


def test_long_lost_updated_and_spoilt_attempts(tmp_path, monkeypatch):
    """A journal in format 5, from its day 10 to the end of its day 13."""
    start, end = 10 * DAY, 14 * DAY
    annotations = {"slurm.account": "vision", "slurm.partition": "gpu"}
    steps = [{"name": "a", "cpus": 4, "gpus": 1, "memory": 10}]
    attempts = {
        1: {"started": start + 12 * HOUR, "ended": start + 54 * HOUR, "run_time": 42 * HOUR},
        2: {"started": end - 30 * HOUR, "ended": end - 25 * HOUR, "cause": "node_lost"},
    }
    events = [
        (start, "n1", "joined"),
        (start + DAY, "n2", "removed"),
        (start + DAY + 9, "n2", "down"),
    ]
    events += [(end - 28 * HOUR, "n1", "suspect"), (end - DAY, "n1", "down")]
    lost = {"seq": 2, "attempt": [1, "a", 2, 1, "1_a_2"], "cpus": 4, "memory": 10, "lost": True}
    node = {"session": {"spool": "", "boot": "", "number": 1}, "pid": 1, "state": "down"}
    node["offer"] = {"cpus": 8, "memory": 1}

    with contextlib.closing(sqlite3.connect(tmp_path / files.DATABASE, isolation_level=None)) as db:

        def add(table, *values):
            values = [json.dumps(each) if isinstance(each, dict) else each for each in values]
            db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values)

        with monkeypatch.context() as patch:
            patch.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:5])
            schema.migrate(db)
        add("cluster", 1, {"id": "cluster", "last_job": 2})
        add("clock", 1, {"steady": end, "wall": end})
        add("jobs", 1, "ann", "", "1", "running", None, {"annotations": annotations}, 0, 1)
        add("specs", 1, {"steps": steps})
        add("old_options", 1, "a", "cpus", 0, "2")
        add(
            "attempts",
            1,
            "a",
            1,
            1,
            "n1",
            1,
            attempts[1] | {"cpu_time": 42},
            start + 54 * HOUR,
            None,
        )
        add("attempts", 1, "a", 2, 1, "n1", 1, attempts[2], end - 25 * HOUR, {"version": 1})
        add("attempts", 1, "a", 3, 1, "n1", 1, "{spoilt", end, "{spoilt")
        add("jobs", 2, "bob", "", "2", "failed", end, "{spoilt", 0, 1)
        add("specs", 2, "{spoilt")
        for seq, (at, name, kind) in enumerate(events, 1):
            add("events", seq, at, None, name, {"kind": f"node.{kind}"}, None, None, None)
        add("nodes", "n1", node | {"name": "n1"})
        add("nodes", "n2", node | {"name": "n2", "removed": True})
        add("nodes", "n3", "{spoilt")
        add("placements", "n1", 2, lost)
        add("placements", "n3", 1, "{spoilt")

    def held(attempts, hours, cpu_hours, cpu_time):
        return Figures(attempts, cpu_hours * HOUR, cpu_time, hours * HOUR, 10 * hours * HOUR)

    with files.open_journal(tmp_path) as journal:
        for by in (("day",), ("node", "day"), ("user", "project", "partition", "node", "day")):
            rows = journal.accounting.charges(ChargeQuery(range(20), by), None, 10)
            assert [(key[-1], approx(figures)) for key, figures in rows] == [
                ("1970-01-11", held(0, 12, 2 * 12, 12)),
                ("1970-01-12", held(0, 24, 2 * 24, 24)),
                ("1970-01-13", held(2, 6 + 2, 2 * 6 + 4 * 2, 6)),
            ]
        assert rows[0][0][:4] == ("ann", "vision", "gpu", "n1")
        assert journal.state.spending(["vision"]) == [("vision", "1970-01", 92 * HOUR, 44 * HOUR)]
        (assignment,) = journal.state.node("n1")[1]
        assert (assignment.owner, assignment.project) == ("ann", "vision")
        assert assignment.charged == 2 * HOUR
        totals = journal.accounting.cluster_totals(range(20), Now(end + DAY, end + DAY))
        assert (totals.cpu_offered, totals.cpu_down) == (8 * (5 + 1) * DAY, 8 * 2 * DAY)
