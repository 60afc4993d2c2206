import pytest

from tests.support import processes
from tests.support.cluster import Cluster
from tests.support.rabbit import real_rabbit

processes.catch_orphans()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a cluster stay in one process when the suite runs in several."""
    for item in items:
        if "module_cluster" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session")
def rabbit(tmp_path_factory):
    """The one source of a real RabbitMQ."""
    with real_rabbit(tmp_path_factory.mktemp("rabbit")) as broker:
        yield broker


@pytest.fixture
def cluster(tmp_path, rabbit):
    """A cluster of the test's own, not yet up. The test fails if it leaves a process behind."""
    own = Cluster(tmp_path, rabbit)
    try:
        yield own
        own.close()
    finally:
        processes.fail_if_any_is_left(spared=rabbit.own_processes)


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory, rabbit):
    own = Cluster(tmp_path_factory.mktemp("cluster"), rabbit)
    try:
        yield own.up(nodes=2, cpus=2, memory="1G")
        own.close()
    finally:
        processes.fail_if_any_is_left(spared=rabbit.own_processes)


@pytest.fixture
def running(module_cluster, tmp_path, rabbit):
    """Two nodes of two CPUs, shared by tests that break nothing. A file uses this or `cluster`."""
    module_cluster.work = tmp_path
    yield module_cluster
    client = module_cluster.client
    for job in client.jobs():
        client.cancel(job, force=True)
        module_cluster.wait(job)
    strays = [
        processes.describe(process)
        for process in processes.alive_beneath(spared=rabbit.own_processes)
        if not processes.is_hopqs_own(process)
    ]
    assert not strays
    assert not any(node.placed or node.drained for node in client.nodes())
