"""The console on RabbitMQ, with the narrow permissions that `hopq user add` gives."""

import pytest
from playwright.sync_api import expect

import hopq
from hopq.private_rabbit.server import free_ports
from tests.console.browser import (
    Served,
    act,
    chromium,
    confirm,
    no_faults,
    outcomes,
    row,
    tab,
    visit,
)
from tests.support import processes
from tests.support.cluster import ANYONE_RUNS, Cluster


@pytest.fixture
def site(tmp_path):
    others = processes.alive_beneath()
    own = Cluster(tmp_path)
    try:
        flags = "--nodes", 1, "--cpus", 2, "--config", own.write("settings.toml", ANYONE_RUNS)
        own.hopq("up", "--listen", f"localhost:{free_ports(0)[0]}", *flags, timeout=180)
        own.hopq("user", "add", "dana", "--out", "dana.toml")
        yield own
        own.close()
    finally:
        processes.fail_if_any_is_left(spared=others)


def test_a_user_sees_every_view_and_steers_only_their_own_work(site):
    theirs = site.submit("echo private words; sleep 600", time_limit="1s")
    with hopq.Client(site.work / "dana.toml") as dana:
        mine = site.submit("echo my words; sleep 600", dana, name="mine")
    site.wait(theirs)
    with (
        Served(site, env={"HOPQ_CREDENTIALS": "dana.toml"}) as console,
        chromium() as browser,
        tab(browser, console.link) as page,
        no_faults(page),
    ):
        main = page.get_by_role("main")
        expect(row(page, "mine")).to_contain_text("dana")
        for place, words in [
            (f"tasks/{mine}_0", "stdout 9B"),
            (f"jobs/{mine}?history=open", f"task {mine}_0 started"),
            ("nodes", "dana"),
            ("nodes/n1", f"{mine}_0"),
            ("timeline", "n1"),
            ("usage", "You see your own usage"),
        ]:
            visit(page, place)
            expect(main).to_contain_text(words)

        visit(page, "nodes/n1")
        act(page, "This node", "Drain")
        page.get_by_label("Note: why?").fill("all mine")
        confirm(page, "Drain node n1")
        expect(page.get_by_role("status", name="Outcome")).to_contain_text("administrator")
        assert not site.client.node("n1").drained

        for place, words in (f"jobs/{theirs}", "are private"), (f"tasks/{theirs}_0", "belong to"):
            visit(page, place)
            expect(main).to_contain_text(words)
            expect(main).not_to_contain_text("private words")
        act(page, "This task", "Requeue")
        confirm(page, f"Requeue task {theirs}_0")
        expect(outcomes(page)).to_contain_text([f"refused: job {theirs} belongs to"])

        visit(page, f"jobs/{mine}")
        act(page, "This job", "Cancel")
        confirm(page, f"Cancel job {mine}")
        site.wait(mine)
    assert [site.client.job(job).state for job in (theirs, mine)] == ["failed", "canceled"]
