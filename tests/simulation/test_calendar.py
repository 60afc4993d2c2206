"""Advance reservations keep nodes free for maintenance, or for some users, between two dates."""

import pytest

from broker.protocol import requests as rq
from tests.simulation.crowd import Site
from tests.simulation.world import USER as ADMIN

YEAR = 365 * 86_400


def names(site):
    return [each.name for each in site.world.ask(rq.ListReservations).reservations]


def test_only_tasks_that_end_before_maintenance_start_until_it_is_over():
    site = Site({"cpus": 4})
    site.reserve("disks", 100, 50)
    ends = site.world.now + 150
    large = site.submit(1, cpus=4, time_limit=200)
    unlimited, but_for_grace = site.submit(1), site.submit(1, time_limit=90, grace=20)
    stream = site.submit(9, time_limit=10, array="1-1000")
    why = site.why(large)
    assert (why.reason, why.rule) == ("nodes_unavailable", "reservation.disks")
    assert "with a --time-limit of 1m or less" in why.advice
    assert why.start.timestamp() == pytest.approx(ends, abs=1)
    site.world.run(99)
    assert not site.running()
    assert len(site.started) == 4 * 10
    site.world.run(2)
    assert "n1 in the maintenance disks" in site.why(stream).detail
    assert site.until_started(large, 100) == pytest.approx(ends, abs=1)
    assert site.until_started(unlimited, 5)
    assert site.until_started(but_for_grace, 5)
    assert names(site) == []


def test_a_new_window_lists_the_tasks_that_overlap_it_and_stops_none():
    site = Site({"cpus": 3}, {"cpus": 1})
    for limit in (50, 150, None):
        site.submit_as("ann", 120, time_limit=limit, on_node=["n1"])
    site.submit(120, on_node=["n2"])
    site.world.run(1)
    reply = site.reserve("disks", 100, 50, nodes=["n1"])
    assert [(each.task, each.owner, bool(each.until)) for each in reply.overlapping] == [
        ("3_0", "ann", False),
        ("2_0", "ann", True),
    ]
    assert [site.until_ended(job).state for job in (2, 3)] == ["finished"] * 2


def test_a_user_cannot_prolong_a_task_into_a_window():
    site = Site({"cpus": 1})
    site.reserve("disks", 100, 50)
    job = site.submit_as("ann", 500, time_limit=50)
    assert site.until_started(job, 1)
    assert site.update_as("ann", job, time_limit=90) is None
    assert "reservation.disks" in site.update_as("ann", job, time_limit=120)
    assert site.update_as(ADMIN, job, time_limit=120) is None


def test_a_reservation_gives_its_users_and_projects_those_nodes_for_that_time():
    site = Site({"cpus": 2}, {"cpus": 2}, projects={"p": {"users": ["bob"]}})
    site.reserve("course", 50, 100, nodes=["n2"], users=["ann"], projects=["p"])
    begins = site.world.now + 50
    assert "is not for cy" in site.refusal("cy", reservation="course")
    assert "there is no reservation" in site.refusal("ann", reservation="cuorse")
    outsider = site.submit_as("cy", 500, array="1-9")
    assert "is not for cy" in site.update_as("cy", outsider, reservation="course")
    anns = site.submit_as("ann", 70, array="1-9", reservation="course")
    bobs = site.submit_as("bob", 5, reservation="course")
    assert site.why(anns).start.timestamp() == pytest.approx(begins, abs=1)
    assert site.until_started(bobs, 100) == pytest.approx(begins, abs=1)
    site.world.run(101)
    assert {p.node for p in site.started if not p.task.startswith(str(outsider))} == {"n2"}
    assert site.running() == {outsider: 2, anns: 2}
    assert "has ended" in site.why(anns).detail
    assert site.update_as("ann", anns, reservation="") is None
    assert site.why(anns).reason != "impossible"


