"""Each view tells what really happened."""

import re

from playwright.sync_api import expect

from tests.console.browser import act, confirm, fact, outcomes, row, visit
from tests.support.cluster import wait_for_file
from tests.support.waiting import PATIENCE


def bar(page, words):
    return page.get_by_role("link", name=re.compile(f"^{words}"))


def test_every_earlier_attempt_is_shown_with_its_own_facts(page, running):
    script = 'echo try $HOPQ_ATTEMPT; [ $HOPQ_ATTEMPT = 12 ] || exit "$((HOPQ_ATTEMPT + 20))"'
    job = running.submit(script, on_node=["n1"], memory="64M", retries=10, retry_delay=0)
    running.wait(job)
    running.client.update(job, on_node=["n2"], memory="128M")
    running.client.requeue(job)
    running.until_task(job, state="finished")
    visit(page, f"tasks/{job}_0")
    for link, state, node, code, memory, output in [
        ("Attempt 1", "failed", "n1", "21", "64M", "try 1"),
        ("The task is now finished", "finished", "n2", "0", "128M", "try 12"),
    ]:
        page.get_by_role("link", name=link, exact=True).click()
        expect(page.locator(".heading .badge")).to_have_text(state)
        expect(fact(page, "Node")).to_have_text(node)
        expect(fact(page, "Exit code")).to_have_text(code)
        expect(fact(page, "CPU time")).to_have_text(re.compile(r"^[\d.]+m?s$"))
        expect(page.locator("p.command")).to_contain_text(f"{memory} memory")
        expect(page.get_by_role("log", name="stdout")).to_have_text(output)
        expect(page.get_by_role("button", name="Requeue")).to_have_count(int(state == "finished"))


def test_the_timeline_names_each_ending_and_keeps_failures_on_top(page, running):
    stopped = running.submit("sleep 600", array="1-3")
    running.until_counts(stopped, running=3)
    running.client.finish(f"{stopped}_1")
    running.client.cancel(f"{stopped}_2")
    running.client.requeue(f"{stopped}_3", hold=True)
    running.until_counts(stopped, held=1, running=0, stopping=0)
    sweep = running.submit("[ $HOPQ_INDEX != 2 ]", array="1-6%1", on_node=["n1"])
    running.wait(sweep)

    visit(page, "timeline?last=604800")
    for index, word in enumerate(["finished", "canceled", "requeued"], start=1):
        expect(bar(page, f"{stopped}_{index}, attempt 1 on n.: {word}")).to_be_attached()
    bar(page, f"{sweep}_2, attempt 1 on n1: failed").hover()  # it fails if another bar is on top
    bar(page, f"{stopped}_3, attempt 1").press("Enter")
    expect(page.locator(".heading .badge")).to_have_text("requeued")


def test_a_sweep_takes_no_other_nodes_attempts_from_the_timeline(page, running):
    worker = running.start_worker("extra")
    early = running.submit("true", on_node=["extra"])
    running.wait(early)
    running.stop_worker(worker)
    running.client.remove_node("extra")
    running.wait(running.submit(["true"], array="1-2050"))

    for place in "timeline", "timeline?find=EXT":
        visit(page, place)
        expect(bar(page, f"{early}_0, attempt 1 on extra: finished")).to_be_attached()
        expect(page.get_by_text("extra (removed)")).to_be_visible()
        expect(page.get_by_text("Too much ran on n")).to_have_count(int(place == "timeline"))


def test_a_removed_node_still_has_a_page_with_its_history(page, running):
    running.stop_worker(running.start_worker("retired"))
    running.client.remove_node("retired")
    visit(page, "nodes/retired")
    expect(page.get_by_role("main")).to_contain_text("removed from the cluster by operator")
    expect(page.get_by_role("table", name="History")).to_contain_text("joined")
    expect(page.get_by_role("button", name="Drain")).to_have_count(0)
    visit(page, "nodes/never")
    expect(page.get_by_role("main")).to_contain_text("there is no node never")


def test_a_hold_is_shown_from_when_it_is_placed_with_the_advice_of_why(page, running):
    job = running.submit("sleep 600", name="kept back")
    running.until_counts(job, running=1)
    visit(page, f"jobs/{job}?history=open")
    note = page.get_by_role("note")
    act(page, "This job", "Hold")
    expect(note).to_contain_text("On hold: user hold by operator")
    expect(note).to_contain_text(f"hopq release {job} lifts it")
    assert note.inner_text().count("user hold") == 1
    visit(page, "jobs?name=kept")
    expect(row(page, "kept back")).to_contain_text(re.compile("running.*on hold.*user hold"))
    visit(page, f"tasks/{job}_0")
    expect(note).to_contain_text("the job has a hold")

    visit(page, f"jobs/{job}?history=open")
    act(page, "This job", "Requeue")
    page.get_by_label("Message").fill("wrong input")
    confirm(page, f"Requeue job {job}")
    expect(outcomes(page)).to_have_count(1)
    running.until_counts(job, held=1)
    expect(note).to_contain_text(running.json("why", job)["remedy"].replace("`", ""))
    held = page.get_by_role("table", name="History").get_by_role("row", name=f"{job}_0 held")
    expect(held).to_contain_text("wrong input")


