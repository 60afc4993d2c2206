"""Partitions say where a job runs, who may use those nodes, for how long, and how much of them."""

import pytest

from broker.protocol import requests as rq
from tests.simulation.crowd import Site
from tests.simulation.world import USER as ADMIN

PARTITIONS = {
    "debug": {
        "default": True,
        "default_time": 600,
        "max_time": 1800,
        "max_priority": 5,
        "per_user": {"max_cpus": 3},
        "total": {"max_cpus": 4},
    },
    "gpu": {"users": ["ann"], "projects": ["vision"], "max_time": 9000},
    "spare": {"labels": {}, "preemptible": True},
}
PROJECTS = {"speech": {"users": ["bob"]}, "vision": {"users": ["bob"], "max_gpus": 1}}


@pytest.fixture
def site():
    debug = {"cpus": 6, "labels": {"partition": "debug"}}
    gpu = {"cpus": 4, "gpus": 2, "labels": {"partition": "gpu"}}
    return Site(debug, gpu, {"cpus": 2}, partitions=PARTITIONS, projects=PROJECTS)


def nodes_used(site):
    site.world.run(1)
    return {process.node for process in site.started}


@pytest.mark.parametrize(
    ("partition", "nodes"), [(None, {"n1"}), ("gpu", {"n2"}), ("spare", {"n1", "n2", "n3"})]
)
def test_a_node_takes_only_the_work_of_its_partitions(site, partition, nodes):
    site.submit_as("ann", 100, array="1-20", partition=partition)
    assert nodes_used(site) == nodes


def test_a_job_gets_the_defaults_of_its_partition_and_a_project_that_the_partition_admits(site):
    def filled_in(user, **options):
        (step,) = site.job(site.submit_as(user, 1, **options)).steps
        return step.partition, step.project, step.time_limit, step.preemptible

    assert filled_in("ann") == ("debug", None, 600, None)
    assert filled_in("bob") == ("debug", "speech", 600, None)
    assert filled_in("bob", partition="gpu") == ("gpu", "vision", 9000, None)
    assert filled_in("cy", partition="spare") == ("spare", None, None, True)


@pytest.mark.parametrize(
    ("user", "step", "said"),
    [
        ("ann", {"time_limit": "30d"}, "allows 30m (partitions.debug.max_time)"),
        (ADMIN, {"time_limit": "30d"}, "(partitions.debug.max_time)"),
        ("ann", {"time_limit": "3650d"}, "it asks for no time limit"),
        ("ann", {"grace": "30d"}, "grace may be at most 30m"),
        ("ann", {"priority": 6}, "(partitions.debug.max_priority)"),
        ("ann", {"cpus": 4}, "(partitions.debug.per_user.max_cpus)"),
        ("ann", {"partition": "debgu"}, "no partition debgu; there are debug, gpu, spare"),
        ("cy", {"partition": "gpu"}, "(partitions.gpu.projects)"),
        ("bob", {"partition": "gpu", "project": "speech"}, "only for vision"),
        ("ann", {"project": "vision"}, "(projects.vision.users)"),
        ("bob", {"project": "visoin"}, "there is no project visoin"),
        ("bob", {"partition": "gpu", "gpus": 2}, "(projects.vision.max_gpus)"),
        ("ann", {"preemptible": True, "no_rerun": True}, "cannot be preemptible"),
        ("ann", {"partition": "spare", "no_rerun": True}, "(partitions.spare.preemptible)"),
        ("ann", {"partition": "spare", "preemptible": False}, "(partitions.spare.preemptible)"),
    ],
)
def test_a_job_that_the_rules_can_never_allow_is_refused_with_the_rule(site, user, step, said):
    assert said in site.refusal(user, **step)
    check = site.ask_as(user, rq.CheckJob, job={"steps": [{"command": ["1", "0"], **step}]})
    assert said in check.reason


def test_what_was_a_warning_stays_one(site):
    (warning,) = site.reply_to("ann", {"command": ["1", "0"], "gpus": 1}).warnings
    assert "ask for --partition gpu" in warning
    assert site.submit_as(ADMIN, 1, priority=6)


def test_names_without_settings():
    site = Site({"cpus": 1})
    assert "the settings declare none" in site.refusal("ann", partition="debug")
    assert site.until_ended(site.submit_as("ann", 1, project="any")).steps[0].project == "any"