def test_maintenance_overrules_a_users_reservation():
    site = Site({"cpus": 1})
    site.reserve("course", 0, 500, users=["ann"])
    site.reserve("disks", 50, 50)
    assert "is for maintenance" in site.refusal(ADMIN, reservation="disks")
    long = site.submit_as("ann", 1, reservation="course", time_limit=60)
    assert site.until_started(site.submit_as("ann", 1, reservation="course", time_limit=30), 1)
    assert not site.until_started(long, 95)
    assert site.until_started(long, 10)


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"name": "first"}, "there is a reservation first already"),
        ({"nodes": ["n11"]}, "there is no node n11; did you mean n1?"),
        ({"projects": ["p"]}, "there is no project p"),
        ({"begins_in": -100}, "would have ended"),
        ({"users": ["bob"]}, "the reservation first has some of those nodes"),
    ],
)
def test_a_reservation_that_makes_no_sense_is_refused(terms, said):
    site = Site({"cpus": 1})
    site.reserve("first", 0, 100, users=["ann"])
    assert said in site.reserve(**{"name": "x", "begins_in": 10, "duration": 10} | terms).reason
    assert site.ask_as("ann", rq.RemoveReservation, name="first").code == "forbidden"
    assert names(site) == ["first"]


def test_a_repeated_request_is_answered_alike_and_a_failed_commit_leaves_nothing():
    site = Site({"cpus": 1})
    site.world.failing_commits = 1
    assert site.reserve("lost", 0, 100).code == "not_stored"
    site.world.failing_commits = 0
    assert names(site) == []
    first = site.reserve("disks", 0, 100, id="once")
    del site.world.replies["once"]
    assert site.reserve("disks", 0, 100, id="once") == first
    job = site.submit(1)
    assert site.world.ask(rq.RemoveReservation, name="disks").outcomes[0].changed
    assert site.until_started(job, 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_window_keeps_its_dates_through_restarts_and_steps_of_the_clock(restarts):
    site = Site({"cpus": 1})
    site.reserve("disks", 100, 50)

    def set_clock(wrong_by):
        site.world.wrong_by = wrong_by
        if restarts:
            site.restart()

    set_clock(YEAR)
    site.world.run(20)
    assert names(site) == []
    set_clock(0)
    job = site.submit(1, time_limit=200)
    assert not site.until_started(job, 20)
    set_clock(-1000)
    assert site.until_started(job, 11)
    set_clock(70)
    assert not site.until_started(short := site.submit(1, time_limit=5), 10)
    assert site.until_started(short, 30)


def test_node_setup_must_also_end_before_a_window():
    site = Site({"cpus": 1})
    site.reserve("disks", 100, 50)
    ends = site.world.now + 150
    step = {"command": ["1", "0"], "time_limit": 5}
    slow = site.submit_job(step, node_setup=["200", "0"])
    quick = site.submit_job(step, node_setup=["1", "0"], hook_timeout=60)
    assert site.until_started(quick, 3)
    why = site.why(slow)
    assert "its node_setup may take" in why.advice
    assert why.start.timestamp() == pytest.approx(ends, abs=1)
    site.world.run(150)
    assert site.start_of(slow) == pytest.approx(ends, abs=1)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("follows_a_heartbeat", [False, True])
def test_a_launch_that_an_outage_has_held_up_does_not_run_into_a_window(
    restarts, follows_a_heartbeat
):
    site = Site({"cpus": 1})
    world, (node,) = site.world, site.nodes
    site.reserve("disks", 100, 50)
    ends = world.now + 150
    launches, receive = site.hold_back(node, "launch")
    job = site.submit(80, time_limit=90)
    assert world.run(1, until=lambda: launches)
    world.stop_broker()
    if restarts:
        world.kill_scheduler()
    world.run(60)
    (launch,) = launches
    node.receive = receive
    if follows_a_heartbeat:  # the launch arrives just before the answer to that heartbeat
        node.receive = lambda body: (receive(launch), receive(body))
    else:
        receive(launch)
    world.start_scheduler()
    world.start_broker()
    assert site.until_started(job, 200) == pytest.approx(ends, abs=1)
