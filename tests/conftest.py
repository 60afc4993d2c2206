import pytest

from tests.support import processes
from tests.support.cluster import Cluster
from tests.support.rabbit import real_rabbit

processes.catch_orphans()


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
        if str(module_cluster.home) not in processes.describe(process)
        and processes.is_running(process)
    ]
    assert not strays
    assert all(node.placed == 0 and node.state == "up" for node in client.nodes())
