"""What each account cannot do, tried with a plain AMQP client on a private RabbitMQ."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor

import amqp
import pytest

import hopq
from broker import topology
from broker.streams import frames
from broker.streams.stream import Channel
from hopq.accounts import accounts_file
from hopq.accounts.client import Accounts
from hopq.client.streams import Ticket
from hopq.config.home import Home
from hopq.private_rabbit.server import PrivateRabbit
from tests.support import processes
from tests.support.cluster import ANYONE_RUNS, Cluster, wait_for_file
from tests.support.plain import without_streams
from tests.support.waiting import PATIENCE, until

DAEMONS_QUEUES = [
    "hopq.scheduler", "hopq.heartbeats", "hopq.dead", "hopq.worker.n1", "hopq.worker.later",
    "hopq.lock.scheduler", "hopq.lock.worker.n1", "hopq.lock.worker.later", "hopq.worker.x10",
]  # fmt: skip
SUBMIT = {"type": "submit", "id": "s", "job": {"name": "forged", "steps": [{"command": ["true"]}]}}


def heartbeat(number=1):
    session = {"spool": "s", "boot": "b", "number": 1}
    offer = {"cpus": 1, "memory": 0, "labels": {"os": "none"}}
    return {"type": "heartbeat", "session": session, "number": number, "pid": 1, "offer": offer}


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    others = processes.alive_beneath()
    own = Cluster(tmp_path_factory.mktemp("cluster"))
    try:
        own.up(nodes=1, broker="rabbitmq", settings=ANYONE_RUNS)
        accounts = Accounts(home=own.home)
        for name in ("alice", "bob"):
            accounts.add_user(name, own.work / f"{name}.toml")
        accounts.add_node("x1", own.work / "x1.toml")
        yield own
        own.close()
    finally:
        processes.fail_if_any_is_left(spared=others)


@pytest.fixture
def site(module_cluster):
    return module_cluster


@pytest.fixture
def alice(site, plain):
    return plain(site.work / "alice.toml")


@pytest.fixture
def x1(site, plain):
    return plain(site.work / "x1.toml")


@pytest.fixture
def scheduler(site, plain):
    """The scheduler's own account, with which a test sees what was set aside."""
    own = plain(site.home / "scheduler.credentials.toml")
    own.channel.queue_purge("hopq.dead")
    own.next_reason = lambda: own.take("hopq.dead").headers["reason"]
    return own


def test_a_user_publishes_requests_and_nothing_else(alice):
    assert alice.ask("ping")["user"] == "alice"
    for exchange, key in [
        ("hopq.commands", "worker.n1"), ("hopq.commands", "workers"), ("", "hopq.worker.n1"),
        ("hopq.reports", "node.n1"), ("hopq.heartbeats", "heartbeat.n1"),
        ("hopq.heartbeats", "probe"), ("hopq.replies", "client.bob.t"), ("hopq.dead", "dead"),
        ("hopq.events", "task.failed"), ("hopq.requests", "node.n1"), ("amq.topic", "any"),
    ]:  # fmt: skip
        with alice.refused():
            alice.publish(exchange, key, {"type": "launch"})


def test_a_node_publishes_in_its_own_name_alone(x1):
    x1.publish("hopq.reports", "node.x1", {"type": "report", "cluster": ""})
    for exchange, key in [
        ("hopq.reports", "node.n1"), ("hopq.reports", "node.x10"), ("hopq.reports", "scheduler"),
        ("hopq.heartbeats", "heartbeat.n1"), ("hopq.heartbeats", "probe"), ("", "hopq.scheduler"),
        ("hopq.requests", "scheduler"), ("hopq.requests", "accounts"),
        ("hopq.commands", "worker.n1"), ("hopq.events", "task.failed"),
    ]:  # fmt: skip
        with x1.refused():
            x1.publish(exchange, key, SUBMIT)


def test_nobody_can_sign_as_another_or_go_unsigned(site, alice, x1, scheduler):
    for other in ("bob", "hopq-scheduler", "hopq-node-x1", site.client.user):
        with alice.refused(amqp.PreconditionFailed):
            alice.publish("hopq.requests", "scheduler", SUBMIT, user_id=other)
    with x1.refused(amqp.PreconditionFailed):
        x1.publish("hopq.heartbeats", "heartbeat.x1", heartbeat(), user_id="hopq-node")
    alice.publish("hopq.requests", "scheduler", SUBMIT, user_id=None)
    x1.publish("hopq.heartbeats", "heartbeat.x1", heartbeat(), user_id=None)
    assert all("no user_id" in scheduler.next_reason() for _ in range(2))
    assert not site.client.jobs(all=True, name="forged")


