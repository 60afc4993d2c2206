"""Parts of a release and of today's code work together, in the orders that an upgrade allows."""

import pytest

from hopq import Refused
from tests.support.releases import TODAY


@pytest.mark.parametrize("old", ["client", "worker", "scheduler and worker"])
def test_jobs_run_and_can_be_steered_with_an_old(old, released, cluster, rabbit):
    scheduler, worker, client = (
        released if part in old else TODAY for part in ("scheduler", "worker", "client")
    )
    rabbit.clear()
    cluster.hopq("up", "--broker", rabbit.url(), "--nodes", 0, env=scheduler.env)
    cluster.start_worker("n1", env=worker.env)
    assert cluster.client.node("n1").release == worker.version
    client.run("use_everything.py", cluster)
    if old == "worker":
        job = cluster.submit(["sleep", "600"])
        cluster.until_task(job, state="running")
        assert [task.usage for task in cluster.client.top(job)] == [None]
        with pytest.raises(Refused, match="too old to sample"):
            cluster.client.usage_history(job)
        cluster.client.cancel(job)
        cluster.wait(job)
