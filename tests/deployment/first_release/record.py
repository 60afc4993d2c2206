"""Wrote the files beside it. It was run once, with the first release's source as its folder."""

import json
import sys
from pathlib import Path

from broker.protocol import requests as rq
from tests.simulation.stage import Stage
from tests.simulation.world import World

folder, traffic, send = Path(sys.argv[1]), [], World.send


def record(world, address, body, *rest, **how):
    traffic.append({"to": address, "body": json.loads(body)})
    send(world, address, body, *rest, **how)


def exchange(kind, **fields):
    request = world.ask(kind, **fields).id
    both = (each for each in traffic if not each["to"].startswith("worker"))
    asked, answered = (each["body"] for each in both if each["body"].get("id") == request)
    return {"request": asked, "reply": answered}


def latest(kind):
    return [each for each in traffic if each["body"]["type"] == kind][-1]


def save(name, rows):
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


World.send = record
stage = Stage(nodes=1, cpus=4)
world = stage.world
stage.submit(1, array="1-3")  # finishes
stage.submit(1, code=7, retries=1)  # fails twice
stage.submit(1000)  # is canceled
world.run(30)
stage.do(rq.Cancel, 3, message="wrong input")
stage.submit(100, array="1-2", time_limit="1h")  # runs
world.ask(rq.Submit, job={"hold": True, "key": "once", "steps": [{"command": ["1", "0"]}]})
world.run(10)

db = world.journal._db
marks = [
    f"PRAGMA {name} = {db.execute(f'PRAGMA {name}').fetchone()[0]};"
    for name in ("application_id", "user_version")
]
(folder / "journal.sql").write_text("\n".join([*db.iterdump(), *marks, ""]))
heartbeat = latest("heartbeat")

queries = [exchange(rq.ListJobs, ended=True), exchange(rq.GetHistory, node="n1")]
for job in "12345":
    queries += [exchange(kind, of=job) for kind in (rq.ListTasks, rq.GetHistory)]
queries += [exchange(rq.GetJob, job=2), exchange(rq.GetProgress, of="1")]
queries += [exchange(rq.FindOutput, of="2_0"), exchange(rq.ListNodes, node="n1")]
queries += [exchange(rq.Ping), exchange(rq.GetJob, job=99)]
save("queries.jsonl", queries)

mark = len(traffic)
world.run(100)
reports = [each for each in traffic[mark:] if each["body"]["type"] == "report"]
save("from_worker.jsonl", [heartbeat, *reports])

step = {"command": ["1000", "0"], "array": "1-2"}
changes = [exchange(rq.Submit, job={"steps": [step]}), exchange(rq.Release, ids=["5"])]
world.run(3)
changes += [
    exchange(rq.Signal, ids=["6_1"], signal="USR1"),
    exchange(rq.Update, ids=["6"], changes={"time_limit": "2h"}),
    exchange(rq.Finish, ids=["6_1"]),
    exchange(rq.HoldTasks, ids=["6"]),
    exchange(rq.Cancel, ids=["6"]),
    exchange(rq.Requeue, ids=["2"]),
    exchange(rq.Drain, node="n1", note="new disk"),
    exchange(rq.Resume, node="n1"),
]
save("changes.jsonl", changes)
sent = [each["body"] for each in traffic if each["to"].startswith("worker")]
save("to_worker.jsonl", {body["type"]: body for body in sent}.values())
