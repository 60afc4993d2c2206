"""What a real task uses while it runs, as the commands show it."""

import os
import pty
import signal
import sys

import pytest

from hopq import Refused
from tests.support.waiting import until

MIB = 2**20
SETTINGS = "[liveness]\nheartbeat = 0.3\n[node]\ncgroups = {}"
# A detached grandchild holds the memory, and short-lived children of the command use the CPU.
HOLD = "import time; held = b'x' * (100 << 20); time.sleep(600)"
BURN = "while :; do sh -c 'i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done'; done"
COMMAND = f'(setsid {sys.executable} -c "{HOLD}" &); {BURN}'


def usage_when(cluster, job, holds):
    return until(lambda: (usage := cluster.client.task(job).usage) and holds(usage) and usage)


@pytest.mark.parametrize("cgroups", [True, False], ids=["cgroups", "plain"])
def test_the_figures_cover_the_whole_tree_and_outlast_the_worker(cluster, cgroups):
    cluster.up(nodes=0, settings=SETTINGS.format(str(cgroups).lower()))
    worker = cluster.start_worker("w1")
    job = cluster.submit(COMMAND, memory="512M", name="busy")
    usage = usage_when(cluster, job, lambda u: u.memory > 100 * MIB and u.cpu_time > 0.5)
    assert usage.memory <= usage.peak_memory < 200 * MIB
    assert 0 < usage.cpus < 1.5
    before = cluster.client.usage_history(job).points
    assert before[-1].memory > 100 * MIB

    if cgroups:
        check_the_commands(cluster, job)
    else:
        worker.kill()
        worker.wait()
        cluster.start_worker("w1")
        usage = usage_when(cluster, job, lambda u: u.cpu_time > usage.cpu_time + 0.5)
        assert cluster.client.usage_history(job).points[: len(before)] == before

    cluster.client.cancel(job)
    ended = cluster.ended_task(job)
    assert ended.usage is None
    assert ended.cpu_time >= usage.cpu_time - 0.3  # the last child may be killed with its parent
    with pytest.raises(Refused, match="is not running"):
        cluster.client.usage_history(job)


def check_the_commands(cluster, job):
    shown = cluster.hopq("show", job).stdout
    assert "of the 1 CPU asked for" in shown
    assert "% of the 512M asked for" in shown
    assert "/512M" in cluster.hopq("tasks", job).stdout
    (listed,) = cluster.json("top")
    assert set(listed["usage"]) == {"cpu_time", "cpus", "memory", "peak_memory"}
    idle = cluster.submit(["sleep", "600"], name="idle")
    usage_when(cluster, idle, lambda u: u.cpus == 0)
    for order, names in (("cpu", ["busy", "idle"]), ("idle", ["idle", "busy"])):
        lines = cluster.hopq("top", "--sort", order).stdout.splitlines()
        assert [line.split()[-1] for line in lines] == ["NAME", *names]
    assert "no node" in cluster.hopq("top", "--node", "w9", status=1).stderr

    ours, theirs = pty.openpty()
    top = cluster.spawn("top", stdout=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    screen = b""
    while screen.count(b"2 running tasks") < 2:
        screen += os.read(ours, 4096)
    top.send_signal(signal.SIGINT)
    while not screen.endswith(b"\x1b[?1049l"):
        screen += os.read(ours, 4096)
    os.close(ours)
    assert top.wait() == 0
    assert b"busy" in screen
    cluster.client.cancel(idle)
