"""Retries, and stragglers."""

from itertools import pairwise

import pytest

from broker.protocol import requests as rq
from tests.simulation.stage import Stage


def test_a_retry_waits_twice_as_long_each_time_and_prefers_another_node():
    stage = Stage()
    job = stage.submit(1, code=1, retries=3, retry_delay=10)
    stage.world.run(5)
    assert stage.task(job).waiting.reason == "backoff"
    assert stage.job(job).waiting.reason == "backoff"
    stage.world.kill_scheduler()
    stage.world.start_scheduler()
    assert stage.until_ended(job).state == "failed"
    runs = list(pairwise(stage.ran["1_0"]))
    assert [b.started - a.started - 1 for a, b in runs] == pytest.approx([10, 20, 40], abs=0.1)
    assert all(a.node != b.node for a, b in runs)
    assert (stage.task(job).attempt, stage.task(job).failures) == (4, 4)


def test_in_a_busy_array_a_retry_still_goes_to_the_other_node():
    stage = Stage(cpus=1)
    stage.fail(lambda task, attempt: task == "1_1" and attempt == 1)
    stage.until_ended(stage.submit(1, array="1-10", retries=1, retry_delay=0))
    first, second = stage.ran["1_1"]
    assert first.node != second.node


def test_failures_losses_and_failed_launches_are_counted_apart():
    stage = Stage(nodes=1)
    plays = {1: ["1", "0", "missing"], 2: ["100", "0"], 3: ["1", "1"], 4: ["1", "0"]}
    stage.nodes[0].script = lambda task, attempt, words: plays[attempt]
    job = stage.submit(1, retries=1)
    stage.world.run(2)
    stage.do(rq.Release, job)
    stage.world.run(2)
    stage.nodes[0].power_off()
    stage.nodes[0].start_worker()
    assert stage.until_ended(job).state == "finished"
    task = stage.task(job)
    assert (task.attempt, task.launch_failures, task.losses, task.failures) == (4, 1, 1, 1)


def test_a_task_that_is_canceled_while_it_waits_for_its_retry_never_runs_again():
    stage = Stage()
    job = stage.submit(1, code=1, retries=5, retry_delay=10)
    stage.world.run(3)
    stage.do(rq.Cancel, f"{job}_0")
    stage.world.run(60)
    assert (stage.task(job).state, len(stage.ran["1_0"])) == ("canceled", 1)


def test_a_requeue_gives_the_retries_back():
    stage = Stage()
    job = stage.submit(1, code=1, retries=1)
    stage.until_ended(job)
    stage.do(rq.Requeue, job)
    stage.until_ended(job)
    assert len(stage.ran["1_0"]) == 4


def hang_once(stage):
    for node in stage.nodes:
        node.script = lambda task, attempt, words: (
            ["9999", "0"] if (task, attempt) == ("1_2", 1) else words
        )


def test_a_straggler_is_pointed_out_and_left_alone_even_after_a_restart():
    stage = Stage()
    hang_once(stage)
    job = stage.submit(10, array="1-8")
    stage.world.run(25)
    assert not stage.world.ask(rq.GetProgress, of=str(job)).progress.stragglers
    stage.world.kill_scheduler()
    stage.world.start_scheduler()
    stage.world.run(500)
    (late,) = stage.world.ask(rq.GetProgress, of=str(job)).progress.stragglers
    assert (late.id, late.typical) == ("1_2", pytest.approx(10, abs=0.1))
    assert [task.id for task in stage.tasks(job) if task.straggler] == ["1_2"]


@pytest.mark.parametrize(("retries", "end"), [(0, "failed"), (1, "finished")])
def test_the_straggler_limit_stops_it(retries, end):
    stage = Stage()
    hang_once(stage)
    job = stage.submit(10, array="1-8", straggler_limit="5x", retries=retries)
    stage.world.run(49)
    assert stage.task("1_2").state == "running"
    assert stage.until_ended(job, 20).state == end
    if not retries:
        task = stage.task("1_2")
        assert task.cause == "time_limit"
        assert "straggler: over 50s, where its siblings took about 10s" in task.error


def test_time_spent_frozen_does_not_make_a_straggler():
    stage = Stage(nodes=1, cpus=4)
    stage.nodes[0].script = lambda task, _, words: ["30", "0"] if task == "1_2" else words
    job = stage.submit(10, array="1-4", straggler_limit="5x")
    stage.world.run(12)
    stage.world.stop_broker()
    stage.world.run(200)
    stage.world.start_broker()
    assert stage.until_ended(job).state == "finished"
