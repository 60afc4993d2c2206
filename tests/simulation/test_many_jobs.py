"""Jobs that only wait are kept out of memory, and nobody can tell."""

import gc

import pytest

from actors.job.graph import StepGraph
from actors.job.job import Job
from actors.model import work
from actors.runtime import resident_jobs, system
from actors.runtime.slicer import Slicer
from broker.protocol import requests as rq
from tests.simulation.machine import Machine
from tests.simulation.stage import Stage, step
from tests.simulation.storm import Storm


@pytest.fixture
def loads(monkeypatch):
    """No job stays awake that could rest. Returns the jobs that are read from the journal."""
    found, real = [], system.ActorSystem._load_job
    monkeypatch.setattr(resident_jobs, "_MAX_AWAKE", 0)
    monkeypatch.setattr(
        system.ActorSystem, "_load_job", lambda self, job: found.append(job) or real(self, job)
    )
    return found


@pytest.mark.parametrize("seed", range(12))
def test_a_storm_takes_the_same_course_when_jobs_rest(seed, monkeypatch):
    awake = Storm(seed).run().world.published
    monkeypatch.setattr(resident_jobs, "_MAX_AWAKE", 0)
    assert Storm(seed).run().world.published == awake


def one_job_at_a_time(self, now, read=system.ActorSystem.read_more_jobs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(work, "SLICE", 1)
        return read(self, now)


@pytest.mark.parametrize("seed", range(12, 20))
def test_the_promises_hold_while_jobs_are_read_one_at_a_time(seed, loads, monkeypatch):
    monkeypatch.setattr(system.ActorSystem, "read_more_jobs", one_job_at_a_time)
    Storm(seed).run()


def test_a_waiting_job_costs_a_few_objects(loads):
    stage = Stage(nodes=0)
    stage.submit(1)
    gc.collect()
    before = {id(each) for each in gc.get_objects()}
    for _ in range(200):
        stage.submit(1)
    stage.world.run(3)
    stage.world.replies.clear()
    gc.collect()
    new = [each for each in gc.get_objects() if id(each) not in before]
    assert not any(isinstance(each, Job) for each in new)
    assert len(new) < 200 * 12


def test_a_listing_reads_no_resting_job_and_says_the_same(loads, monkeypatch):
    stage = Stage(nodes=1, cpus=1)
    stage.submit(1000)
    stage.submit(1)
    stage.submit(1, cpus=9)
    stage.submit_job(step("a", cpus=9), step("b"), step("c", after=["a"]))
    stage.submit_job(step("a"), hold=True)
    loads.clear()
    listed = stage.world.ask(rq.ListJobs, after=1).jobs
    assert not loads
    assert [job.waiting.reason for job in listed] == [
        "resources",
        "impossible",
        "impossible",
        "held",
    ]
    monkeypatch.setattr(system.ActorSystem, "is_resting", lambda *_: False)
    assert stage.world.ask(rq.ListJobs, after=1).jobs == listed
    assert loads


def test_a_job_with_many_followers_is_not_read_again_for_each(loads):
    stage = Stage(nodes=0)
    parent = stage.submit(1)
    for _ in range(150):
        stage.submit_job(step("a"), after=[parent])
    assert loads.count(parent) < 70


def test_after_a_restart_it_answers_at_once_and_places_only_when_it_knows_every_job(monkeypatch):
    stage = Stage(nodes=0)
    first, *_ = [stage.submit(1) for _ in range(100)]
    urgent = stage.submit(1000, priority=1)
    started = []
    stage.world.kill_scheduler()
    Machine(stage.world, "n1", 1, lambda process: started.append(process.task))
    stage.world.run(3)
    monkeypatch.setattr(system.ActorSystem, "read_more_jobs", lambda *_: [])
    stage.world.start_scheduler()
    stage.world.run(2)
    assert stage.node("n1").state == "up"
    assert "until it has read 101 more jobs" in stage.job(first).waiting.detail
    assert stage.do(rq.Cancel, first + 1).changed
    monkeypatch.setattr(system.ActorSystem, "read_more_jobs", one_job_at_a_time)
    stage.world.run(2)
    assert started == [f"{urgent}_0"]
    figures = stage.world.host.metrics.snapshot(None, stage.world.clock())
    assert figures.jobs == {"queued": 99, "running": 1}


def test_resting_jobs_still_run_after_the_scheduler_actor_was_rebuilt(loads, monkeypatch):
    stage = Stage(nodes=1, cpus=1)
    jobs = [stage.submit(1) for _ in range(4)]
    with monkeypatch.context() as patch:
        patch.setattr(system.SchedulerActor, "_submit", lambda *_: 1 / 0)
        assert stage.submit_job(step("a")).code == "internal"
    assert [stage.until_ended(job, 20).state for job in jobs] == ["finished"] * 4


def test_a_job_rests_until_its_time_to_begin(loads):
    stage = Stage(nodes=1)
    job = stage.submit_job(step("a"), begin=stage.world.now + 20)
    stage.world.run(19)
    assert stage.world.host.system.is_resting(job) and not stage.ran
    assert stage.until_ended(job, 5).state == "finished"


@pytest.fixture
def crowd(monkeypatch):
    """A job with ten followers, of which two have been told that it has finished."""
    monkeypatch.setattr(work, "SLICE", 2 * work.MESSAGE_COST)
    stage = Stage(nodes=1, cpus=1)
    parent = stage.submit(5)
    followers = [stage.submit_job(step("", 5), after=[parent]) for _ in range(10)]
    assert stage.world.run(10, until=lambda: heard(stage, parent, followers))
    assert heard(stage, parent, followers) == followers[:2]
    return stage, parent, followers


def heard(stage, parent, followers):
    return [
        job for job in followers if stage.world.journal.state.job(job).parents[parent] != "pending"
    ]


def test_many_followers_are_told_in_turn_and_a_restart_forgets_none(crowd):
    stage, _, followers = crowd
    stage.world.kill_scheduler()
    stage.world.start_scheduler()
    assert {stage.until_ended(job).state for job in followers} == {"finished"}
    assert [len(stage.ran[f"{job}_0"]) for job in followers] == [1] * 10
    assert not stage.world.journal.state.jobs_with_work()


def test_a_follower_that_trips_a_bug_is_told_later_and_knows_why_it_waits(crowd, monkeypatch):
    stage, _, followers = crowd
    with monkeypatch.context() as patch:
        tries = []
        patch.setattr(StepGraph, "update_parent", lambda *_: tries.append(1) or 1 / 0)
        stage.world.run(3)
        assert len(tries) < 12
        assert "still working through a change" in stage.job(followers[-1]).waiting.detail
        assert stage.do(rq.Cancel, followers[-1]).changed
    stage.until_ended(followers[-2])
    assert stage.do(rq.Requeue, followers[-1]).changed
    assert stage.until_ended(followers[-1]).state == "finished"


def test_no_follower_starts_on_what_it_knew_before_its_parent_was_requeued(monkeypatch):
    stage = Stage(nodes=0)
    parent = stage.submit(1000)
    followers = [stage.submit_job(step(""), after_any=[parent]) for _ in range(40)]
    stage.do(rq.Cancel, parent)
    assert stage.world.run(1, until=lambda: heard(stage, parent, followers) == followers)
    with monkeypatch.context() as patch:
        patch.setattr(
            Slicer,
            "_can_move",
            lambda self, busy, can=Slicer._can_move: busy != parent and can(self, busy),
        )
        assert stage.do(rq.Requeue, parent).changed
        Machine(stage.world, "n1", 4, lambda process: stage.ran[process.task].append(process))
        stage.world.run(5)
        assert heard(stage, parent, followers) == followers
        assert list(stage.ran) == [f"{parent}_0"]
    stage.world.run(2)
    assert not heard(stage, parent, followers)
    assert list(stage.ran) == [f"{parent}_0"]
    stage.do(rq.Cancel, parent)
    assert {stage.until_ended(job).state for job in followers} == {"finished"}


def test_jobs_with_one_time_to_begin_are_woken_in_turn_and_still_start_in_order(monkeypatch):
    monkeypatch.setattr(work, "SLICE", 2 * work.MESSAGE_COST)
    stage = Stage(nodes=1, cpus=1)
    begin, queue = stage.world.clock().wall + 10, stage.world.host.system.scheduler.placer.queue
    for _ in range(6):
        stage.submit_job(step("", 100), begin=begin)
    urgent = stage.submit_job(step("", 100, priority=1), begin=begin + 1e-5)
    assert stage.world.run(11, until=lambda: queue.shape_queues)
    assert sum(queue.tasks_by_member.values()) <= 2
    stage.world.run(2)
    assert list(stage.ran) == [f"{urgent}_0"]
