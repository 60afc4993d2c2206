"""What each kind of ending is charged, on which days, and who may see it."""

import pytest
from pytest import approx

from actors.model.charges import DAY
from actors.model.records import Spending
from actors.model.settings import SchedulerSettings
from actors.scheduler.actor import SchedulerActor
from broker.protocol import requests as rq
from tests.simulation.faults import YEAR
from tests.simulation.machine import Machine
from tests.simulation.stage import Stage, step
from tests.simulation.world import SETTINGS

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


def settings(**tables):
    return SchedulerSettings.model_validate(SETTINGS.model_dump(exclude_unset=True) | tables)


def test_a_job_that_keeps_being_requeued_pays_for_every_attempt():
    stage = Stage(nodes=1)
    job = stage.submit(100)
    for _ in range(3):
        stage.world.run(10)
        stage.do(rq.Requeue, job)
    stage.world.run(5)
    stage.do(rq.Cancel, job)
    stage.until_ended(job)
    assert (total(stage).attempts, total(stage).cpu_seconds) == (4, approx(35, abs=0.2))


def test_a_set_up_is_charged_and_a_clean_up_is_not():
    stage = Stage(nodes=1)
    hooks = {"node_setup": ["3", "0"], "node_cleanup": ["7", "0"]}
    stage.until_ended(stage.submit_job(step("", 1, cpus=2), **hooks))
    stage.world.run(10)
    assert (total(stage).attempts, total(stage).cpu_seconds) == (2, approx(8, abs=0.1))


@pytest.mark.parametrize("wrong_clock", [None, "node", "scheduler"])
def test_a_lost_attempt_is_charged_until_its_node_fell_silent(wrong_clock):
    stage = Stage(nodes=1)
    job = stage.submit(1_000, no_rerun=True)
    stage.world.run(10)
    if wrong_clock:
        (stage.nodes[0] if wrong_clock == "node" else stage.world).wrong_by = YEAR
    stage.world.run(10)
    stage.nodes[0].power_off()
    stage.until_ended(job)
    assert (total(stage).attempts, total(stage).cpu_seconds) == (1, approx(19.5, abs=0.6))


@pytest.mark.parametrize("keeps_its_records", [True, False])
def test_nobody_pays_for_a_week_in_which_the_whole_cluster_was_off(keeps_its_records):
    stage = Stage(nodes=1)
    world, (node,) = stage.world, stage.nodes
    job = stage.submit(1_000, no_rerun=True)
    world.run(150)
    world.kill_scheduler()
    keepers = dict(node.keepers)
    node.power_off()
    node.keepers = keepers if keeps_its_records else {}
    world.run(20)
    world.now += 7 * DAY
    world.start_scheduler()
    node.start_worker()
    stage.until_ended(job)
    assert 150 - 60 <= total(stage).cpu_seconds <= 150


def test_a_reclaimed_attempt_is_charged_once_and_not_for_its_freeze():
    stage = Stage(nodes=1)
    set_date(stage, 10 * DAY - 32)
    job = stage.submit(40)
    stage.world.run(10)
    stage.nodes[0].link.cut()
    stage.world.run(60)
    assert stage.task(job).losses == 1
    assert (total(stage).attempts, total(stage).cpu_seconds) == (1, approx(9.5, abs=0.6))
    stage.nodes[0].link.mend()
    stage.until_ended(job)
    assert (total(stage).attempts, total(stage).cpu_seconds) == (1, approx(40))
    # It ran for its lease after the cut, and was frozen over midnight.
    days = [row.cpu_seconds for row in usage(stage, "day").rows]
    assert days == [approx(16, abs=1), approx(24, abs=1)]


def test_an_attempt_that_is_lost_after_many_freezes_is_not_charged_for_them():
    stage = Stage(nodes=1)
    job = stage.submit(1_000, no_rerun=True, lost_after=30)
    for _ in range(10):
        stage.world.run(5)
        stage.nodes[0].link.cut()
        stage.world.run(15)
        stage.nodes[0].link.mend()
    stage.world.run(5)
    stage.nodes[0].power_off()
    stage.until_ended(job)
    assert total(stage).cpu_seconds == approx(seconds_run(stage) - 0.5, abs=0.7)


def test_heartbeats_that_waited_out_an_alarm_do_not_charge_for_the_freeze():
    stage = Stage(nodes=1)
    job = stage.submit(1_000, no_rerun=True)
    stage.world.run(10)
    stage.world.broker.alarm = True
    stage.world.run(20)
    stage.nodes[0].pause(worker=True)
    stage.world.broker.alarm = False
    stage.world.broker.flow()
    stage.until_ended(job)
    assert 10 <= total(stage).cpu_seconds <= seconds_run(stage) + 0.01 < 17


def test_a_forced_task_on_a_silent_node_is_charged_when_it_ends():
    stage = Stage(nodes=1)
    job = stage.submit(100)
    stage.world.run(10)
    stage.nodes[0].link.cut()
    stage.world.run(4)
    stage.do(rq.Cancel, job, force=True)
    assert stage.task(job).state == "failed"
    assert (total(stage).attempts, total(stage).cpu_seconds) == (1, approx(9.5, abs=0.6))
    stage.nodes[0].link.mend()
    stage.world.run(10)
    assert (total(stage).attempts, total(stage).cpu_seconds) == (
        1,
        approx(seconds_run(stage), abs=0.01),
    )


def test_news_that_comes_late_is_charged_to_the_day_on_which_it_happened():
    stage = Stage(nodes=1)
    set_date(stage, 10 * DAY - 32)
    job = stage.submit(10)
    stage.world.run(1)
    stage.world.kill_scheduler()
    stage.world.run(60)
    stage.world.start_scheduler()
    stage.until_ended(job)
    rows = [(row.day, row.cpu_seconds) for row in usage(stage, "day").rows]
    assert rows == [("1970-01-10", approx(10))]


def test_charges_and_offers_outlive_the_purge_and_a_restart():
    stage = Stage(nodes=2, settings=settings(history={"keep": 20}))
    world = stage.world
    job = stage.until_ended(stage.submit(10, cpus=2)).id
    Machine(world, "gpu", 4, lambda _: None, gpus=1)
    stage.nodes[1].power_off()
    world.run(57)
    world.ask(rq.Drain, node="n1", note="new disk")
    world.ask(rq.RemoveNode, node="gpu")
    world.kill_scheduler()
    world.run(10)
    world.start_scheduler()
    world.run(20)
    assert world.journal.state.job(job) is None
    report = usage(stage)
    assert report.rows[0].cpu_seconds == report.cluster.cpu_seconds == approx(20)
    assert report.cluster.cpu_seconds_offered == approx(4 * 99 + 4 * 57, abs=5)
    assert report.cluster.gpu_seconds_offered == approx(57, abs=1)
    assert report.cluster.cpu_seconds_down == approx(2 * 30 + 2 * 80, abs=5)
