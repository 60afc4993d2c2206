"""Which preemptible tasks give way, when, and to whom."""

import pytest

from broker.protocol import requests as rq
from tests.simulation.crowd import Site, job_of

LONG = 10_000


def start_spare(site, gap=0, **step):
    job = site.submit_as("bob", LONG, preemptible=True, **step)
    assert site.until_started(job, 1)
    site.world.run(gap)
    return job


def preempted(site):
    return sorted(job_of(p) for p in site.started if p.task in spare(site) and not p.runs)


def spare(site):
    return {p.task for p in site.started if site.job(job_of(p)).steps[0].preemptible}


@pytest.mark.parametrize(
    ("running", "wanted", "victims"),
    [
        # The CPUs of each task, with the seconds before the next one starts.
        ([(1, 100), (1, 100), (1, 100), (1, 100)], 2, [3, 4]),
        ([(2, 100), (1, 100), (1, 100)], 2, [2, 3]),
        ([(1, 500), (2, 10), (1, 100)], 2, [2]),
        ([(3, 10), (1, 100)], 3, [1]),
        ([(1, 500), (2, 10), (1, 100)], 3, [2, 3]),
    ],
)
def test_the_victims_lose_the_least_work_and_are_no_more_than_needed(running, wanted, victims):
    site = Site({"cpus": 4})
    for cpus, gap in running:
        start_spare(site, gap, cpus=cpus)
    assert site.until_started(site.submit_as("ann", 50, cpus=wanted), 5)
    assert preempted(site) == victims


def test_the_node_with_the_least_loss_is_chosen_and_idle_room_before_any():
    site = Site({"cpus": 1}, {"cpus": 1}, {"cpus": 1})
    start_spare(site, 100)
    younger = start_spare(site, 100)
    assert site.until_started(site.submit_as("ann", 50), 1)
    assert preempted(site) == []
    assert site.until_started(site.submit_as("ann", 50), 5)
    assert preempted(site) == [younger]


def test_nothing_is_stopped_unless_that_lets_a_task_start():
    site = Site({"cpus": 4}, max_gpus=0, users={"cy": {"max_cpus": 0}})
    site.submit_as("ann", 500, cpus=2)
    start_spare(site, 100, cpus=2)
    for user, step in (
        ("ann", {"cpus": 3}),
        ("cy", {}),
        ("ann", {"preemptible": True, "priority": 9}),
    ):
        site.submit_as(user, 1, **step)
    site.reserve("disks", 1000, 10)
    site.submit_as("ann", 1)
    site.world.run(300)
    assert preempted(site) == []


def test_victims_first_have_their_time_and_the_room_is_kept_meanwhile():
    site = Site({"cpus": 4})
    site.submit_as("cy", 10)
    old = start_spare(site, 5, cpus=2)
    young = start_spare(site)
    site.submit_as("bob", 1, preemptible=True, time_limit=2, array="1-999")
    site.world.run(6)
    large = site.submit_as("ann", 5, cpus=4)
    assert "giving way" in site.why(large).detail
    ripe = site.start_of(young) + 60
    assert site.why(large).start.timestamp() == pytest.approx(ripe, abs=3)
    site.world.run(ripe - site.world.now - 1)
    assert site.running() == {old: 1, young: 1}
    assert site.until_started(large, 5)


@pytest.mark.parametrize("restarts", [False, True])
def test_the_freed_room_goes_to_the_task_that_it_was_freed_for(restarts):
    site = Site({"cpus": 2})
    start_spare(site)
    slow = site.reply_to(
        "bob", {"command": [str(LONG), "0", "stubborn"], "preemptible": True, "grace": 20}
    )
    site.world.run(100)
    first = site.submit_as("ann", 5, cpus=2)
    site.world.run(5)
    if restarts:
        site.restart()
    later = site.submit_as("cy", 500, priority=9)
    assert f"being cleared for job {first}" in site.why(later).detail
    assert site.until_started(first, 20)
    assert (site.start_of(later), len(site.ran[f"{slow.job}_0"])) == (None, 1)


def test_room_that_is_no_longer_wanted_is_given_out_again():
    site = Site({"cpus": 2})
    young = start_spare(site)
    large = site.submit_as("ann", 5, cpus=2)
    small = site.submit_as("bob", 500, preemptible=True)
    assert not site.until_started(small, 10)
    site.do(rq.Cancel, large)
    assert site.until_started(small, 1)
    site.world.run(100)
    assert site.running() == {young: 1, small: 1}


@pytest.mark.parametrize(
    ("settings", "step"),
    [
        ({"resources": {"l": 1}}, {"resource": {"l": 1}}),
        ({"max_tasks": 1}, {}),
        ({"projects": {"p": {"users": ["bob"], "max_cpus": 1}}}, {}),
    ],
)
def test_a_task_also_gives_up_a_licence_or_its_part_of_a_limit(settings, step):
    site = Site({"cpus": 4}, {"cpus": 4}, **settings)
    holder = start_spare(site, 100, on_node=["n1"], **step)
    job = site.submit_as("bob", 5, on_node=["n2"], **step)
    assert site.until_started(job, 5)
    assert preempted(site) == [holder]


