"""The published schemas are the models', and real traffic conforms to them."""

import json
import re
import runpy
from functools import cache
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from broker.protocol import addresses
from tests.simulation.graphs import GraphStorm
from tests.simulation.world import World

DOCS = Path(__file__).parents[2] / "docs"
WRITER = runpy.run_path(DOCS / "write_schemas.py")
FAMILY_FOR = {
    "scheduler": "requests",
    "client": "replies",
    "worker": "to-nodes",
    "workers": "to-nodes",
    **dict.fromkeys(("node", "heartbeat", "probe"), "from-nodes"),
}


@cache
def validator(family):
    schema = json.loads((DOCS / "schemas" / f"{family}.json").read_text())
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


@pytest.mark.parametrize("family", WRITER["FAMILIES"])
def test_the_files_are_what_the_models_generate(family):
    written = (DOCS / "schemas" / f"{family}.json").read_text()
    assert written == WRITER["text"](family), "run `python docs/write_schemas.py`"


def test_the_traffic_of_a_busy_cluster_conforms(monkeypatch):
    samples, send = {}, World.send

    def note(family, body):
        message = json.loads(body)
        samples.setdefault((family, message["type"]), []).append(message)

    def record(world, address, body, *rest):
        note(FAMILY_FOR[addresses.split(address)[0]], body)
        send(world, address, body, *rest)

    monkeypatch.setattr(World, "send", record)
    for body in GraphStorm(1).run().world.announced:
        note("events", body)
    assert {family for family, _ in samples} == set(WRITER["FAMILIES"])
    for (family, _), messages in samples.items():
        for message in messages[:: len(messages) // 10 + 1]:
            validator(family).validate(message)


def test_the_docs_examples_conform_and_wrong_messages_do_not():
    def examples(page):
        return map(
            json.loads, re.findall("```json\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
        )

    request, reply = examples("protocol.md")
    for family, message in [("requests", request), ("replies", reply)] + [
        ("events", each) for each in examples("events.md")
    ]:
        validator(family).validate(message)
        assert not validator(family).is_valid(message | {"v": 2})
        assert not validator(family).is_valid(message | {"type": "teleport"})
        assert not validator(family).is_valid(message | {"job": "twelve"})
