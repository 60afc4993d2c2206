"""What each kind of ending is charged, on which days, and who may see it."""

from pytest import approx

from actors.model.charges import DAY
from actors.model.records import Spending
from actors.scheduler.actor import SchedulerActor
from broker.protocol import requests as rq
from tests.simulation.stage import Stage

GIB = 2**30


def usage(stage, *by, **query):
    return stage.world.ask(rq.GetUsage, by=by, **{"since": 0} | query).usage


def total(stage):
    (row,) = usage(stage).rows
    return row


def seconds_run(stage):
    return sum(process.ran for processes in stage.ran.values() for process in processes)


def set_date(stage, date):
    """Sets every clock of the cluster, and lets the nodes' heartbeats show it."""
    world = stage.world
    world.wrong_by = date - world.now
    for node in stage.nodes:
        node.wrong_by = world.wrong_by
    world.run(2)


def test_an_attempt_is_charged_what_it_held_when_it_ends():
    stage = Stage(nodes=1)
    job = stage.submit(20, cpus=2, memory=GIB // 2, project="vision")
    stage.world.run(10)
    running = usage(stage)
    assert not running.rows
    assert running.cluster.cpu_seconds == running.cluster.cpu_seconds_running == approx(20, abs=1)
    stage.until_ended(job)
    (row,) = usage(stage, "user", "project", "partition", "node", "day").rows
    assert row.model_dump(exclude_none=True) == {
        "user": "user", "project": "vision", "partition": "", "node": "n1", "day": "1970-01-01",
        "attempts": 1, "cpu_seconds": approx(40), "cpu_time": 0, "gpu_seconds": 0,
        "memory_byte_seconds": approx(10 * GIB),
    }  # fmt: skip
    assert usage(stage).cluster.cpu_seconds_running == 0


def test_an_attempt_over_new_year_is_spread_over_both_days_and_both_budgets(monkeypatch):
    told, handle = [], SchedulerActor.handle
    monkeypatch.setattr(SchedulerActor, "handle", lambda *a: told.append(a[1]) or handle(*a))
    stage = Stage(nodes=1)
    set_date(stage, 365 * DAY - 12)
    stage.until_ended(stage.submit(30, project="vision"))
    rows = [(row.day, row.attempts, row.cpu_seconds) for row in usage(stage, "day").rows]
    assert rows == [("1970-12-31", 0, approx(10, abs=0.2)), ("1971-01-01", 1, approx(20, abs=0.2))]
    spent = stage.world.journal.state.spending(["vision", "other"])
    assert [each[:3] for each in spent] == [("vision", row[0][:7], row[2]) for row in rows]
    assert sorted(each for each in told if isinstance(each, Spending)) == spent
    assert [row.day for row in usage(stage, "day", since=None).rows] == ["1971-01-01"]
    december = usage(stage, "month", since=None, until=365 * DAY)
    assert (str(december.since.date()), december.rows[0].month) == ("1970-12-01", "1970-12")
