"""Acting on jobs, tasks and nodes from a browser."""

import re

from playwright.sync_api import expect

from hopq import Step
from tests.console.browser import Served, act, confirm, outcomes, row, sign_in, tick, visit


def test_canceling_two_selected_tasks_spares_the_others(page, running):
    job = running.submit("sleep 600", array="1-4")
    running.until_counts(job, running=4)
    visit(page, f"jobs/{job}")
    tick(page, f"task {job}_2").check()
    tick(page, f"task {job}_4").check()

    act(page, "Selected tasks", "Cancel")
    page.get_by_role("button", name="Go back").click()
    act(page, "Selected tasks", "Cancel")
    expect(page.get_by_role("dialog")).to_contain_text(f"{job}_2, {job}_4")
    page.get_by_label("Message").fill("bad seeds")
    confirm(page, "Cancel 2 tasks")

    expect(outcomes(page)).to_contain_text([f"{job}_2 canceled", f"{job}_4 canceled"])
    expect(row(page, f"{job}_4")).to_contain_text(re.compile("failed.*by operator: bad seeds"))
    running.until_counts(job, failed=2)
    assert running.states(job) == [("running", None), ("failed", "canceled")] * 2
    assert running.client.task(f"{job}_2").stop.message == "bad seeds"  # not the first, empty one


def test_each_button_does_what_it_says_to_several_jobs(page, running):
    jobs = [running.submit("true", name="button", cpus=99) for _ in range(2)]
    visit(page, "jobs?name=button")
    for verb, asks, state in [
        ("Hold", False, "held"),
        ("Release", False, "queued"),
        ("Force cancel", True, "canceled"),
        ("Requeue", True, "queued"),
        ("Finish", True, "finished"),
    ]:
        tick(page, f"job {jobs[1]}").click()
        tick(page, f"job {jobs[0]}").click(modifiers=["Shift"])
        act(page, "Selected jobs", verb)
        if asks:
            confirm(page, f"{verb} 2 jobs")
        expect(page.get_by_text("No jobs selected")).to_be_visible()
        expect(row(page, "button").locator(".badge")).to_have_text([state] * 2)
        for job in map(running.client.job, jobs):
            assert job.state == state
            assert bool(job.stop and job.stop.force) == (verb == "Force cancel")


def test_the_grid_and_the_dialog_work_by_keyboard_alone(page, running):
    job = running.submit("true", array="0-30:5,77", hold=True)
    visit(page, f"jobs/{job}")
    grid = page.get_by_role("application")
    expect(grid).to_be_visible()

    def tab_to(target):
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("it => it === document.activeElement"):
                return
        raise AssertionError(f"Tab does not reach {target}")

    tab_to(grid)
    for key in "ArrowRight", "Shift+ArrowRight", "Shift+ArrowRight", "End", "Space":
        page.keyboard.press(key)
    expect(tick(page, f"task {job}_77")).to_be_checked()
    cancel = page.get_by_role("group", name="Selected").get_by_text("Cancel", exact=True)
    tab_to(cancel)
    for key in "Enter", "Enter":
        page.keyboard.press(key)
    expect(outcomes(page)).to_have_count(4)
    expect(cancel).to_be_focused()
    canceled = running.client.tasks(job, state="canceled")
    assert [task.id for task in canceled] == [f"{job}_{index}" for index in (5, 10, 15, 77)]

    tab_to(tick(page, f"task {job}_0"))
    page.keyboard.press("Shift+ArrowDown")
    expect(page.get_by_text("2 tasks selected")).to_be_visible()
    for key in "Tab", "Enter":
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Task {job}_5")
    expect(page.get_by_role("main")).to_be_focused()


