"""What the first release stored and sent, as its own code wrote it, still works."""

import contextlib
import json
import sqlite3
import tomllib
from pathlib import Path

import pytest

from actors.journal import files, schema
from broker.protocol import addresses, codec
from broker.protocol.node_messages import ToWorker
from broker.protocol.release import RELEASE
from tests.simulation.stage import Stage
from tests.simulation.world import World

OLD = Path(__file__).with_name("first_release")


def samples(name):
    return [json.loads(line) for line in (OLD / f"{name}.jsonl").read_text().splitlines()]


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone()[0], list(db.iterdump())


def differences(old, new, values=True, at=""):
    """Where `new` lacks a key of `old`'s, or has another value for it."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key in new:
                yield from differences(value, new[key], values, f"{at}.{key}")
            else:
                yield f"{at}.{key}", value, "missing"
    elif isinstance(old, list) and isinstance(new, list) and (len(old) == len(new) or not values):
        for pair in zip(old, new, strict=False):
            yield from differences(*pair, values, at)
    elif values and old != new:
        yield at, old, new


def but_left_out_nulls(found):
    """A launch and a job's details now leave nulls out, and the first release fills them in."""
    return [each for each in found if each[1:] != (None, "missing")]


class Upgraded:
    """Today's scheduler on that journal, with the old worker and client played from the samples."""

    def __init__(self, journal):
        self.world = world = World(0)
        world.kill_scheduler()
        world.journal, world.now = journal, 1_050.0
        world.machines["n1"] = self
        self.received = []
        world.start_scheduler()

    def receive(self, body):
        self.received.append(json.loads(body))

    def send(self, to, body):
        self.world.send(to, json.dumps(body).encode(), 60)
        self.world.run(0.1)

    def ask(self, request):
        self.send(addresses.SCHEDULER, request)
        replies = (json.loads(body) for _, body in reversed(self.world.published))
        return next(reply for reply in replies if reply.get("id") == request["id"])

    def states(self, job):
        request = {"v": 1, "type": "list_tasks", "reply_to": "me", "of": str(job)}
        reply = self.ask(request | {"id": f"s{len(self.world.published)}"})
        return [(task["state"], task["attempt"]) for task in reply["tasks"]]


@pytest.fixture
def folder(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / files.DATABASE)) as db:
        db.executescript((OLD / "journal.sql").read_text())
    return tmp_path


@pytest.fixture
def upgraded(folder):
    with files.open_journal(folder) as journal:
        cluster = Upgraded(journal)
        yield cluster
        assert not cluster.world.dead_letters


def test_its_journal_is_copied_and_then_migrated(folder):
    before = dump(folder / files.DATABASE)
    with files.open_journal(folder):
        files.verify(folder)
    assert before[0] == 1
    assert dump(folder / "journal.format-1.sqlite") == before
    assert dump(folder / files.DATABASE)[0] == len(schema.MIGRATIONS) > 1


def test_its_clients_get_the_answers_that_they_got_about_every_job_task_and_event(upgraded):
    exchanges = samples("queries")
    states = [job["state"] for job in exchanges[0]["reply"]["jobs"]]
    assert states == ["finished", "failed", "canceled", "running", "held"]
    for each in exchanges:
        found = list(differences(each["reply"], upgraded.ask(each["request"])))
        assert not (but_left_out_nulls(found) if each["reply"]["type"] == "job" else found)


def test_its_worker_keeps_its_tasks_reports_their_ends_and_gets_more(upgraded):
    heartbeat, *reports = samples("from_worker")
    upgraded.send(heartbeat["to"], heartbeat["body"] | {"wants_answer": True})
    (answer,) = upgraded.received
    assert answer["keep"] == heartbeat["body"]["running"] != []
    assert upgraded.states(4) == [("running", 1)] * 2
    for report in reports:
        upgraded.send(report["to"], report["body"])
    assert upgraded.states(4) == [("finished", 1)] * 2
    for each in samples("changes"):
        reply = upgraded.ask(each["request"])
        assert reply["type"] == each["reply"]["type"]
        assert not list(differences(each["reply"], reply, values=False))
    assert {each["job"] for each in upgraded.received if each["type"] == "launch"} >= {5, 6}


def test_workers_are_sent_every_key_that_they_were_and_read_the_old_messages():
    stage = Stage(nodes=1)
    job = stage.submit(1000, array="1-2")
    stage.world.run(1)
    for each in samples("changes")[2:7]:
        request = each["request"] | {"ids": [each["request"]["ids"][0].replace("6", str(job))]}
        stage.world.send(addresses.SCHEDULER, json.dumps(request).encode())
        stage.world.run(0.1)
    sent = {(message := json.loads(body))["type"]: message for _, body in stage.world.published}
    for old in samples("to_worker"):
        assert codec.decode(json.dumps(old).encode(), ToWorker).type == old["type"]
        found = list(differences(old, sent[old["type"]], values=False))
        assert not (but_left_out_nulls(found) if old["type"] == "launch" else found)


def test_the_release_that_daemons_report_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert project["project"]["version"] == RELEASE
