"""Licences, limits, fair share and reservations, for several users on RabbitMQ."""

from tests.support.cluster import wait_for_file

SETTINGS = """
[scheduling]
resources = { matlab = 2 }
users.bob = { max_tasks = 1 }
"""


def test_licences_and_limits_hold_through_a_scheduler_restart(cluster):
    cluster.up(nodes=2, cpus=3, settings=SETTINGS)
    bob, script = cluster.client_of("bob"), wait_for_file("go")
    licensed = cluster.submit(script, array="1-4", resource={"matlab": 1})
    limited = cluster.submit(script, bob, array="1-3")
    cluster.until_counts(licensed, running=2)
    cluster.until_counts(limited, running=1)
    cluster.kill("scheduler")
    cluster.hopq("up")
    assert cluster.wait(cluster.submit("true")).state == "finished"
    assert sum(node.placed for node in cluster.client.nodes()) == 3
    assert "2 of 2 matlab in use" in cluster.hopq("why", licensed).stdout
    assert cluster.client.job(limited).waiting.reason == "user_limit"
    warned = cluster.hopq("submit", "--hold", "--resource", "matlab=3", "true").stderr
    assert "the cluster has 2" in warned
    cluster.write("go", "")
    assert [cluster.wait(job).state for job in (licensed, limited)] == ["finished"] * 2


def test_a_large_task_keeps_its_turn_and_a_light_user_goes_before_a_heavy_one(cluster):
    cluster.up(nodes=1, cpus=2)
    alice, bob = cluster.client_of("alice"), cluster.client_of("bob")
    cluster.until_counts(cluster.submit(wait_for_file("go"), alice, time_limit="1h"), running=1)
    large = cluster.submit("echo large >> log", alice, cpus=2)
    heavy = cluster.submit("echo heavy >> log", alice)
    assert f"reserved for job {large}" in cluster.hopq("why", heavy).stdout
    cluster.wait(cluster.submit("echo backfilled >> log", alice, time_limit="10m"))
    heavy_and_wide = cluster.submit("echo heavy >> log", alice, cpus=2)
    light = cluster.submit("echo light >> log", bob, cpus=2)
    cluster.write("go", "")
    for job in (heavy, heavy_and_wide, light):
        cluster.wait(job)
    assert cluster.lines("log") == ["backfilled", "large", "light", "heavy", "heavy"]
