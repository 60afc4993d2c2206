"""A released scheduler would ignore part of these requests, so the client does not send them."""

import pytest

import hopq


def test_an_old_scheduler_is_not_asked_for_what_it_would_ignore(released, cluster, rabbit):
    rabbit.clear()
    cluster.hopq("up", "--broker", rabbit.url(), "--nodes", 0, env=released.env)
    client = cluster.client
    job = client.submit("true", array="1-3")
    before = client.job(job)
    for action, options in [
        (client.cancel, {"if_state": "running"}),
        (client.requeue, {"memory": "1G"}),
        (client.update, {"throttle": 1, "cpus": 2}),
        (client.update, {"begin": "1h"}),
        (client.update, {"rename": "other"}),
    ]:
        with pytest.raises(hopq.Refused, match="the scheduler is too old to"):
            action(job, **options)
    for name in ("partition", "project"):
        with pytest.raises(hopq.Refused, match="too old to list jobs by partition or project"):
            client.jobs(**{name: "any"})
    for ask in (client.top, client.usage_history):
        with pytest.raises(hopq.Refused, match="too old to say what running tasks use"):
            ask(job)
    assert client.job(job) == before
    assert [each.changed for each in client.cancel(state="queued")] == [True]
