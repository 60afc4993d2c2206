"""Projects share the cluster by their weights, and have limits and monthly budgets."""

from collections import Counter
from datetime import UTC, datetime

import pytest

from broker.protocol import requests as rq
from tests.simulation.crowd import Site, job_of

STREAM = {"array": "1-100000"}
FEBRUARY = datetime(2031, 2, 1, tzinfo=UTC)


def project(site):
    return site.world.ask(rq.ListProjects).projects[0]


def test_fair_share_goes_by_project_and_then_by_user():
    projects = {"big": {"users": ["ann", "bob", "cy"], "weight": 2}, "small": {"users": ["dee"]}}
    site = Site({"cpus": 16}, projects=projects, half_life=100, users={"ann": {"weight": 2}})
    site.stagger()
    jobs = {site.submit_as(user, 10, **STREAM): user for user in ("ann", "bob", "cy", "dee", "eve")}
    site.world.run(100)
    site.restart()
    del site.started[:]
    site.world.run(200)
    counts = Counter(jobs[job_of(process)] for process in site.started)
    shares = {user: 16 * tasks / len(site.started) for user, tasks in counts.items()}
    assert shares == pytest.approx({"ann": 4, "bob": 2, "cy": 2, "dee": 4, "eve": 4}, abs=0.4)
    big = project(site)
    assert big.usage == pytest.approx(sum(member.usage for member in big.members), abs=0.01)


def test_a_name_that_is_only_recorded_gives_no_share():
    site = Site({"cpus": 4})
    site.stagger()
    anns = [site.submit_as("ann", 5, project=name, **STREAM) for name in "abc"]
    site.submit_as("bob", 5, **STREAM)
    site.world.run(200)
    of_ann = sum(job_of(process) in anns for process in site.started)
    assert of_ann / len(site.started) == pytest.approx(0.5, abs=0.05)


def test_a_projects_limit_covers_all_its_members_and_a_large_task_still_gets_its_turn():
    site = Site({"cpus": 8}, projects={"p": {"users": ["ann", "bob"], "max_cpus": 3}})
    site.stagger()
    stream, others = site.submit_as("ann", 8, **STREAM), site.submit_as("cy", 8, **STREAM)
    large = site.submit_as("bob", 5, cpus=3)
    assert site.running() == {stream: 3, others: 5}
    assert site.why(stream).rule == "projects.p.max_cpus"
    assert site.until_started(large, 30)
    assert site.running()[stream] == 0


@pytest.fixture
def site():
    budget = {"users": ["ann", "bob"], "cpu_hours": 0.1, "gpu_hours": 0.01}
    site = Site({"cpus": 4, "gpus": 1}, projects={"p": budget})
    site.world.epoch = FEBRUARY.timestamp() - site.world.now - 1000
    site.world.run(1)
    return site


def test_a_running_task_spends_the_budget_and_is_not_stopped(site):
    long = site.submit_as("ann", 400, cpus=2)
    site.world.run(170)
    assert site.until_started(site.submit_as("bob", 1), 1)
    site.world.run(15)
    reply = site.reply_to("bob", {"command": ["1", "0"]})
    assert "has spent this month's budget of 0.1 CPU hours" in reply.warnings[0]
    why = site.why(reply.job)
    assert (why.reason, why.rule) == ("user_limit", "projects.p.cpu_hours")
    assert abs((why.start - FEBRUARY).total_seconds()) < 0.01
    assert site.until_started(site.submit_as("cy", 1), 1)
    assert site.until_ended(long).state == "finished"
    site.restart()
    assert project(site).cpu_hours_used == pytest.approx(801 / 3600, rel=0.01)
    started = site.until_started(reply.job, 1000)
    assert site.world.date(started) == pytest.approx(FEBRUARY.timestamp(), abs=1)
    assert project(site).cpu_hours_used < 0.001


def test_short_tasks_spend_it_too_whatever_commits_fail(site):
    site.world.failing_commits, site.world.retried = 0.2, ("not_stored",)
    site.submit_as("ann", 5, **STREAM)
    site.world.run(600)
    assert 360 / 5 - 4 <= len(site.started) <= 360 / 5 + 4
    assert project(site).cpu_hours_used * 3600 == pytest.approx(5 * len(site.started), rel=0.01)


def test_spent_gpu_hours_hold_only_tasks_with_gpus(site):
    site.until_ended(site.submit_as("ann", 40, gpus=1))
    with_gpu, without = site.submit_as("ann", 1, gpus=1), site.submit_as("ann", 1)
    assert site.until_started(without, 1)
    assert site.why(with_gpu).rule == "projects.p.gpu_hours"


def test_a_month_that_a_wrong_clock_shows_does_not_renew_the_budget(site):
    site.until_ended(site.submit_as("ann", 100, cpus=4))
    site.world.wrong_by = 40 * 86_400
    assert project(site).cpu_hours_used == 0
    site.world.wrong_by = 0
    assert not site.until_started(site.submit_as("ann", 1), 30)
