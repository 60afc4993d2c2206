"""An update of a throttle, of the time to begin, of a name and of annotations."""

import json

import pytest

from broker.protocol import requests as rq
from broker.protocol.limits import ANNOTATION_BYTES
from tests.simulation.stage import Stage, step


def restart(stage):
    stage.world.kill_scheduler()
    stage.world.start_scheduler()


def running(stage, job):
    stage.world.run(1)
    return stage.job(job).counts["running"]


def test_a_throttle_can_be_raised_lowered_and_removed():
    stage = Stage(nodes=1, cpus=8)
    job = stage.submit_job(step("", 10, array="1-30%1"))
    assert running(stage, job) == 1
    stage.do(rq.Update, job, changes={"throttle": 3})
    assert running(stage, job) == 3
    stage.do(rq.Update, job, changes={"throttle": 2})
    restart(stage)
    assert running(stage, job) == 3  # what runs goes on
    stage.world.run(10)
    assert running(stage, job) == 2
    assert str(stage.job(job).steps[0].array) == "1-30%2"
    stage.do(rq.Update, job, changes={"throttle": 0})
    assert running(stage, job) == 8


def test_a_throttle_goes_to_the_arrays_of_a_workflow_and_is_refused_where_there_is_none():
    stage = Stage()
    job = stage.submit_job(step("one"), step("many", array="1-9"), hold=True)
    assert stage.do(rq.Update, job, changes={"throttle": 2}).changed
    assert [each.array and str(each.array) for each in stage.job(job).steps] == [None, "1-9%2"]
    refused = stage.do(rq.Update, f"{job}_one", changes={"throttle": 2})
    assert refused.error == "only an array can have a throttle"
    assert "within an array" in stage.do(rq.Update, f"{job}_many_1", changes={"throttle": 1}).error


@pytest.mark.parametrize(("first", "then"), [(100, 30), (30, 100), (100, 0), (None, 50)])
def test_a_job_starts_at_its_new_time_to_begin(first, then):
    stage = Stage()
    began, wall = stage.world.now, stage.world.clock().wall
    job = stage.submit_job(step("", array="1-3"), begin=first and wall + first, hold=True)
    assert stage.do(rq.Update, job, changes={"begin": wall + then}).tasks == 3
    stage.do(rq.Release, job)
    if then:
        stage.world.run(10)
        restart(stage)
        for waiting in stage.job(job).waiting, stage.task(f"{job}_1").waiting:
            assert waiting.detail.startswith("it is to begin in")
    assert stage.until_ended(job).state == "finished"
    starts = [run.started - began for runs in stage.ran.values() for run in runs]
    assert starts == pytest.approx([then] * 3, abs=0.5)


def test_a_later_begin_lets_tasks_run_on_and_keeps_back_those_that_return_to_the_queue():
    stage = Stage(nodes=1)
    job = stage.submit_job(step("", 10, array="1-3"))
    assert running(stage, job) == 2
    stage.do(rq.Update, job, changes={"begin": stage.world.clock().wall + 100})
    stage.do(rq.Requeue, f"{job}_2")
    stage.world.run(95)
    assert [task.state for task in stage.tasks(job)] == ["finished", "queued", "queued"]
    assert stage.until_ended(job, 20).state == "finished"


@pytest.mark.parametrize("has_started", [False, True])
def test_a_postponed_job_that_is_canceled_ends_at_once_and_tidies_up_if_it_ran(has_started):
    stage = Stage()
    job = stage.submit_job(step("work", 50), step("tidy", always=True), hold=not has_started)
    stage.world.run(2)
    stage.do(rq.Update, job, changes={"begin": stage.world.clock().wall + 100})
    stage.do(rq.Release, job)
    stage.do(rq.Cancel, job)
    assert stage.until_ended(job, 20).state == "canceled"
    assert len(stage.ran[f"{job}_tidy"]) == has_started


def test_a_job_is_found_by_its_new_name_even_if_it_has_ended():
    stage = Stage()
    job = stage.submit_job(step(""), name="old", annotation={"a": "1", "b": "2"})
    stage.until_ended(job)
    assert stage.do(rq.Update, job, changes={"rename": "new"}).changed
    assert stage.do(rq.Update, job, changes={"annotation": {"b": "", "c": "3"}}).changed
    restart(stage)
    assert not stage.world.ask(rq.ListJobs, name="old", ended=True).jobs
    (found,) = stage.world.ask(rq.ListJobs, name="new", ended=True).jobs
    assert (found.name, found.state, found.annotations) == ("new", "finished", {"a": "1", "c": "3"})
    events = stage.world.ask(rq.GetHistory, of=str(job)).events
    assert (events[-2].kind, events[-2].message) == ("job.updated", "renamed from old")


def test_events_carry_the_new_name_of_a_job():
    stage = Stage()
    job = stage.submit_job(step("", 5), name="old")
    stage.world.run(1)
    stage.do(rq.Update, job, changes={"rename": "new"})
    stage.until_ended(job)
    stage.world.run(1)
    names = {event["kind"]: event["name"] for event in map(json.loads, stage.world.announced)}
    assert [names[f"job.{what}"] for what in ("started", "updated", "finished")] == [
        "old",
        "new",
        "new",
    ]


def test_a_refused_update_changes_nothing():
    stage = Stage()
    job = stage.submit_job(
        step("", array="1-3"), name="old", annotation={"a": "x" * 3000}, hold=True
    )
    before = stage.job(job)
    too_much = {"rename": "new", "cpus": 2, "annotation": {"b": "x" * (ANNOTATION_BYTES - 100)}}
    assert "the limit is" in stage.do(rq.Update, job, changes=too_much).error
    refused = stage.do(rq.Update, f"{job}_1", changes={"rename": "new"})
    assert refused.error == f"rename is for a whole job; name job {job} alone"
    assert stage.job(job) == before


def test_a_job_has_the_project_that_all_its_steps_share_and_is_listed_by_it():
    stage = Stage()
    job = stage.submit_job(step("a", project="vision"), step("b", project="vision"), hold=True)

    def seen():
        listed = (stage.world.ask(rq.ListJobs, project=name).jobs for name in ("vision", "speech"))
        return stage.job(job).project, *map(len, listed)

    assert seen() == ("vision", 1, 0)
    stage.do(rq.Update, f"{job}_a", changes={"project": "speech"})
    assert seen() == (None, 0, 0)
    stage.do(rq.Update, job, changes={"project": "speech"})
    assert seen() == ("speech", 0, 1)