def test_a_user_reads_nothing_but_their_own_replies_and_events(site, alice, plain):
    bobs = plain(site.work / "bob.toml").channel.queue_declare("hopq.client.bob.kept").queue
    for exchange, key in [
        ("hopq.replies", "client.bob.t"), ("hopq.replies", "#"), ("hopq.replies", "client.*.*"),
        ("hopq.replies", "client.alice2.t"), ("hopq.requests", "scheduler"),
        ("hopq.commands", "worker.n1"), ("hopq.reports", "#"), ("hopq.dead", "dead"),
    ]:  # fmt: skip
        with alice.refused():
            alice.listen(exchange, key)
    for name in (bobs, "hopq.scheduler", "hopq.worker.n1", "hopq.dead"):
        with alice.refused() as channel:
            channel.basic_get(name)
    with alice.refused() as channel:
        channel.queue_declare("hopq.client.bob.next")


def test_a_node_reads_nothing_but_its_own_commands(x1):
    own = x1.channel.queue_declare("hopq.lock.worker.x1", exclusive=True).queue
    x1.channel.queue_bind(own, "hopq.commands", "worker.x1")
    for exchange, key in [
        ("hopq.commands", "worker.n1"), ("hopq.commands", "worker.*"), ("hopq.commands", "#"),
        ("hopq.replies", "#"), ("hopq.requests", "#"), ("hopq.events", "#"), ("hopq.dead", "dead"),
    ]:  # fmt: skip
        with x1.refused() as channel:
            channel.queue_bind(own, exchange, key)
    for name in ("hopq.worker.n1", "hopq.scheduler", "hopq.heartbeats", "hopq.dead"):
        with x1.refused() as channel:
            channel.basic_get(name)


@pytest.mark.parametrize("who", ["alice", "x1"])
def test_the_daemons_queues_and_exchanges_cannot_be_touched(site, plain, who):
    holder = plain(site.work / f"{who}.toml")
    for name in DAEMONS_QUEUES:
        for method in ("queue_declare", "queue_delete", "queue_purge"):
            with holder.refused() as channel:
                getattr(channel, method)(name)
    for name in topology.EXCHANGES:
        with holder.refused() as channel:
            channel.exchange_delete(name)
        with holder.refused() as channel:
            channel.exchange_declare(name, "topic", durable=True, auto_delete=False)
    for binding in [
        ("hopq.scheduler", "hopq.requests", "scheduler"),
        ("hopq.heartbeats", "hopq.heartbeats", "heartbeat.*"),
        ("hopq.worker.n1", "hopq.commands", "workers"),
    ]:
        with holder.refused() as channel:
            channel.queue_unbind(*binding)


def test_a_reply_goes_to_its_sender_whatever_address_it_names(alice, scheduler):
    everywhere = scheduler.listen("hopq.replies", "#")
    for token in ("worker.n1", "x.client.bob.t", "#", "t\n"):
        alice.publish("hopq.requests", "scheduler", {"type": "ping", "id": "p", "reply_to": token})
        assert "reply_to" in scheduler.next_reason()
    assert alice.ask("ping", properties={"reply_to": everywhere})["type"] == "pong"
    assert scheduler.take(everywhere).delivery_info["routing_key"].startswith("client.alice.")
    assert scheduler.channel.basic_get(everywhere) is None


def test_routing_keys_that_are_had_around_the_permissions_gain_nothing(site, x1, scheduler):
    """An account may have an exchange under its queue's name, and a queue may dead-letter."""
    own = "hopq.lock.worker.x1"
    x1.channel.exchange_declare(own, "fanout")
    x1.channel.exchange_bind("hopq.heartbeats", own)
    x1.publish(own, "heartbeat.ghost", heartbeat())
    assert "straight from its sender" in scheduler.next_reason()
    x1.channel.exchange_unbind("hopq.heartbeats", own)

    onward = {"x-dead-letter-exchange": "hopq.heartbeats", "x-message-ttl": 0}
    x1.channel.queue_declare(
        own, exclusive=True, arguments=onward | {"x-dead-letter-routing-key": "heartbeat.ghost"}
    )
    x1.channel.queue_bind(own, "hopq.commands", "worker.x1")
    scheduler.publish("hopq.commands", "worker.x1", heartbeat())
    assert "straight from its sender" in scheduler.next_reason()
    assert "ghost" not in [node.name for node in site.client.nodes()]


