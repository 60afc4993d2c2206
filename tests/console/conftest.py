import pytest

from tests.console.browser import Served, chromium, tab


@pytest.fixture(scope="module")
def console(module_cluster):
    with Served(module_cluster) as served:
        yield served


@pytest.fixture(scope="module")
def browser(module_cluster):  # after the cluster, which at its end looks for stray processes
    with chromium() as started:
        yield started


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
def page(browser, console, running):
    with tab(browser, console.link) as opened:
        yield opened
