"""A released daemon would ignore an option that it does not know, so it is never given one."""

import pytest

import hopq

NEED_A_NEW_WORKER = {
    "--scratch": {"scratch": True},
    "--clean-env": {"clean_env": True},
    "--warn-target": {"warn_target": "command"},
    "--preemptible": {"preemptible": True},
    "--pty": {"pty": True},
    "--stdin": {"stdin": True},
}
NEED_A_NEW_SCHEDULER = {
    "--no-pin": {"pin": False},
    "--propagate": {"propagate": "stack"},
    "--project": {"project": "vision"},
}


def test_an_old_scheduler_is_refused_them(released, cluster, rabbit):
    rabbit.clear()
    cluster.hopq("up", "--broker", rabbit.url(), "--nodes", 0, env=released.env)
    client = cluster.client
    job = client.submit("true", scratch=False, pin=True, warn_target="all", propagate="none")
    for flag, options in (NEED_A_NEW_WORKER | NEED_A_NEW_SCHEDULER).items():
        requests = [(client.submit, "true"), (client.check, "true"), (client.submit_many, ["true"])]
        requests += [(client.update, job)] * (flag not in ("--propagate", "--pty", "--stdin"))
        for request, subject in requests:
            with pytest.raises(hopq.Refused, match=f"too old to take {flag}; upgrade it"):
                request(subject, **options)
    assert [each.id for each in client.jobs()] == [job.id]


def test_a_task_that_needs_them_waits_for_a_new_worker(released, cluster):
    cluster.up(nodes=0)
    cluster.start_worker("old", env=released.env)
    jobs = {flag: cluster.submit("true", **chosen) for flag, chosen in NEED_A_NEW_WORKER.items()}
    jobs["--scratch"] = updated = cluster.submit("true", hold=True)
    cluster.client.update(updated, scratch=True)
    cluster.client.release(updated)
    for options in NEED_A_NEW_SCHEDULER.values():
        assert cluster.ended_task(cluster.submit("true", **options)).state == "finished"
    for flag, job in jobs.items():
        assert f"with a worker too old for {flag}" in cluster.hopq("why", job).stdout
    cluster.start_worker("new")
    assert {cluster.ended_task(job).node for job in jobs.values()} == {"new"}
