"""New settings bind what comes next, and disturb nothing that has begun."""

import pytest

from actors.model import work
from actors.model.settings import SchedulerSettings
from actors.runtime import job_loader, resident_jobs
from broker.protocol import addresses, codec
from broker.protocol import requests as rq
from broker.transport import Delivery
from tests.simulation.crowd import Site
from tests.simulation.stage import Stage, step
from tests.simulation.world import SETTINGS, USER


def settings(**sections):
    return SchedulerSettings.model_validate(SETTINGS.model_dump(exclude_unset=True) | sections)


def running(stage, job):
    return stage.job(job).counts["running"]


def test_a_lower_limit_stops_nothing_and_binds_the_next_tasks():
    stage = Stage()
    job = stage.submit(20, array="1-8")
    stage.world.run(5)
    assert stage.world.reload(settings(scheduling={"max_cpus": 1}))
    stage.world.run(5)
    assert running(stage, job) == 4
    stage.world.run(15)
    assert running(stage, job) == 1
    assert stage.task(f"{job}_8").waiting.reason == "user_limit"
    assert stage.world.reload(settings())
    stage.world.run(1)
    assert running(stage, job) == 4
    assert stage.until_ended(job).counts["finished"] == 8
    assert [len(attempts) for attempts in stage.ran.values()] == [1] * 8


def test_jobs_and_nodes_that_are_in_memory_use_the_new_settings():
    stage = Stage(nodes=1)
    old = stage.submit(100, no_rerun=False)
    stage.world.run(1)
    liveness = SETTINGS.liveness.model_dump() | {"max_losses": 0}
    new = settings(liveness=liveness, stop={"kill_timeout": 7}, defaults={"retries": 3})
    assert stage.world.reload(new)
    later = stage.submit(100)
    stage.world.run(1)
    launched = [each.keeper.run.launch for (each,) in stage.ran.values()]
    assert [(each.job, each.kill_timeout, each.step.retries) for each in launched] == [
        (old, 60, None),
        (later, 7, 3),
    ]
    stage.nodes[0].power_off()
    stage.world.run(30)
    assert stage.task(f"{old}_0").state == "held"


def test_fair_share_keeps_the_usage_that_had_not_been_stored():
    site = Site({"cpus": 2})
    site.until_ended(site.submit_as("alice", 4))
    (before,) = site.world.ask(rq.GetShares).users
    assert before.usage > 3 and not site.world.journal.state.usage()
    assert site.world.reload(settings(scheduling={"users": {"alice": {"weight": 2}}}))
    (after,) = site.world.ask(rq.GetShares).users
    assert (after.weight, after.usage) == (2, pytest.approx(before.usage, rel=0.01))


@pytest.mark.parametrize("most_awake", [0, 1_000])
def test_jobs_announce_in_slices_and_an_open_request_goes_on(monkeypatch, most_awake):
    monkeypatch.setattr(resident_jobs, "_MAX_AWAKE", most_awake)
    stage = Stage(nodes=1, settings=settings(scheduling={"max_tasks": 0}))
    world, jobs = stage.world, [stage.submit(1, priority=n) for n in range(20)]
    monkeypatch.setattr(work, "SLICE", 1)
    cancel = world.request(rq.Cancel, ids=list(map(str, jobs[:10])))
    assert world.run(1, until=world.journal.state.open_requests)
    assert world.reload(settings(scheduling={"max_tasks": 1}))
    assert (
        world.host.system.unread >= 19 and not world.host.system.scheduler.shares(world.clock())[0]
    )
    world.run(30)
    assert [each.changed for each in world.replies[cancel].outcomes] == [True] * 10
    assert list(stage.ran) == [f"{job}_0" for job in reversed(jobs[10:])]


def test_the_scheduler_actor_is_rebuilt_only_for_what_it_reads():
    world = Stage().world

    def is_rebuilt(**sections):
        before = world.host.system.scheduler
        assert world.reload(settings(**sections))
        return world.host.system.scheduler is not before

    assert not is_rebuilt(history={"keep": "1d"}, launch={"auto_release": 1})
    assert is_rebuilt(projects={"a": {}, "b": {}})
    assert not is_rebuilt(projects={"a": {}, "b": {}})
    assert is_rebuilt(projects={"b": {}, "a": {}})  # the order gives a user's default project


def test_a_reload_that_cannot_be_recorded_changes_nothing():
    stage = Stage()
    stage.world.failing_commits = 1
    assert not stage.world.reload(settings(scheduling={"max_cpus": 1}))
    stage.world.failing_commits = 0
    job = stage.submit(9, array="1-4")
    stage.world.run(3)
    assert running(stage, job) == 4
    assert stage.world.reload(settings())
    kinds = [each.kind for each in stage.world.ask(rq.GetEvents, after=0).events]
    assert kinds.count("settings.reloaded") == 1


def test_a_shorter_keep_purges_history():
    stage = Stage()
    job = stage.submit(1)
    stage.until_ended(job)
    stage.world.run(10)
    assert stage.world.reload(settings(history={"keep": "5s"}))
    stage.world.run(1)
    assert stage.world.ask(rq.GetJob, job=job).code == "not_found"


def test_a_large_submit_that_was_checked_before_a_reload_is_checked_again():
    world = Stage(nodes=0).world
    submit = rq.Submit(id="large", job={"steps": [{"command": ["x" * 2**15]}]})
    delivery = Delivery(addresses.SCHEDULER, codec.encode(submit), USER)
    assert world.host.decoder.is_ready(delivery)
    assert world.reload(settings(defaults={"retries": 3}))
    assert world.host.decoder.is_ready(delivery)
    (part,) = world.host.decoder.open(delivery).split()
    assert part.admission.spec.steps[0].retries == 3