def test_the_scheduler_checks_senders_even_where_the_broker_does_not(site, scheduler):
    """The scheduler's account may publish anywhere, and is no node."""
    for exchange, key in (("hopq.heartbeats", "heartbeat.ghost"), ("hopq.reports", "node.n1")):
        scheduler.publish(exchange, key, heartbeat())
        assert "may not use that address" in scheduler.next_reason()
    assert "ghost" not in [node.name for node in site.client.nodes()]


def test_a_client_takes_no_reply_of_the_schedulers_from_a_node(site, x1, scheduler):
    """The node is told each request's id here, which it could otherwise only guess."""
    requests = scheduler.listen("hopq.requests", "scheduler")
    with hopq.Client(site.work / "alice.toml", timeout=PATIENCE) as client:
        with ThreadPoolExecutor(1) as thread, site.paused("scheduler"):
            answer = thread.submit(client.nodes)
            request = json.loads(scheduler.take(requests).body)
            for forged in (
                {"type": "nodes", "nodes": []},
                {"type": "refused", "code": "refused", "reason": "forged"},
                {"type": "output", "data": {}, "running": False},
            ):
                address = f"client.alice.{request['reply_to']}"
                x1.publish("hopq.replies", address, forged | {"id": request["id"]})
            site.process("scheduler").resume()
        assert [node.name for node in answer.result()] == ["n1"]


def test_any_user_hears_events_on_a_queue_of_their_own(alice, scheduler):
    named = alice.channel.queue_declare("hopq.client.alice.failures", durable=True).queue
    alice.channel.queue_bind(named, "hopq.events", "test.*")
    unnamed = alice.listen("hopq.events", "test.#")
    scheduler.publish("hopq.events", "test.failed", b"news")
    assert [bytes(alice.take(each).body) for each in (named, unnamed)] == [b"news"] * 2


def test_only_the_owner_or_an_administrator_acts_on_a_job_or_reads_it(site, alice, plain):
    bob = plain(site.work / "bob.toml")
    step = {"command": f"echo $SECRET; echo > began; {wait_for_file('go')} # hush-script"}
    spec = {"steps": [step | {"cwd": str(site.work)}], "env": {"SECRET": "hush-output"}}
    job = alice.ask("submit", job=spec)["job"]
    site.until_task(job, state="running")
    site.until_lines("began")
    extras = {"signal": {"signal": "TERM"}, "update": {"changes": {"time_limit": 1}}}
    for action in ("cancel", "finish", "hold", "release", "requeue", "signal", "update"):
        (outcome,) = bob.ask(action, ids=[str(job)], **extras.get(action, {}))["outcomes"]
        assert "alice" in outcome["error"] and not outcome["changed"]
    reading = {"of": f"{job}_0", "attempt": 1, "offsets": {"stdout": 0}}
    for kind in ("find_output", "read_output"):
        assert bob.ask(kind, **reading)["code"] == "forbidden"
    for kind in ("drain", "resume", "reboot_node", "remove_node"):
        assert bob.ask(kind, node="n1", note="mine")["code"] == "forbidden"
    adding = {"role": "user", "name": "eve", "admin": True, "password_hash": "A" * 48}
    for kind in ("add_account", "remove_account", "list_accounts"):
        assert bob.ask(kind, key="accounts", **adding)["code"] == "forbidden"
    assert alice.ask("read_output", **reading)["type"] == "output"
    assert site.client.finish(job)[0].changed
    site.wait(job)
    assert site.output(job) == b"hush-output\n"
    assert "hush-script" in str(alice.ask("get_job", job=job))
    seen = [bob.ask(kind, of=str(job)) for kind in ("list_tasks", "get_history", "get_progress")]
    seen += [bob.ask("get_job", job=job), bob.ask("list_jobs", ended=True)]
    assert "refused" not in [each["type"] for each in seen]
    assert "hush" not in str(seen) + "".join(log.read_text() for log in site.home.glob("logs/*"))