def test_a_job_of_100_000_tasks_is_drawn_and_steered_by_ranges(page, running):
    job = running.submit("true", array="1-100000", hold=True)
    running.client.cancel(f"{job}_[99990-99999:3]")
    page.evaluate("performance.clearResourceTimings()")
    visit(page, f"jobs/{job}")
    canvas = page.locator("canvas")
    expect(page.get_by_role("row")).to_have_count(51)
    first_colour = "it => [...it.getContext('2d').getImageData(0, 0, 1, 1).data]"
    held = canvas.evaluate(first_colour)

    box = canvas.bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 1)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 100)
    page.mouse.up()
    last = int(page.locator(".readout a").inner_text().split("_")[1])
    assert 10_000 < last < 90_000
    act(page, "Selected tasks", "Finish")
    confirm(page, f"Finish {last:,} tasks")
    expect(outcomes(page)).to_have_text([f"{job}_[1-{last}] finished, {last:,} tasks"])
    assert running.client.progress(f"{job}_[1-{last + 1}]").counts["finished"] == last
    expect(page.get_by_role("link", name=f"Finished {last:,}")).to_be_visible()
    assert canvas.evaluate(first_colour) != held

    page.get_by_role("link", name="Canceled 4").click()
    listed = page.get_by_role("table", name="Tasks").get_by_role("link")
    expect(listed).to_have_text([f"{job}_{index}" for index in range(99990, 100000, 3)])
    page.get_by_role("button", name="Select all 4 canceled").click()
    page.get_by_role("link", name="Zoom to selection").click()
    expect(page.get_by_role("link", name="All 10", exact=True)).to_be_visible()
    sizes = page.evaluate("performance.getEntriesByType('resource').map(it => it.encodedBodySize)")
    assert 0 < max(sizes) < 50_000


def test_whole_steps_are_selected_in_a_workflow(page, running):
    steps = [Step(name, "true", array="1-3") for name in ("a", "b", "c")]
    job = running.submit(steps, hold=True)
    visit(page, f"jobs/{job}")
    tick(page, f"step {job}_a").check()
    tick(page, f"step {job}_c").check()
    act(page, "Selected steps", "Release")
    expect(outcomes(page)).to_have_text([f"{job}_{name} released, 3 tasks" for name in "ac"])
    running.until_counts(job, finished=6, held=3)


def test_nodes_are_drained_with_a_note_and_resumed(page, running):
    page.get_by_role("link", name="Nodes", exact=True).click()
    tick(page, "all nodes on this page").check()
    act(page, "Selected nodes", "Drain")
    page.get_by_label("Note: why?").fill("<b>new</b> kernel")
    confirm(page, "Drain 2 nodes")
    expect(row(page, "n2")).to_contain_text(re.compile("drained.*<b>new</b> kernel"))
    assert all(node.drained for node in running.client.nodes())
    expect(page.get_by_text("0 of 2 nodes ready")).to_be_visible()

    for name in "n1", "n2":
        visit(page, f"nodes/{name}")
        act(page, "This node", "Resume")
        expect(outcomes(page)).to_have_text([f"{name} resumed"])
    expect(page.get_by_role("table", name="History")).to_contain_text("<b>new</b> kernel")
    assert not any(node.drained for node in running.client.nodes())


def test_the_console_has_only_its_users_rights(page, running):
    theirs = running.submit("echo private words", name="rights", hold=True)
    mine = running.submit("true", running.client_of("alice"), name="rights", hold=True)
    as_alice = {"HOPQ_CREDENTIALS": str(running.credentials_of("alice"))}
    with Served(running, env=as_alice) as console:
        sign_in(page, console.link)
        visit(page, "jobs?name=rights")
        tick(page, f"job {mine}").check()
        tick(page, f"job {theirs}").check()
        act(page, "Selected jobs", "Cancel")
        confirm(page, "Cancel 2 jobs")
        refused = f"{theirs} refused: job {theirs} belongs to operator"
        expect(outcomes(page)).to_contain_text([refused, f"{mine} canceled"])
        assert [running.client.job(job).state for job in (theirs, mine)] == ["held", "canceled"]

        visit(page, f"jobs/{theirs}")
        expect(row(page, f"{theirs}_0")).to_contain_text("held")
        expect(page.get_by_role("main")).not_to_contain_text("private words")
