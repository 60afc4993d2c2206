"""The metrics of partitions, projects and advance reservations, on a simulated cluster."""

import pytest

from actors.model.settings import SchedulerSettings
from broker.protocol import requests as rq
from tests.monitoring.test_figures import metrics, nonzero
from tests.simulation.crowd import Site

PARTITIONS = {
    "debug": {"default": True, "per_user": {"max_cpus": 3}, "total": {"max_memory": "1G"}},
    "gpu": {},
}
PROJECTS = {"vision": {"users": ["ann"], "max_gpus": 1, "gpu_hours": 2}}


@pytest.fixture
def site():
    debug = {"cpus": 2, "labels": {"partition": "debug"}}
    gpu = {"cpus": 4, "gpus": 2, "labels": {"partition": "gpu"}}
    return Site(debug, debug, gpu, partitions=PARTITIONS, projects=PROJECTS, preempt_after=0)


def test_use_limits_and_budgets_are_served_for_what_is_declared(site):
    at_first = metrics(site).keys()
    site.submit_as("ann", 900, array="1-3", partition="gpu", cpus=2, gpus=1)
    site.submit_as("bob", 900, array="1-7", memory="1M")
    site.world.run(100)
    assert metrics(site).keys() == at_first
    for name, expected in {
        "partition_tasks_allocated": {"debug": 3, "gpu": 1},
        "partition_cpus_allocated": {"debug": 3, "gpu": 2},
        "partition_memory_allocated_bytes": {"debug": 3 * 2**20},
        "partition_tasks_waiting": {"debug": 4, "gpu": 2},
        "partition_cpus": {"debug": 4, "gpu": 4},
        "partition_cpus_limit": {"debug per_user": 3},
        "partition_memory_limit_bytes": {"debug total": 2**30},
        "project_gpus_allocated": {"vision": 1},
        "project_gpus_limit": {"vision": 1},
        "project_tasks_waiting": {"vision": 2},
        "project_budget_seconds": {"vision gpu": 7200},
        "project_spent_seconds": pytest.approx({"vision cpu": 200, "vision gpu": 100}, abs=2),
    }.items():
        assert nonzero(site, f"hopq_{name}") == expected, name


def test_what_a_reload_has_removed_has_no_series(site):
    site.submit_as("ann", 900, partition="gpu")
    assert [key for key in metrics(site) if " vision" in key]
    fewer = {"partitions": {"debug": PARTITIONS["debug"]}, "projects": {}}
    given = site.world.settings.model_dump(exclude_unset=True) | fewer
    assert site.world.reload(SchedulerSettings.model_validate(given))
    site.submit_as("bob", 900, project="anything")
    named = {word for key in metrics(site) for word in key.split()[1:]}
    assert named & {"debug", "gpu", "vision", "anything"} == {"debug"}


def test_a_window_shows_its_overlaps_and_makes_waiting_planned(site):
    site.submit_as("bob", 900, on_node=["n1"], time_limit=1000)
    site.submit_as("bob", 30, on_node=["n1"], time_limit=50)
    site.world.run(1)
    begin = site.reserve("disks", 100, 500, ["n1", "n2"]).reservation.begin.timestamp()
    site.reserve("course", 5000, 100, users=["ann"])
    site.world.ask(rq.Drain, node="n3", note="broken")
    site.submit_as("bob", 10, array="1-5", time_limit=200)
    site.submit_as("ann", 10, array="1-2", time_limit=20, reservation="course")
    site.submit_as("ann", 10, partition="gpu", time_limit=20)  # nobody planned that it should wait
    for name, expected in {
        "tasks_waiting": {"nodes_unavailable": 8},
        "reservations": {"maintenance": 1, "users": 1},
        "reservation_nodes": {"maintenance disks": 2, "users course": 3},
        "reservation_overlapping_tasks": {"maintenance disks": 1},
        "reservation_active": {},
        "partition_nodes": {"debug ready": 2, "gpu drained": 1},
    }.items():
        assert nonzero(site, f"hopq_{name}") == expected, name
    figures = metrics(site)
    assert figures["hopq_tasks_waiting_for_reservations"] == 7
    assert figures["hopq_reservation_begin_timestamp_seconds maintenance disks"] == begin

    site.world.run(110)
    for node in "n1", "n2":
        site.world.ask(rq.Drain, node=node, note="new disks")
    assert metrics(site)["hopq_tasks_waiting_for_reservations"] == 7
    assert nonzero(site, "hopq_reservation_active") == {"maintenance disks": 1}
    assert nonzero(site, "hopq_reservation_overlapping_tasks") == {"maintenance disks": 1}
    assert nonzero(site, "hopq_partition_nodes") == {"debug maintenance": 2, "gpu drained": 1}

    site.world.run(500)  # the window is over, and someone has forgotten to resume the nodes
    assert metrics(site)["hopq_tasks_waiting_for_reservations"] == 2
    assert not [key for key in metrics(site) if "disks" in key]


def test_overlaps_are_those_that_adding_the_reservation_lists(site):
    site.reserve("course", 0, 100, ["n1"], users=["ann"])
    site.submit_as("ann", 900, time_limit=1000, reservation="course")
    for limit in 200, 2000, None:
        site.submit_as("bob", 150, time_limit=limit, partition="gpu")
    site.world.run(1)
    listed = {
        f"maintenance {name}": site.reserve(name, begin, 50, nodes).overlapping_count
        for name, begin, nodes in [("a", 110, None), ("b", 500, ["n3"]), ("c", 3000, None)]
    }
    assert list(listed.values()) == [4, 2, 1]
    assert nonzero(site, "hopq_reservation_overlapping_tasks") == listed


def test_many_reservations_add_few_series_and_hide_no_window(site):
    for number in range(30):
        site.reserve(f"class-{number}", 100 * number + 100, 50, ["n1"], users=["ann"])
    site.reserve("disks", 9000, 100)
    assert nonzero(site, "hopq_reservations") == {"maintenance": 1, "users": 30}
    earliest = {f"users class-{number}" for number in range(10)}
    assert nonzero(site, "hopq_reservation_nodes").keys() == {"maintenance disks", *earliest}


def test_a_preemption_is_counted_and_is_no_failure_of_the_node(site):
    assert metrics(site)["hopq_requeues_total preempted"] == 0
    site.submit_as("bob", 900, partition="gpu", cpus=4, preemptible=True)
    site.world.run(5)
    site.submit_as("ann", 900, partition="gpu")
    site.world.run(30)
    assert nonzero(site, "hopq_requeues_total") == {"preempted": 1}
    assert not nonzero(site, "hopq_node_attempts_ended_total")
