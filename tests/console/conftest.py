import pytest

from tests.console.browser import Served, chromium, no_faults, tab


@pytest.fixture(scope="module")
def console(module_cluster):
    with Served(module_cluster) as served:
        yield served


@pytest.fixture(scope="module")
def module_page(console):
    """One tab for all, because opening one costs more than most tests do."""
    with chromium() as browser, tab(browser, console.link) as opened:
        yield opened


@pytest.fixture
def running(module_cluster, tmp_path):
    """As elsewhere, but here the console and the browser outlast each test."""
    module_cluster.work = tmp_path
    yield module_cluster
    client = module_cluster.client
    if jobs := client.jobs():
        client.cancel(*jobs, force=True)
    for job in jobs:
        module_cluster.wait(job)


@pytest.fixture
def page(module_page, console, running):
    """At the list of jobs, with nothing selected."""
    module_page.goto(f"{console.address}#/nowhere")
    module_page.get_by_role("link", name="See the jobs").click()
    with no_faults(module_page):
        yield module_page