def test_limits_hold_for_each_user_and_in_total_and_why_names_them(site):
    anns, cys = (site.submit_as(user, 100, array="1-9") for user in ("ann", "cy"))
    site.world.run(1)
    assert site.running() == {anns: 3, cys: 1}
    assert site.why(anns).rule == "partitions.debug.per_user.max_cpus"
    why = site.why(cys)
    assert (why.reason, why.rule) == ("user_limit", "partitions.debug.total.max_cpus")
    assert why.detail.startswith("partition debug has 4 CPUs in use")
    debug, gpu, spare = site.world.ask(rq.ListPartitions).partitions
    assert (debug.nodes, debug.cpus, debug.tasks, debug.waiting) == (("n1",), 4, 4, 14)
    assert (gpu.gpus_offered, gpu.cpus, spare.cpus_offered) == (2, 0, 12)


def test_only_an_administrator_raises_a_limit_beyond_the_partitions(site):
    job = site.submit_as("ann", 5000)
    assert site.until_started(job, 1)
    assert site.update_as("ann", job, time_limit=1800) is None
    assert "partitions.debug.max_time" in site.update_as("ann", job, time_limit="300d")
    assert "partitions.debug.max_priority" in site.update_as("ann", job, priority=6)
    assert site.update_as(ADMIN, job, time_limit=6000) is None
    assert site.update_as("ann", job, time_limit=5500, priority=1) is None
    assert "per_user.max_cpus" in site.update_as(ADMIN, job, cpus=4)
    site.world.run(2000)
    assert site.running() == {job: 1}


def test_there_is_no_way_round_the_longest_time(site):
    job = site.submit_as("ann", 5000, array="1-9")
    assert site.until_started(job, 1)
    assert "max_time" in site.update_as("ann", f"{job}_9", time_limit=2000)
    longer = site.ask_as("ann", rq.Requeue, ids=[str(job)], changes={"time_limit": 2000})
    assert "max_time" in longer.outcomes[0].error
    assert "max_time" in site.ask_as("ann", rq.Cancel, ids=[str(job)], grace=2000).reason
    assert site.update_as("ann", job, partition="gpu") is None
    assert "partitions.debug.max_time" in site.update_as("ann", job, time_limit=9000)
    assert site.update_as("ann", f"{job}_9", time_limit=9000) is None
    assert "partitions.debug.max_time" in site.update_as("ann", job, partition="debug")


def test_a_move_between_partitions_brings_their_terms(site):
    job = site.ask_as(
        "ann",
        rq.Submit,
        job={"steps": [{"command": ["1", "0"], "partition": "spare"}], "hold": True},
    ).job
    assert site.update_as("ann", job, partition="debug") is None
    (step,) = site.job(job).steps
    assert (step.time_limit, step.preemptible) == (600, False)
    assert site.update_as("ann", job, partition="spare") is None
    assert site.job(job).steps[0].preemptible


def test_jobs_that_were_queued_under_other_settings():
    site = Site({"cpus": 1, "labels": {"partition": "a"}}, {"cpus": 1})
    older = site.submit_as("ann", 10, array="1-4")
    site.restart_with(partitions={"a": {"default": True}, "b": {"labels": {}}})
    in_b = site.submit_as("ann", 10, array="1-50", partition="b", priority=-1)
    site.until_ended(older)
    assert [site.task(f"{older}_{index}").node for index in (3, 4)] == ["n1", "n1"]
    site.restart_with(partitions={"a": {"default": True}})
    site.world.run(12)
    assert not site.running()
    why = site.why(in_b)
    assert (why.reason, why.rule) == ("impossible", "partitions.b")
    assert site.update_as("ann", in_b, partition="a") is None
    site.world.run(1)
    assert site.running() == {in_b: 1}


def test_a_hook_is_no_way_round_a_partitions_time():
    debug = {"default": True, "labels": {}, "max_time": 60}
    site = Site({"cpus": 1}, partitions={"debug": debug, "long": {}})
    step, hook = {"command": ["1", "0"]}, {"node_setup": ["1", "0"]}
    refusal = site.submit_job(step, **hook, hook_timeout="1d")
    assert "hook_timeout may be at most 5m (partitions.debug.max_time)" in refusal.reason
    job = site.submit_job(step | {"partition": "long"}, **hook, hook_timeout="1d")
    assert "hook_timeout may be" in site.update_as("user", job, partition="debug")
    assert site.until_ended(site.submit_job(step, **hook)).state == "finished"
