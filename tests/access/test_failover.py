"""A real RabbitMQ cluster of three nodes, each of which is killed in turn."""

import collections
import json
import re
import subprocess

import pytest

from tests.support import processes
from tests.support.cluster import Cluster, wait_for_file
from tests.support.site_rabbit import RabbitCluster
from tests.support.waiting import until

TASKS = 2_000


@pytest.fixture
def three(tmp_path):
    others = processes.alive_beneath()
    brokers, cluster = RabbitCluster(tmp_path), Cluster(tmp_path)
    try:
        brokers.start()
        yield brokers, cluster.up(nodes=2, cpus=4, broker=brokers.endpoint.url(with_password=True))
        cluster.close()
    finally:
        brokers.stop()
        processes.fail_if_any_is_left(spared=others)


def replicas_online(member):
    """Of each of the daemons' queues."""
    program, env = member.control_command()
    words = ["list_queues", "-p", "hopq", "type", "online", "--formatter", "json"]
    listed = subprocess.run([program, *words], env=env, capture_output=True).stdout
    return {len(each["online"]) for each in json.loads(listed or "[]") if each["type"] == "quorum"}


@pytest.mark.timeout(480)
def test_killing_any_one_node_loses_nothing_and_repeats_nothing(three):
    brokers, cluster = three
    for turn, member in enumerate(brokers.members):
        until(lambda member=member: replicas_online(member) == {3})
        # The last quarter waits, so that the job cannot be over before the kill.
        held_back = f"[ $HOPQ_INDEX -le 1500 ] || {wait_for_file(f'killed{turn}')}"
        job = cluster.submit(f"echo $HOPQ_INDEX >> ran{turn}; {held_back}", array=f"1-{TASKS}")
        cluster.until_lines(f"ran{turn}", 200)
        member.kill()
        cluster.write(f"killed{turn}", "")
        assert cluster.client.wait(job, timeout=180).counts["finished"] == TASKS
        runs = collections.Counter(map(int, cluster.lines(f"ran{turn}")))
        assert runs == dict.fromkeys(range(1, TASKS + 1), 1)
        assert cluster.hopq("run", "--", "echo", "still here").stdout == "still here\n"
        if member is not brokers.members[-1]:
            brokers.boot(member)
    elsewhere = {"HOPQ_HOME": str(cluster.work / "second")}
    own = ["--credentials", cluster.home / "scheduler.credentials.toml"]
    assert "already connected" in cluster.hopq("scheduler", *own, env=elsewhere, status=1).stderr
    log = (cluster.home / "logs" / "scheduler.log").read_text()
    assert len(set(re.findall(r"host \S+:(\d+)", log))) > 1, "the scheduler never had to move"
