"""A worker takes back the keepers and the spool of the release before it."""

import subprocess
import sys

import pytest

import hopq
from tests.support.cluster import wait_for_file
from tests.support.old_release import old_hopq
from tests.support.processes import is_running
from tests.support.waiting import until


def test_their_tasks_go_on_can_be_stopped_and_keep_their_results(cluster, tmp_path):
    cluster.up(nodes=0)
    env = cluster.env | old_hopq(tmp_path / "old")
    argv = [sys.executable, "-P", "-m", "hopq", "worker", "--name", "n1", "--cpus", "3"]
    with subprocess.Popen(argv, env=env) as old:
        try:
            command = f"echo $PPID > keeper$HOPQ_INDEX; {wait_for_file('go$HOPQ_INDEX')}"
            job = cluster.submit(f"{command}; echo out; exit $HOPQ_INDEX", array="0-2")
            cluster.until_counts(job, running=3)
        finally:
            old.kill()
    keepers = [cluster.processes_in(f"keeper{index}")[0] for index in range(3)]
    assert str(tmp_path / "old") in " ".join(keepers[0].cmdline())
    cluster.write("go2", "")
    until(lambda: not is_running(keepers[2]))

    cluster.start_worker("n1", cpus=3)
    assert cluster.ended_task(f"{job}_2").exit_code == 2
    with pytest.raises(hopq.Refused, match="older hopq"):
        cluster.client.exec(f"{job}_0", ["true"])
    cluster.client.cancel(f"{job}_1")
    assert cluster.ended_task(f"{job}_1").cause == "canceled"
    cluster.write("go0", "")
    ended = cluster.ended_task(f"{job}_0")
    assert (ended.state, ended.attempt, cluster.output(ended.id)) == ("finished", 1, b"out\n")
    until(lambda: not any(map(is_running, keepers)))
    assert cluster.wait(cluster.submit("true", memory="64M")).state == "finished"
