"""A worker that stands still just as it has started a keeper."""

import signal

from tests.support.processes import is_running
from tests.support.waiting import until

# The worker stops itself when it has started its second keeper, which is one that a task needs.
PAUSING = """
import os, signal, subprocess

real, started = subprocess.Popen.__init__, []

def start(self, argv, *args, **options):
    real(self, argv, *args, **options)
    if any(str(word).endswith("start.py") for word in argv):
        started.append(argv)
        if len(started) == 2:
            os.kill(os.getpid(), signal.SIGSTOP)

subprocess.Popen.__init__ = start
"""


def test_a_keeper_that_tired_of_waiting_for_its_worker_drains_no_node(cluster):
    cluster.up(nodes=0)
    cluster.write("sitecustomize.py", PAUSING)
    cluster.start_worker("n1", env={"PYTHONPATH": str(cluster.work)})
    worker = cluster.process("n1")
    job = cluster.submit("true", array="1-2")
    until(lambda: worker.status() == "stopped")
    until(lambda: not all(map(is_running, worker.children())))
    worker.send_signal(signal.SIGCONT)
    until(lambda: cluster.client.job(job).state in ("finished", "held"))
    assert (cluster.client.job(job).state, cluster.client.node("n1").drained) == ("finished", False)
