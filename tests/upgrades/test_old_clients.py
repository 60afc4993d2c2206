"""A released client cannot decode a new value of an enum, so it gets the nearest that it knows."""

from tests.support.releases import TODAY
from tests.support.waiting import until


def test_an_old_client_reads_all_about_a_preemption(released, cluster):
    cluster.up(nodes=1, cpus=1, settings="[scheduling]\npreempt_after = 0")
    command = "test $HOPQ_ATTEMPT = 1 || trap '' TERM; echo >>ready; sleep 600"
    victim = cluster.submit(command, preemptible=True, grace="10m")
    for attempt in (1, 2):  # the second attempt is left stopping
        cluster.until_lines("ready", attempt)
        cluster.submit("true")
    until(lambda: cluster.client.task(victim).state == "stopping")
    for code, cause in ((released, "canceled"), (TODAY, "preempted")):
        assert code.run("read_a_preemption.py", cluster) == {
            f"history {cause} {cause} {cause}",
            f"events {cause} {cause} {cause}",
            f"timeline {cause}",
            "task stopping requeue",
            "overview 1",
        }
