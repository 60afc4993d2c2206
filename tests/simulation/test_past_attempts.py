"""What the scheduler says of the past: earlier attempts, the timeline, and the newest events."""

import pytest

from broker.protocol import requests as rq
from tests.simulation.stage import Stage, step


def attempt(stage, task, number):
    reply = stage.world.ask(rq.ListTasks, of=task, attempt=number)
    return reply if isinstance(reply, rq.Refused) else reply.tasks[0]


def history(stage, **query):
    return stage.world.ask(rq.GetHistory, **query).events


def test_each_attempt_keeps_its_own_outcome_and_options():
    stage = Stage()
    stage.fail(lambda _, number: number == 1)
    job = stage.submit(10, cpus=1)
    task = f"{job}_0"
    stage.until_ended(job)
    stage.do(rq.Update, job, changes={"cpus": 2})
    stage.do(rq.Requeue, job)
    stage.world.run(3)
    assert attempt(stage, task, 2).state == "running"
    stage.do(rq.Requeue, task, message="once more")
    stage.world.run(5)
    stage.do(rq.Finish, task)
    stage.until_ended(job)

    failed, requeued, finished = (attempt(stage, task, number) for number in (1, 2, 3))
    assert (failed.state, failed.exit_code, failed.options) == ("failed", 1, {"cpus": 1})
    assert (requeued.stop.kind, requeued.stop.message) == ("requeue", "once more")
    assert not requeued.options
    assert (finished.state, finished.cause) == ("finished", None)
    assert attempt(stage, task, 4).code == "not_found"
    assert attempt(stage, str(stage.submit(1, array="1-2")), 1).code == "invalid"
    drawn = stage.world.ask(rq.GetTimeline, since=0).attempts
    assert [each.stop_kind for each in drawn if each.task == task] == ["finish", "requeue", None]


def test_an_attempt_that_was_lost_with_its_node_has_no_measured_run_time():
    stage = Stage(nodes=1)
    job = stage.submit(1000)
    stage.world.run(5)
    stage.nodes[0].power_off()
    stage.world.run(100)
    lost = attempt(stage, f"{job}_0", 1)
    assert (lost.cause, lost.run_time) == ("node_lost", None)
    assert (lost.ended - lost.started).total_seconds() > 5
    (listed,) = stage.world.ask(rq.ListAttempts, of=str(job)).attempts
    assert (listed.cause, listed.started, listed.ended) == (lost.cause, lost.started, lost.ended)


def test_a_sweep_on_one_node_takes_nothing_from_the_others_in_the_timeline():
    stage = Stage(nodes=4)
    quiet = [stage.submit(1, on_node=[node]) for node in ("n1", "n2")]
    for job in quiet:
        stage.until_ended(job)
    stage.nodes[1].power_off()
    stage.until_ended(stage.submit(0.1, array="1-40", on_node=["n3"]))
    running = stage.submit(1000, on_node=["n3"])
    stage.world.run(100)
    assert not stage.world.ask(rq.RemoveNode, node="n2").outcomes[0].error

    found = stage.world.ask(rq.GetTimeline, since=0, limit=10, nodes=["n1", "n2", "n3", "n4"])
    assert [each.node for each in found.attempts[:8]] == ["n3"] * 8
    assert found.attempts[0].task == f"{running}_0"
    assert {each.task for each in found.attempts[8:]} == {f"{job}_0" for job in quiet}
    assert (found.nodes, found.cut_nodes, found.complete) == (("n1", "n2", "n3"), ("n3",), False)
    assert stage.world.ask(rq.GetTimeline, since=0, limit=1, nodes=["n1"]).complete
    lately = stage.world.ask(rq.GetTimeline, since=stage.world.date(stage.world.now - 10))
    assert lately.nodes == ("n3",)


@pytest.mark.parametrize("of", ["1", "1_4"])
def test_a_history_is_paged_backwards_from_its_newest_event(of):
    stage = Stage(nodes=0)
    stage.submit(1, array="1-9")
    for tasks in ["[1-9]", "[3,5]", "[3,5]", "[3,5]"] * 3:  # a range around task 4 is not its event
        stage.do(rq.HoldTasks, f"1_{tasks}")
        stage.do(rq.Release, f"1_{tasks}")
    found, before = (), None
    while page := history(stage, of=of, last=3, before=before):
        assert len(page) == 3 or page[0].kind == "job.submitted"
        found, before = page + found, page[0].seq
    assert found == history(stage, of=of) and len(found) > 6


@pytest.mark.parametrize("target", ["1", "1_0"])
def test_a_requeues_message_is_kept_in_a_held_job(target):
    stage = Stage()
    stage.submit(100)
    stage.world.run(2)
    stage.do(rq.HoldTasks, 1, message="no data yet")
    stage.do(rq.Requeue, target, message="new mesh")
    stage.world.run(20)
    held = [event.message for event in history(stage, of="1_0") if event.kind == "task.held"]
    assert len(held) == 1 and "no data yet" in held[0] and "new mesh" in held[0]


@pytest.mark.parametrize("typed", ["übung", "ÜBUNG", "u\u0308bung", "STRASSE", "2 s"])
def test_a_name_is_found_in_any_case(typed):
    stage = Stage(nodes=0)
    jobs = [stage.submit_job(step(""), name=name) for name in ("ubung", "Übung 2 Straße")]
    assert [job.id for job in stage.world.ask(rq.ListJobs, name_has=typed).jobs] == jobs[1:]
