"""A real `hopq console`, and a headless browser to look at it with."""

import contextlib
import re
import shutil
import subprocess
import sys

from playwright.sync_api import expect, sync_playwright

from tests.support import processes
from tests.support.privileges import require
from tests.support.waiting import PATIENCE, until

_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=PATIENCE * 1000)


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    require(path and sys.platform == "linux", "chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET) as browser,
    ):
        yield browser
    # Its crash reporters are not its children, and leave a moment after it.
    until(lambda: not any("crashpad" in processes.describe(p) for p in processes.alive_beneath()))


@contextlib.contextmanager
def firefox():
    """The system's own Firefox, which Playwright drives through WebDriver BiDi."""
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    require(path and sys.platform == "linux", "firefox-esr")
    offline = {"network.dns.disabled": True}  # the console is at an IP address
    with (
        sync_playwright() as playwright,
        playwright.firefox.launch(
            channel="moz-firefox", executable_path=path, firefox_user_prefs=offline
        ) as browser,
    ):
        yield browser
    until(lambda: not any("firefox" in processes.describe(p) for p in processes.alive_beneath()))


class Served:
    """A console's process. `link` is what it printed."""

    def __init__(self, cluster, *flags, env=None):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        self.process = cluster.spawn("console", "--port", 0, *flags, env=env, **pipes)
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.stderr.read()
        self.address, _, self.token = self.link.partition("#token=")
        self.port = int(self.address.rstrip("/").rpartition(":")[2])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        log = self.process.stderr.read()
        assert self.process.wait(PATIENCE) == 0, log
        assert "Traceback" not in log, log
        assert not self.token or self.token not in log


@contextlib.contextmanager
def tab(browser, link, **options):
    with browser.new_context(**{"viewport": {"width": 1280, "height": 900}, **options}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        with no_faults(page):
            sign_in(page, link)
        yield page


@contextlib.contextmanager
def no_faults(page):
    """Fails if the page throws, or tries what its content policy forbids."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda line: "Security Policy" in line.text and faults.append(line.text),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    yield
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert not faults


def sign_in(page, link):
    page.goto(link)
    expect(page.get_by_text("nodes ready")).to_be_attached()


def visit(page, place):
    page.goto(f"{page.url.partition('#')[0]}#/{place}")


def row(page, name):
    """The table row that has a link of this name."""
    return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))


def fact(page, name):
    term = page.get_by_role("term").filter(has_text=re.compile(f"^{name}$"))
    return term.locator("+ dd")


def tick(page, thing):
    return page.get_by_role("checkbox", name=f"Select {thing}", exact=True)


def act(page, group, verb):
    page.get_by_role("group", name=group).get_by_role("button", name=verb, exact=True).click()


def confirm(page, label):
    page.get_by_role("dialog").get_by_role("button", name=label, exact=True).click()


def entries(page):
    """What the confirmation says that it will act on."""
    return page.get_by_role("dialog").get_by_role("listitem")


def chip(page, label):
    return page.get_by_role("group", name="State").get_by_role("link", name=label)


def selected(page):
    return page.locator(".selection-bar").get_by_role("status")


@contextlib.contextmanager
def width(page, pixels):
    usual = page.viewport_size
    page.set_viewport_size({**usual, "width": pixels})
    try:
        yield
    finally:
        page.set_viewport_size(usual)


def assert_fits(page, place):
    """Nothing scrolls sideways."""
    overflow = "it => it.scrollWidth - it.clientWidth"
    for part in page.locator("html, .card, .scroller").all():
        assert part.evaluate(overflow) == 0, place


def outcomes(page):
    return page.get_by_role("status", name="Outcome").get_by_role("listitem")
