"""The scheduler's part of streams: it orders a ticket, and keeps nothing."""

import json

from broker.protocol import requests as rq
from tests.simulation.stage import Stage

TICKET = "ab" * 12


def running(stage):
    job = stage.submit(1_000, no_rerun=True)
    stage.world.run(1)
    return {"of": str(job), "attempt": 1, "ticket": TICKET}


def test_the_order_names_the_user_the_account_and_the_attempt():
    stage = Stage(nodes=1)
    asked = running(stage)
    orders, _ = stage.hold_back(stage.nodes[0], "grant_ticket")
    stage.world.request(rq.GetTicket, **asked)
    stage.world.run(1)
    (order,) = map(json.loads, orders)
    user = stage.job(int(asked["of"])).owner
    assert (order["user"], order["account"]) == (user, user)
    assert (order["task"], order["attempt"]) == (f"{asked['of']}_0", 1)
    assert order["address"] == f"client.{user}.{TICKET}"
    assert stage.world.ask(rq.GetTicket, **asked | {"attempt": 2}).code == "not_found"


def test_a_client_is_told_to_wait_for_a_silent_node_only_until_its_attempt_is_lost():
    stage = Stage(nodes=1)
    asked = running(stage) | {"is_check": True}
    stage.nodes[0].cut_off()
    assert stage.world.run(60, until=lambda: stage.node("n1").state == "suspect")
    assert stage.world.ask(rq.GetTicket, **asked).code == "node_away"
    stage.until_ended(int(asked["of"]))
    assert stage.world.ask(rq.GetTicket, **asked).error == "its task has ended"
