"""What the console shows in a browser, and how it keeps up."""

import re
import sys

from playwright.sync_api import expect

from hopq import Step
from tests.console.browser import Served, fact, row, sign_in, tick, visit
from tests.support.cluster import wait_for_file
from tests.support.waiting import until

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def test_the_token_leaves_the_address_and_no_cookie_is_set(page, console):
    page.evaluate("localStorage.clear()")
    visit(page, "nodes")
    page.get_by_label("Link or token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_text("not this console's token")).to_be_visible()
    page.get_by_label("Link or token").fill(console.link)
    page.keyboard.press("Enter")
    expect(row(page, "n1")).to_contain_text("up")

    page.goto(f"{console.address}#token=an-old-link")
    expect(page.get_by_text("CPUs in use")).to_be_visible()
    assert page.url == f"{console.address}#/jobs"
    assert page.evaluate("Object.values(localStorage)") == [console.token]
    assert not page.context.cookies()


def test_filters_and_pages_are_in_the_address(page, running):
    jobs = [running.submit("true", name=f"paged-{n}", hold=True) for n in range(102)]
    running.client.cancel(*jobs[1:])
    names = page.get_by_role("table", name="Jobs").get_by_role("link")
    page.keyboard.press("/")
    page.keyboard.type("PAGED")
    page.wait_for_url("**/jobs?name=PAGED")
    expect(names).to_have_text([f"paged-{n}" for n in range(101, 1, -1)])
    page.get_by_role("link", name="Older").click()
    expect(names).to_have_text(["paged-1", "paged-0"])
    page.get_by_role("link", name="Held", exact=True).click()
    expect(names).to_have_text(["paged-0"])

    names.click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {jobs[0]} paged-0")
    page.go_back()
    page.go_back()
    page.reload()
    expect(names).to_have_text(["paged-1", "paged-0"])
    expect(page.get_by_role("searchbox", name="Name")).to_have_value("PAGED")
    visit(page, "jobs/999999")
    expect(page.get_by_text("there is no job 999999", exact=True)).to_be_visible()


def test_an_update_keeps_the_focus_the_ticks_and_the_selected_text(page, running):
    first = running.submit("true", name="steady", hold=True)
    visit(page, "jobs?name=steady")
    tick(page, f"job {first}").check()
    row(page, "steady").get_by_role("link").evaluate("it => getSelection().selectAllChildren(it)")
    tick(page, f"job {first}").focus()
    running.submit("true", name="steady too", hold=True)
    running.client.finish(first)
    expect(row(page, "steady too")).to_be_visible()
    expect(row(page, "steady")).to_contain_text("finished")
    expect(tick(page, f"job {first}")).to_be_focused()
    expect(tick(page, f"job {first}")).to_be_checked()
    assert page.evaluate("getSelection().toString()") == "steady"


def test_a_running_task_is_drawn_from_its_start_on_a_page_that_is_opened_late(page, running):
    hold = f"{sys.executable} -c \"import time; held = b'x' * (100 << 20); time.sleep(600)\""
    job = running.submit(f"{wait_for_file('go')}; {hold}", memory="256M")
    until(lambda: running.client.task(job).usage)
    running.write("go", "")
    until(lambda: running.client.usage_history(job).points[-1].memory > 100 * 2**20)
    visit(page, f"tasks/{job}_0")
    expect(fact(page, "Memory now")).to_have_text(re.compile(r"^1\d\dM / 256M$"))
    memory = page.get_by_role("img", name=re.compile(r"^Memory over .*: at most 1\d\dM, of 256M"))
    memory.hover(position={"x": 1, "y": 10})
    charts = page.get_by_role("region", name="Use over time")
    expect(charts).to_contain_text(re.compile(r"Memory([\d.]+K|\d(\.\d)?M) after"))
    running.client.cancel(job)
    expect(page.locator(".heading .badge")).to_have_text("failed")
    expect(fact(page, "Memory now")).to_have_count(0)
    expect(memory).to_be_visible()


def test_a_task_shows_its_output_as_it_comes_and_then_its_end(page, running):
    script = (
        rf"printf 'one \342\202'; {wait_for_file('go')}; printf '\254\n'; echo oh no >&2; exit 3"
    )
    job = running.submit(script, memory="256M", time_limit="1h")
    visit(page, f"tasks/{job}_0")
    expect(page.get_by_role("log", name="stdout")).to_have_text("one")
    running.write("go", "")
    expect(page.get_by_role("log", name="stdout")).to_have_text("one €")
    expect(page.get_by_role("log", name="stderr")).to_have_text("oh no")
    expect(page.get_by_role("note")).to_contain_text("Failed: exit code 3")
    expect(page.get_by_role("region", name="Resources")).to_contain_text(re.compile("1h.*/ 256M"))
    events = page.get_by_role("table", name="History").get_by_role("row")
    expect(events).to_contain_text(["failed", "started", "submitted"])

    visit(page, "timeline")
    bar = page.get_by_role("link", name=re.compile(rf"^{job}_0, attempt 1 on n.: failed"))
    bar.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Task {job}_0")


def test_a_task_shows_what_it_asked_for_though_its_job_has_been_updated(page, running):
    job = running.submit("false", memory="256M")
    running.wait(job)
    running.client.update(job, command="true", memory="1G", resource={"licence": 1})
    visit(page, f"tasks/{job}_0")
    expect(page.locator("p.command")).to_have_text(re.compile("false.*1 CPU · 256M memory$"))


def test_long_output_shows_its_end_and_earlier_attempts_can_be_read(page, running):
    script = "echo try $HOPQ_ATTEMPT; [ $HOPQ_ATTEMPT = 2 ] && seq 500000"
    job = running.submit(script, retries=1, retry_delay=0)
    running.wait(job)
    visit(page, f"tasks/{job}_0")
    stdout = page.get_by_role("log", name="stdout")
    expect(page.get_by_text("This is the end of 3.2M")).to_be_visible()
    expect(page.get_by_text("loading…")).to_have_count(0)
    assert stdout.text_content().endswith("\n499999\n500000\n")
    page.get_by_role("link", name="Attempt 1").click()
    expect(stdout).to_have_text("try 1")


def test_a_hooks_output_is_reached_from_its_job(page, running):
    job = running.submit("true", node_setup="echo mounted")
    running.wait(job)
    visit(page, f"jobs/{job}")
    page.get_by_role("table", name="Hooks").get_by_role("link", name="node_setup").click()
    expect(page.get_by_role("log", name="stdout")).to_have_text("mounted")


def test_a_waiting_task_says_why_and_what_would_help(page, running):
    job = running.submit("true", cpus=99)
    waiting = running.client.task(job).waiting
    visit(page, f"tasks/{job}_0")
    expect(page.locator(".callout")).to_contain_text(waiting.detail, ignore_case=True)
    expect(page.locator(".callout")).to_contain_text(waiting.advice.replace("`", ""))


def test_markup_and_terminal_codes_stay_text(page, running):
    written = f"{MARKUP}\n\x1b[31mred\x1b[0m\x1b]0;title\x07\n10%\r100%\r\nbell\x07\n"
    name = f"{MARKUP}\u202e\x1b"
    job = running.submit(["printf", "%s", written], name=name, hold=True)
    running.client.release(job, message=MARKUP)
    shown = f"{MARKUP}\\u202e\\x1b"
    expect(page.get_by_role("link", name=shown)).to_be_visible()
    visit(page, f"tasks/{job}_0")
    expect(page.get_by_role("log", name="stdout")).to_contain_text("bell")
    output = page.get_by_role("log", name="stdout").text_content()
    assert output == f"{MARKUP}\nred\n100%\nbell\n"
    expect(page.get_by_role("table", name="History")).to_contain_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_a_workflow_is_a_graph_in_which_like_steps_share_a_box(page, running):
    parts = [Step(f"part-{n}", "true", after="sim") for n in range(60)]
    steps = [
        Step("report", "true", after=parts, after_any="score"),
        Step("sim", "true", array="3-7"),
        Step("score", "true", after_each="sim"),
    ]
    job = running.submit([*steps, *parts], hold=True)
    visit(page, f"jobs/{job}")
    graph = page.get_by_role("region", name="Workflow")
    expect(graph.get_by_role("link")).to_have_count(4)
    expect(graph.locator(".plane .edge")).to_have_count(4)
    sim, score, part, report = (
        graph.get_by_role("link", name=name) for name in ("sim", "score", "part-*", "report")
    )
    lefts = [box.bounding_box()["x"] for box in (sim, score, part, report)]
    assert lefts[0] < lefts[1] == lefts[2] < lefts[3]

    part.click()
    expect(page.get_by_text(re.compile("1.50 of 60"))).to_be_visible()
    score.click()
    listed = page.get_by_role("table", name="Tasks").get_by_role("link")
    expect(listed).to_have_text([f"{job}_score_{index}" for index in range(3, 8)])


def test_a_long_chain_is_drawn_only_around_the_step_that_a_link_names(page, running):
    chain = [Step(f"s{n}", "true", after=f"s{n - 1}") for n in range(1, 300)]
    job = running.submit([Step("s0", "true"), *chain], hold=True)
    visit(page, f"jobs/{job}?step=s250")
    boxes = page.get_by_role("region", name="Workflow").get_by_role("link")
    expect(boxes.filter(has_text="s250")).to_be_in_viewport()
    assert boxes.count() < 30


def test_a_hidden_tab_asks_nothing(page):
    """Headless Chromium hides no tab, so the page is told that it is hidden."""
    expect(page.get_by_text("CPUs in use")).to_be_visible()
    while_hidden, once_shown = page.evaluate(
        """async () => {
            const real = fetch;
            let asked = 0;
            fetch = (...words) => (asked++, real(...words));
            const hide = (value) => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            };
            hide(true);
            await new Promise((done) => setTimeout(done, 2100)); // past every poll's next turn
            const whileHidden = asked;
            hide(false);
            while (!asked) await new Promise((done) => setTimeout(done, 20));
            fetch = real;
            return [whileHidden, asked];
        }"""
    )
    assert while_hidden == 0 < once_shown


def test_it_says_when_the_cluster_is_away_and_recovers(page, running):
    job = running.submit("true", name="outage", hold=True)
    expect(row(page, "outage")).to_contain_text("held")
    with running.paused("scheduler"):
        expect(page.get_by_role("alert")).to_contain_text("the scheduler is away")
        expect(row(page, "outage")).to_contain_text("held")
    running.client.cancel(job)
    expect(page.get_by_role("alert")).to_be_empty()
    expect(row(page, "outage")).to_contain_text("canceled")


def test_it_says_when_its_own_server_is_away_and_recovers(page, running):
    file = running.work / "token"
    with Served(running, "--token-file", file) as first:
        assert not first.token
        sign_in(page, f"{first.address}#token={file.read_text().strip()}")
    expect(page.get_by_role("alert")).to_contain_text("The console's server is away")
    with Served(running, "--token-file", file, "--port", first.port):
        expect(page.get_by_text("nodes ready")).to_be_visible()
        expect(page.get_by_role("alert")).to_be_empty()