def test_an_array_takes_a_whole_cluster_back_at_once_and_each_victim_runs_again():
    site = Site(*[{"cpus": 8}] * 3)
    sweep = site.submit_as("bob", 200, preemptible=True, array="1-24")
    site.world.run(100)
    job = site.submit_as("ann", 20, array="1-20")
    site.world.run(2)
    assert site.running() == {job: 20, sweep: 4}
    assert site.until_ended(sweep).state == "finished"
    assert len(site.started) == 24 + 20 + 20


def test_preemptible_tasks_use_reserved_room_without_delaying_its_task():
    site = Site({"cpus": 4})
    site.submit_as("ann", 300, time_limit=300)
    large = site.submit_as("ann", 5, cpus=4)
    spares = site.submit_as("bob", LONG, preemptible=True, array="1-9")
    stream = site.submit_as("cy", 20, time_limit=25, array="1-9999")
    site.world.run(1)
    assert site.running()[spares] == 3
    assert site.until_started(large, 305)
    assert site.start_of(stream)


def test_a_task_that_may_be_preempted_cannot_be_promised_no_rerun():
    site = Site({"cpus": 1})
    job = start_spare(site, 1)
    assert site.update_as("bob", job, preemptible=False) is None
    assert "has started as preemptible" in site.update_as("bob", job, no_rerun=True)


def test_a_small_victim_is_spared_if_a_large_one_frees_enough_for_every_task():
    site = Site({"cpus": 4})
    large = start_spare(site, cpus=3)
    start_spare(site, 100)
    job = site.submit_as("ann", 50, array="1-3")
    site.world.run(2)
    assert (preempted(site), site.running()[job]) == ([large], 3)


def test_a_task_at_its_limit_takes_room_that_falls_idle_and_stops_nobody():
    site = Site({"cpus": 1}, {"cpus": 1}, users={"ann": {"max_tasks": 1}})
    site.submit_as("cy", 10)
    start_spare(site)
    site.submit_as("bob", LONG, preemptible=True)
    job = site.submit_as("ann", 500)
    assert "giving way" in site.why(job).detail
    assert site.until_started(job, 11)
    site.world.run(100)
    assert preempted(site) == []


@pytest.mark.parametrize("tasks", [1, 2])
def test_the_freed_room_is_kept_while_node_setup_runs(tasks):
    site = Site({"cpus": 4, "gpus": tasks})
    spares = site.submit_as("bob", LONG, preemptible=True, gpus=1, array=f"1-{tasks}")
    site.world.run(100)
    step = {"command": ["50", "0"], "gpus": 1, "array": f"1-{tasks}"}
    job = site.ask_as("ann", rq.Submit, job={"steps": [step], "node_setup": ["10", "0"]}).job
    site.world.run(5)
    assert f"being cleared for job {job}" in site.why(spares).detail
    assert site.until_started(site.submit_as("cy", 1, cpus=4 - tasks), 1)
    site.world.run(6)
    assert site.running() == {job: tasks}
    assert sum(job_of(process) == spares for process in site.started) == tasks


def test_the_freed_room_is_kept_through_a_failed_commit():
    site = Site({"cpus": 1})
    site.reply_to("bob", {"command": [str(LONG), "0", "stubborn"], "preemptible": True})
    site.world.run(100)
    first = site.submit_as("ann", 5)
    later = site.submit_as("cy", 500, priority=9)
    site.world.failing_commits = 1
    site.world.run(2.5)
    site.world.failing_commits = 0
    assert site.until_started(first, 5)
    assert site.start_of(later) is None


def test_idle_room_is_taken_while_other_tasks_of_the_step_wait_for_victims_under_their_limit():
    site = Site({"cpus": 2}, {"cpus": 1}, users={"bob": {"max_tasks": 2}})
    site.submit_as("cy", 10, on_node=["n2"])
    site.submit_as("cy", LONG, preemptible=True, on_node=["n1"])
    start_spare(site)
    job = site.submit_as("bob", 500, array="1-2")
    site.world.run(11)
    assert (preempted(site), site.running()[job]) == ([], 1)


def test_no_victim_is_stopped_while_an_earlier_task_would_take_its_room_and_wait_on():
    site = Site({"cpus": 4})
    site.submit_as("bob", LONG, preemptible=True, array="1-2")
    site.world.run(100)
    site.submit_as("bob", LONG, preemptible=True, array="1-2")
    large = site.submit_as("ann", 500, cpus=3)
    small = site.submit_as("cy", 500)
    site.world.run(50)
    assert preempted(site) == []
    site.world.run(15)
    assert site.running() == {large: 1, small: 1}


def test_a_task_whose_node_is_clear_does_not_wait_for_a_slower_one_of_its_step():
    site = Site({"cpus": 2}, {"cpus": 2}, {"cpus": 1}, users={"bob": {"max_tasks": 2}})
    slow = {"command": [str(LONG), "0", "stubborn"], "preemptible": True, "grace": 20}
    site.reply_to("bob", slow | {"on_node": ["n3"]})
    site.submit_as("cy", LONG, preemptible=True, cpus=2, on_node=["n2"])
    site.world.run(100)
    site.reply_to("cy", slow | {"cpus": 2, "on_node": ["n1"]})
    site.world.run(100)
    job = site.submit_as("bob", 500, cpus=2, array="1-2")
    assert site.until_started(job, 2)
    site.world.run(21)
    assert site.running() == {job: 2}