def test_another_user_sees_what_a_task_uses_and_cannot_attach_to_it(site):
    """The history comes from the node's own account, which may send only some replies."""
    with hopq.Client(site.work / "alice.toml", timeout=PATIENCE) as client:
        task = site.until_task(site.submit("cat", client, pty=True), state="running")
        with hopq.Client(site.work / "bob.toml", timeout=PATIENCE) as bob:
            until(lambda: bob.usage_history(task.id).points)
        refusal = site.hopq("attach", task.id, env={"HOPQ_CREDENTIALS": "bob.toml"}, status=1)
        assert refusal.stderr == f"hopq: {task.id} belongs to alice\n"
        client.cancel(task.id, force=True)
        site.until_task(task.id, state="failed")


def test_another_account_can_neither_read_nor_write_a_stream(site, plain, x1, scheduler):
    """The others are told the ticket's id here, which they could otherwise only guess."""
    bob, carried = plain(site.work / "bob.toml"), scheduler.listen("hopq.streams", "stream.n1")
    with hopq.Client(site.work / "alice.toml", timeout=PATIENCE) as client:
        task = site.until_task(site.submit(wait_for_file("never"), client), state="running")
        with Ticket(client._connection, task) as ticket:
            stream = ticket.open({"kind": "exec", "command": ["cat"]})
            opening = scheduler.take(carried).body
            name, offset = frames.name_of(opening), len(frames.segment_of(opening).data)
            address = f"client.alice.{name[0]}"

            for exchange, key in [
                ("hopq.streams", "stream.n1"), ("hopq.streams", "#"), ("hopq.replies", address),
            ]:  # fmt: skip
                with bob.refused():
                    bob.listen(exchange, key)
            with x1.refused() as channel:
                own = channel.queue_declare("hopq.stream.x1.own", exclusive=True).queue
                channel.queue_bind(own, "hopq.streams", "stream.n1")
            for holder in (bob, x1):
                for queue in ("hopq.stream.n1.any", f"hopq.{address}.any"):
                    with holder.refused() as channel:
                        channel.basic_get(queue)
            asked = bob.ask("get_ticket", of=task.id, attempt=1, ticket=name[0])
            assert (asked["type"], asked["code"]) == ("refused", "forbidden")

            def forged(at, text):
                record = struct.pack("!BI", Channel.DATA, len(text)) + text
                return frames.pack(*name, frames.Segment(frames.DATA, offset=at, data=record))

            for frame in (forged(offset, b"bob"), frames.reset(*name, "bob")):
                bob.publish("hopq.streams", "stream.n1", frame)
                bob.publish("hopq.streams", "stream.n1", frame, user_id=None)
            with bob.refused(amqp.PreconditionFailed):
                bob.publish("hopq.streams", "stream.n1", forged(offset, b"bob"), user_id="alice")
            with bob.refused():
                bob.publish("hopq.replies", address, forged(0, b"bob"))
            x1.publish("hopq.replies", address, forged(0, b"x1"))
            x1.channel.basic_qos(0, 1, False)  # whose answer shows that the broker has that frame

            # The same frame counts when it comes from the ticket's own account.
            plain(site.work / "alice.toml").publish(
                "hopq.streams", "stream.n1", forged(offset, b"alice")
            )
            stream.send(Channel.DATA, b"alice")
            assert stream.receive(PATIENCE).data == b"alice"
        client.cancel(task, force=True)


def test_accounts_of_an_earlier_release_get_the_permissions_for_streams(site):
    stored = accounts_file.load(Home(site.home))
    PrivateRabbit(site.home / "broker", site.home / "logs/broker.log").load(
        without_streams(stored.definitions())
    )
    with hopq.Client(site.work / "alice.toml", timeout=PATIENCE) as client:
        task = site.until_task(site.submit(wait_for_file("never"), client), state="running")
        with pytest.raises(hopq.Unsupported, match="permissions do not allow streams"):
            client.forward(task, 80, local_port=0)
        assert client.exec(task, ["cat"], stdin=b"the old way").stdout == b"the old way"
        site.kill("scheduler")
        site.hopq("up")
        until(lambda: "that streams need" in (site.home / "logs/scheduler.log").read_text())
        client.forward(task, 80, local_port=0).close()
        client.cancel(task, force=True)
