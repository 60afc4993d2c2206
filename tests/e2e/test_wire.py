"""The scheduler as any AMQP client sees it."""

import json

import amqp

from tests.support.waiting import until


def publish(channel, body, exchange="hopq.requests", key="scheduler", **properties):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    channel.basic_publish(amqp.Message(body, **({"user_id": "alice"} | properties)), exchange, key)


def replies(channel):
    queue = channel.queue_declare(exclusive=True).queue
    channel.queue_bind(queue, "hopq.replies", "client.alice.me")
    return lambda: json.loads(until(lambda: channel.basic_get(queue, no_ack=True)).body)


def test_plain_json_submits_a_job_and_unknown_fields_are_ignored(running):
    job = {"steps": [{"command": "echo $PATH", "novelty": 1}]}
    request = {"v": 1, "type": "submit", "id": "a1", "reply_to": "me", "job": job, "novelty": 1}
    with running.rabbit.channel("alice") as channel:
        take = replies(channel)
        publish(channel, request)
        publish(channel, request)
        first, second = take(), take()
    assert first == second
    assert (first["type"], first["id"]) == ("submitted", "a1")
    assert running.wait(first["job"]).job.owner == "alice"
    assert b"/bin" in running.output(first["job"])


def test_a_bad_request_is_refused_with_its_place(running):
    job = {"steps": [{"command": ["true"], "array": "5-1"}]}
    with running.rabbit.channel("alice") as channel:
        take = replies(channel)
        publish(channel, {"v": 1, "type": "submit", "id": "a2", "reply_to": "me", "job": job})
        refusal = take()
    assert (refusal["type"], refusal["code"]) == ("refused", "invalid")
    assert "job.steps.0.array" in refusal["reason"]
    assert running.rabbit.dead_letters(1)[0].headers["reason"] == refusal["reason"]


def test_malformed_messages_are_dead_lettered_and_the_cluster_goes_on(running):
    ping = {"v": 1, "type": "ping", "id": "p"}
    cases = [
        ({"body": b"\xff not json"}, "not JSON"),
        ({"body": b"[" * 100_000}, "not JSON"),
        ({"body": [1]}, "not a JSON object"),
        ({"body": ping | {"v": 2}}, "version '2'"),
        ({"body": ping | {"type": "teleport"}}, "'teleport' is not a type"),
        ({"body": ping | {"type": "get_job", "job": 2**70}}, "job: input should be less"),
        ({"body": b" " * (8 * 2**20 + 1)}, "the limit is 8M"),
        ({"body": ping, "user_id": None}, "no user_id"),
        ({"body": ping | {"type": "report", "cluster": ""}}, "'report' is not a type"),
        ({"body": ping, "exchange": "hopq.reports", "key": "node.n1"}, "'ping' is not a type"),
        ({"body": b"?", "exchange": "hopq.heartbeats", "key": "heartbeat.n1"}, "not JSON"),
        ({"body": ping, "exchange": "hopq.commands", "key": "worker.n1"}, "'ping' is not a type"),
    ]
    before = running.client.status().scheduler.dead_letters
    with running.rabbit.channel("alice") as channel:
        for message, reason in cases:
            publish(channel, **message)
            assert reason in running.rabbit.dead_letters(1)[0].headers["reason"]
    assert running.client.status().scheduler.dead_letters == before + len(cases) - 1  # one: n1's
    assert running.wait(running.submit("true", array="1-8")).state == "finished"


def test_a_cluster_with_a_shared_account_says_that_it_keeps_no_accounts(running):
    remote = {"HOPQ_CREDENTIALS": str(running.credentials_of("operator"))}
    for env in (None, remote):
        assert "keeps no accounts" in running.hopq("user", "list", env=env, status=1).stderr
