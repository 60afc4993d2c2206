"""Things stay where the user left them, and fit the screen."""

import pytest
from playwright.sync_api import expect

from tests.console.browser import (
    act,
    assert_fits,
    chip,
    outcomes,
    row,
    selected,
    sign_in,
    tick,
    visit,
    width,
)

WIDTHS = [1280, 900, 390]


def top_of(locator):
    """From the top of the page, however far that is scrolled."""
    return locator.evaluate("it => Math.round(it.getBoundingClientRect().top + scrollY)")


@pytest.mark.parametrize("pixels", WIDTHS)
def test_the_tasks_stay_in_place_whatever_happens_to_their_job(page, running, pixels):
    job = running.submit("sleep 600", array="1-8", cpus=99)
    note, last, tops = page.get_by_role("note"), row(page, f"{job}_8"), set()
    with width(page, pixels):
        visit(page, f"jobs/{job}")
        for change, words in [
            (lambda: None, "impossible"),
            (lambda: running.client.update(job, cpus=1), "resources"),
            (lambda: running.client.hold(job, message="a long story " * 30), "Held"),
            (lambda: tick(page, f"task {job}_1").check(), "Held"),
            (lambda: running.client.cancel(job), "Canceled: by"),
        ]:
            change()
            expect(note).to_contain_text(words)
            tops.add((top_of(page.get_by_role("application")), top_of(last)))
    assert len(tops) == 1


@pytest.mark.parametrize("pixels", WIDTHS)
def test_every_view_fits_the_screen_and_shows_the_reason(page, running, pixels):
    name = "a-long-name-" * 6
    job = running.submit(f"exit 3 # {name}", name=name, memory="64M", time_limit="1h", array="1-2")
    running.wait(job)
    with width(page, pixels):
        for place, words in [
            (f"jobs?name={name}", "2 tasks failed"),
            (f"jobs/{job}", "exit code 3"),
            (f"tasks/{job}_1", "/ 64M"),
            ("nodes", "n1"),
            ("nodes/n1", "joined"),
            ("timeline", "n1"),
        ]:
            visit(page, place)
            shown = page.get_by_role("main").get_by_text(words).last
            expect(shown).to_be_visible()
            box = shown.bounding_box()
            assert box["x"] + box["width"] <= pixels, place
            assert_fits(page, place)


def test_selected_queued_cells_stand_out_in_a_large_grid(page, running):
    job = running.submit("true", array="1-50000", cpus=99)
    visit(page, f"jobs/{job}")
    page.get_by_label("Indices to select").fill("1-5000")
    page.keyboard.press("Enter")
    expect(selected(page)).to_have_text("5,000 tasks selected")
    picked, other = page.locator("canvas").evaluate(
        """it => [0, it.height / 2].map((y) => {
            const [, green, , alpha] = it.getContext("2d").getImageData(0, y, 1, 1).data;
            return 255 - (255 - green) * alpha / 255; // on a white card
        })"""
    )
    assert other - picked > 100


def test_the_list_keeps_its_place_and_a_report_covers_none_of_it(page, running):
    jobs = [running.submit("true", name=f"far-{n}", hold=True) for n in range(101)]
    visit(page, "jobs?state=held&name=far-")
    link = page.get_by_role("link", name="far-30", exact=True)
    link.scroll_into_view_if_needed()
    before = page.url, link.bounding_box()["y"]
    for way_back in page.go_back, page.get_by_label("Breadcrumb").get_by_text("Jobs").click:
        link.click()
        expect(page.get_by_role("heading", level=1)).to_contain_text("far-30")
        way_back()
        expect(link).to_be_in_viewport()
        assert (page.url, link.bounding_box()["y"]) == before

    tick(page, "all jobs on this page").check()
    act(page, "Selected jobs", "Hold")
    expect(outcomes(page)).to_have_count(100)
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    pager, report = (page.locator(each).bounding_box() for each in (".pager", ".report"))
    assert pager["y"] + pager["height"] <= report["y"]
    page.get_by_role("link", name="Older").click()
    expect(tick(page, f"job {jobs[0]}")).to_be_in_viewport()
    expect(chip(page, "Held")).to_be_in_viewport()


def test_a_message_that_starts_with_a_name_keeps_its_case(page, running):
    job = running.submit("true", hold=True)
    visit(page, f"jobs/{job}")
    expect(page.get_by_role("note")).to_contain_text(running.client.job(job).waiting.detail)
    visit(page, "tasks/n2")
    expect(page.get_by_role("main")).to_contain_text("'n2' is not an id")


def test_the_sign_in_page_says_what_was_refused(page, console):
    page.evaluate("localStorage.setItem('hopq.token', 'from-yesterday')")
    page.reload()
    refusal = page.get_by_role("main").get_by_role("alert")
    expect(refusal).to_contain_text("This browser's token was refused")
    page.goto(f"{console.address}#token=from-yesterday")
    expect(refusal).to_contain_text("That link was refused")
    sign_in(page, console.link)