def test_new_rules_of_a_partition_bind_its_queued_jobs_which_keep_their_options():
    def partitions(**rules):
        return settings(partitions={"main": {"default": True, "labels": {}, **rules}})

    stage = Stage(nodes=1, settings=partitions(default_time="1h"))
    job = stage.submit(10, array="1-5")
    stage.world.run(1)
    assert stage.world.reload(partitions(max_time="1m", total={"max_cpus": 1}))
    assert stage.submit_job(step("a", time_limit="1h")).code == "invalid"
    assert running(stage, job) == 2
    stage.world.run(12)
    assert stage.task(f"{job}_5").waiting.rule == "partitions.main.total.max_cpus"
    assert stage.world.reload(settings(partitions={"other": {"labels": {}}}))
    stage.world.run(12)
    assert stage.task(f"{job}_5").waiting.reason == "impossible"
    assert stage.world.reload(partitions())
    assert stage.until_ended(job).counts["finished"] == 5
    assert [each.keeper.run.launch.step.time_limit for (each,) in stage.ran.values()] == [3600] * 5


def test_a_new_budget_counts_what_was_spent_before_it():
    stage = Stage(nodes=1, settings=settings(projects={"vision": {"users": [USER]}}))
    stage.until_ended(stage.submit(40))
    assert stage.world.reload(settings(projects={"vision": {"users": [USER], "cpu_hours": 0.01}}))
    job = stage.submit(1)
    stage.world.run(5)
    assert stage.task(f"{job}_0").waiting.rule == "projects.vision.cpu_hours"


def test_resting_jobs_are_not_read_again_unless_they_change_meanwhile(monkeypatch):
    monkeypatch.setattr(resident_jobs, "_MAX_AWAKE", 0)
    stage = Stage(nodes=1, settings=settings(scheduling={"max_tasks": 0}))
    world, jobs = stage.world, [stage.submit(1) for _ in range(40)]
    *plain, looked_at, held = jobs
    system, loaded, load = world.host.system, [], job_loader._read
    monkeypatch.setattr(job_loader, "_read", lambda *args: loaded.append(args[-1]) or load(*args))
    monkeypatch.setattr(work, "SLICE", 5)
    world.turn_takes = 0.1
    assert world.reload(settings(scheduling={"max_tasks": 0, "gpu_weight": 1}))
    stage.do(rq.HoldTasks, held)
    stage.task(f"{looked_at}_0")
    assert looked_at in system.jobs.unread
    world.run(60, until=lambda: not system.unread)
    assert set(loaded) == {held, looked_at}
    stage.do(rq.Cancel, looked_at)
    assert [job for job in jobs if system.scheduler.placer.queue.demands(job)] == plain


RULES = {
    "partitions": {"a": {"default": True}, "b": {}},
    "projects": {"p": {"users": ["ann"]}, "q": {"users": ["bob"]}},
}


@pytest.fixture
def queued():
    """A site on which job 1 of ann waits in partition a, and job 2 of bob in partition b."""
    site = Site(*({"cpus": 1, "labels": {"partition": name}} for name in "ab"), **RULES)
    site.submit_as("ann", 100, array="1-9")
    site.submit_as("bob", 100, array="1-9", partition="b")
    site.reserve("course", 1_000, 10, projects=["q"])
    site.world.run(1)
    return site


@pytest.mark.parametrize(
    ("changes", "warnings"),
    [
        ({"partitions": {"a": {"default": True, "max_time": 5}, "b": {}}}, []),
        (
            {"partitions": {"a": {}, "b": {}}},
            ["no partition has `default = true`, so a job that names no partition is refused"],
        ),
        (
            {"partitions": {"a": {"default": True}, "c": {}}},
            [
                "partition c has no nodes, because no node is labelled partition=c",
                "no partition has node n2, so no new task starts there",
                "the queued tasks of job 2 cannot start, because there is no partition b; "
                "there are a, c",
            ],
        ),
        (
            {"projects": {"p": {"users": ["bob"]}}},
            [
                "the queued tasks of job 1 cannot start, because ann is not a member of project p",
                "project q is gone, so the queued tasks of job 2 can start without its limits and "
                "budgets",
                "project q is gone, but the reservation course still keeps nodes for it",
            ],
        ),
    ],
)
def test_a_reload_warns_once_of_the_harm_that_it_does(queued, changes, warnings):
    world, new = queued.world, RULES | changes
    assert world.host.warnings_about(settings(**new)) == warnings
    assert world.reload(settings(**new))
    world.run(1)
    new["projects"] = new["projects"] | {"other": {}}
    assert world.host.warnings_about(settings(**new)) == []


@pytest.mark.parametrize(
    ("members", "way_out"),
    [(["bob"], "submit it again"), (["ann", "bob"], "change it with `hopq update --project q`")],
)
def test_a_former_member_is_told_a_way_out_that_works(queued, members, way_out):
    projects = {"p": {"users": []}, "q": {"users": members}}
    assert queued.world.reload(settings(**RULES | {"projects": projects}))
    queued.world.run(1)
    why = queued.why(1)
    assert why.detail == "ann is not a member of project p (projects.p.users)"
    assert why.advice == f"{way_out}, or have an administrator change projects.p.users"