def test_a_task_on_a_suspect_node_is_not_said_to_be_waiting(page, running):
    """The page gets a recorded answer, because a node is suspect for only a few seconds."""
    job = running.submit("sleep 600", on_node=["n2"])
    running.until_counts(job, running=1)
    with running.paused("n2"):
        running.until_node("n2", state="suspect")
        answer = running.client.task(job).model_dump_json(exclude_none=True)
    running.until_node("n2", state="up")
    page.route("**/api/task?*", lambda route: route.fulfill(body=answer))
    try:
        visit(page, f"tasks/{job}_0")
        expect(page.get_by_role("note")).to_contain_text("Running (nodes unavailable): n2 is sus")
    finally:
        page.unroute_all(behavior="wait")


def test_a_task_that_ran_out_of_time_is_offered_more(page, running):
    job = running.submit("sleep 600", time_limit="1s")
    running.wait(job)
    for place in f"jobs/{job}", f"tasks/{job}_0":
        visit(page, place)
        expect(page.get_by_role("note")).to_contain_text("--time-limit 2s")


def test_a_history_starts_at_its_newest_event_and_pages_back(page, running):
    job = running.submit("true", array="0-1", cpus=99)
    for number in range(55):
        running.client.hold(f"{job}_0", message=f"round {number}")
        running.client.release(f"{job}_0")
    events = page.get_by_role("table", name="History").locator("tbody tr")
    for place in f"jobs/{job}?history=open", f"tasks/{job}_0":
        visit(page, place)
        expect(events.filter(has_text="round").first).to_contain_text("round 54")
        page.get_by_role("link", name="Older").click()
        expect(events.filter(has_text="round 54")).to_have_count(0)
        expect(events.last).to_contain_text("submitted")


def test_a_history_links_to_every_task_of_an_event(page, running):
    worker = running.start_worker("extra", cpus=4)
    job = running.submit("sleep 600", array="1000-1060:6,2000%4", on_node=["extra"])
    running.until_counts(job, running=4)
    tasks = [task.id for task in running.client.tasks(job)]
    running.client.remove_node("extra")
    worker.wait(PATIENCE)
    running.until_counts(job, queued=12)
    running.client.hold(job)
    worker = running.start_worker("extra", "--label", "rack=b")
    visit(page, "nodes")
    expect(row(page, "extra")).to_contain_text("rack=b")

    visit(page, "nodes/extra")
    history = page.get_by_role("table", name="History")
    expect(history.get_by_role("link")).to_have_count(4)
    assert sorted(history.get_by_role("link").all_inner_texts()) == tasks[:4]
    visit(page, f"jobs/{job}?history=open")
    history.get_by_role("button", name="4 more").click()
    expect(row(page, tasks[-1]).last.get_by_role("link")).to_have_text(tasks)
    history.get_by_role("link", name=tasks[-1]).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Task {tasks[-1]}")
    running.stop_worker(worker)
    running.client.remove_node("extra")


def test_the_name_box_ignores_any_case_and_follows_the_back_button(page, running):
    running.submit("true", name="Übung", hold=True)
    box = page.get_by_role("searchbox", name="Name")
    page.get_by_role("link", name="Held", exact=True).click()
    box.fill("übung")
    page.wait_for_url("**name=*")
    expect(row(page, "Übung")).to_be_visible()
    page.go_back()
    expect(box).to_be_focused()
    expect(box).to_have_value("")


def test_output_is_what_a_terminal_would_show(page, running):
    script = rf"""
        echo first; printf '\033[32m40%%\r\033[0m'; {wait_for_file("go")}
        for n in 50 100; do printf '\033[2K\033[1G%s%%' $n; done
        printf '\nab\bc\017\0337\n'; seq 60
    """
    job = running.submit(script)
    visit(page, f"tasks/{job}_0")
    stdout = page.get_by_role("log", name="stdout")
    expect(stdout).to_have_text("first 40%")
    stdout.evaluate("it => getSelection().setBaseAndExtent(it.firstChild, 0, it.firstChild, 5)")
    running.write("go", "")
    expect(stdout).to_contain_text("60")
    assert stdout.text_content() == "first\n100%\nac\n" + "".join(f"{n}\n" for n in range(1, 61))
    assert page.evaluate("getSelection().toString()") == "first"


def test_streams_that_share_a_file_share_a_pane(page, running):
    file = running.work / "both.log"
    job = running.submit(f"echo out; echo err >&2; {wait_for_file('go')}", output=str(file))
    running.until_lines("both.log", 2)
    visit(page, f"tasks/{job}_0")
    for state in "running", "finished":
        expect(page.locator(".heading .badge")).to_have_text(state)
        expect(page.get_by_role("log")).to_have_text(["out err"])
        expect(page.get_by_text(f"share the file {file}")).to_be_visible()
        running.write("go", "")
