import contextlib

import pytest

from tests.support import processes
from tests.support.cluster import QUICK_LIVENESS, Cluster
from tests.windows.node import WindowsNode
from tests.windows.wine import Wine


@contextlib.contextmanager
def _windows_node(folder, rabbit, settings=None):
    with contextlib.ExitStack() as stack:
        stack.callback(processes.fail_if_any_is_left, spared=rabbit.own_processes)
        node = WindowsNode(Cluster(folder, rabbit), Wine())
        stack.callback(node.cluster.close)
        stack.callback(node.close)
        node.wine.power_off()  # a run that was killed may have left the prefix in use
        node.wine.boot()
        node.cluster.up(nodes=0, settings=settings)
        yield node


@pytest.fixture(scope="module")
def module_node(tmp_path_factory, rabbit):
    settings = "[scheduling]\npreempt_after = 0"
    with _windows_node(tmp_path_factory.mktemp("cluster"), rabbit, settings) as node:
        yield node


@pytest.fixture(scope="module")
def working_node(module_node):
    module_node.start_worker()
    return module_node


@pytest.fixture
def win(working_node, tmp_path):
    """A Windows node with a worker, shared by tests that break nothing."""
    cluster = working_node.cluster
    cluster.work = tmp_path
    yield working_node
    for job in cluster.client.jobs():
        cluster.client.cancel(job, force=True)
        cluster.wait(job)
    working_node.until_none_is_left()


@pytest.fixture
def own_win(tmp_path, rabbit):
    """A Windows node of the test's own, with no worker yet. A file uses this or `win`."""
    with _windows_node(tmp_path, rabbit) as node:
        yield node


@pytest.fixture
def short_lease_win(tmp_path, rabbit):
    """As `own_win`, with a lease that a test can wait out."""
    with _windows_node(tmp_path, rabbit, QUICK_LIVENESS) as node:
        yield node
