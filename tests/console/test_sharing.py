"""Partitions, projects, reservations and usage, on a cluster that has them."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.browser import Served, assert_fits, fact, row, sign_in, visit, width
from tests.support import processes
from tests.support.cluster import ANYONE_RUNS, Cluster

MARKUP = "<img src=x onerror=alert(1)>&a=b"
SETTINGS = f"""{ANYONE_RUNS}
[scheduling]
preempt_after = "0s"

[partitions.main]
default = true
labels = {{}}
max_time = "2h"
per_user = {{ max_cpus = 3 }}

[partitions.empty]
users = ["bob"]

[projects.vision]
users = ["alice"]
cpu_hours = 1000

[projects."{MARKUP}"]
users = ["bob"]
cpu_hours = 0.000001
"""


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory, rabbit):
    """Alice and Bob have each run a job, and Bob's has spent his project's budget."""
    own = Cluster(tmp_path_factory.mktemp("cluster"), rabbit)
    try:
        own.up(nodes=2, cpus=2, settings=SETTINGS)
        for job in [own.submit("sleep 0.2", own.client_of(user)) for user in ("alice", "bob")]:
            own.wait(job)
        yield own
        own.close()
    finally:
        processes.fail_if_any_is_left(spared=rabbit.own_processes)


@pytest.fixture
def reserved(running):
    """Maintenance everywhere in an hour, and n2 is Alice's until then."""
    client = running.client
    client.add_reservation("disks", nodes="all", begin="1h", duration="2h", note=MARKUP)
    client.add_reservation("course", nodes=["n2"], begin=0, duration="30m", users="alice")
    yield
    for each in client.reservations():
        client.remove_reservation(each.name)


def table(page, name):
    return page.get_by_role("table", name=name, exact=True)


def choose(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def test_usage_is_charted_grouped_and_narrowed(page):
    visit(page, "usage?period=week")
    expect(row(page, "alice")).to_be_visible()
    expect(fact(page, "The cluster's CPU utilisation")).to_contain_text("CPU hours")
    columns = page.get_by_role("group", name="CPU hours in each day, by user").get_by_role("img")
    expect(columns).to_have_count(7)
    expect(columns.and_(page.get_by_label(re.compile("; alice 0.0")))).not_to_have_count(0)
    columns.last.press("Home")
    page.keyboard.press("ArrowRight")
    expect(columns.nth(1)).to_be_focused()
    day = columns.nth(1).get_attribute("aria-label").removesuffix(": 0 CPU hours")
    expect(page.get_by_role("heading", name=day)).to_be_visible()

    budgets = table(page, "Budgets for this month")
    expect(budgets.get_by_role("row").nth(1)).to_contain_text("CPU hours are spent")
    expect(budgets.get_by_role("row").nth(2)).to_contain_text(re.compile("vision.* / 1,000$"))

    choose(page, "By project")
    table(page, "Totals").get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Usage of project {MARKUP}")
    expect(table(page, "Totals").get_by_role("link")).to_have_text(["bob"])
    expect(page.locator("main img")).to_have_count(0)

    choose(page, "GPU hours")
    expect(page.get_by_text("No GPU hours were charged")).to_be_visible()
    for last, words in ("2020-01-01", "cannot end on"), ("2020-03-01", "had no nodes"):
        page.get_by_label("From").fill("2020-02-01")
        page.get_by_label("To", exact=True).fill(last)
        page.get_by_role("button", name="Show").click()
        expect(page.get_by_role("main")).to_contain_text(words)
    expect(table(page, "Totals")).to_have_count(0)


def test_an_ordinary_user_sees_only_their_own_usage(page, console, running):
    theirs = running.submit("true", running.client_of("bob"), hold=True)
    with Served(running, env={"HOPQ_CREDENTIALS": str(running.credentials_of("alice"))}) as alices:
        sign_in(page, alices.link)
        visit(page, "usage?period=week")
        expect(table(page, "Totals").get_by_role("link")).to_have_text(["alice"])
        expect(page.get_by_text("You see your own usage")).to_be_visible()
        visit(page, "usage?period=week&user=bob")
        expect(page.get_by_text("No CPU hours were charged")).to_be_visible()
        for place in f"jobs/{theirs}", f"tasks/{theirs}_0":
            visit(page, place)
            expect(fact(page, "Project")).to_have_text(MARKUP)
        page.goto(console.address)


def test_partitions_and_reservations_are_shown_with_the_nodes(page, running, reserved):
    running.until_counts(running.submit("sleep 600", time_limit="10m"), running=1)
    visit(page, "nodes")
    expect(row(page, "main")).to_contain_text(re.compile("default.*1 / 4.*2h at most.*3 CPUs for"))
    expect(table(page, "Reservations").get_by_role("row")).to_contain_text(
        [re.compile("course.*ends in.*n2, for alice"), re.compile("disks.*begins in.*All nodes")]
    )
    expect(row(page, "n2")).to_contain_text("reserved")
    expect(row(page, "n1")).not_to_contain_text(re.compile("reserved|maintenance"))
    choose(page, "empty")
    expect(page.get_by_text("No node matches")).to_be_visible()

    visit(page, "nodes/n1")
    notices = page.get_by_role("region", name="Reservations")
    expect(fact(page, "Partitions")).to_have_text("main")
    expect(notices).to_contain_text(MARKUP)
    expect(notices).not_to_contain_text("course")
    visit(page, "timeline")
    expect(notices).to_contain_text("Reserved for alice (course) on n2")
    expect(page.get_by_title("reserved: course")).to_have_count(1)

    for pixels in 1280, 700, 360:
        with width(page, pixels):
            for place, name in (
                ("nodes", "Projects"),
                ("usage?by=project", "Budgets for this month"),
            ):
                visit(page, place)
                expect(table(page, name)).to_be_visible()
                assert_fits(page, (place, pixels))


def test_a_waiting_job_names_its_rule_and_its_forecast_start(page, running, reserved):
    job = running.submit("true", running.client_of("alice"), time_limit="90m", preemptible=True)
    for place in f"jobs/{job}", f"tasks/{job}_0":
        visit(page, place)
        expect(page.get_by_role("note")).to_contain_text("Rule: reservation.disks")
        expect(page.get_by_role("note")).to_contain_text(re.compile("Forecast start:.*about [23]h"))
        for name, value in ("Partition", "main"), ("Project", "vision"), ("Preemptible", "yes"):
            expect(fact(page, name)).to_have_text(value)
    running.client.update(job, reservation="course")
    visit(page, f"jobs/{job}")
    expect(fact(page, "Reservation")).to_have_text("course")


def test_a_preempted_attempt_says_for_whom_it_gave_way(page, running):
    whole_node = {"cpus": 2, "on_node": ["n1"]}
    victim = running.submit("sleep 600", running.client_of("alice"), preemptible=True, **whole_node)
    running.until_task(victim, state="running")
    urgent = running.submit("sleep 600", **whole_node)
    running.until_task(urgent, state="running")
    visit(page, "timeline")
    page.get_by_role("link", name=f"{victim}_0, attempt 1 on n1: preempted").press("Enter")
    expect(page.locator(".heading .badge")).to_have_text("preempted")
    expect(page.get_by_role("note")).to_contain_text(f"to make room for job {urgent} of operator")
