"""Submits a job and cancels it, with nothing but pika and JSON.

HOPQ_URL=amqp://USER:PASSWORD@HOST:5672/VHOST python submit_and_cancel.py
"""

import json
import os
import re
import time
import uuid

import pika

parameters = pika.URLParameters(os.environ["HOPQ_URL"])
user = parameters.credentials.username
connection = pika.BlockingConnection(parameters)
channel = connection.channel()

# Replies come to client.USER.TOKEN, with the odd characters of the name in hex.
token = uuid.uuid4().hex
name = re.sub(r"[^A-Za-z0-9_@-]", lambda odd: "%" + odd[0].encode().hex(), user)
queue = channel.queue_declare("", exclusive=True).method.queue
channel.queue_bind(queue, "hopq.replies", f"client.{name}.{token}")
replies = channel.consume(queue, auto_ack=True, inactivity_timeout=2)


def ask(kind, **fields):
    """Sends the request until it is answered. Under one id, it is acted on only once."""
    request = {"v": 1, "type": kind, "id": uuid.uuid4().hex, "reply_to": token, **fields}
    properties = pika.BasicProperties(user_id=user, expiration="10000")
    for _ in range(10):
        channel.basic_publish("hopq.requests", "scheduler", json.dumps(request), properties)
        for _, _, body in replies:
            if body is None:
                break
            reply = json.loads(body)
            if reply["id"] == request["id"] and reply["type"] == "refused":
                raise SystemExit(f"refused: {reply['reason']}")
            if reply["id"] == request["id"]:
                return reply
    raise SystemExit("the scheduler does not answer")


def wait_until(job, *states):
    while (state := ask("get_progress", of=job)["progress"]["state"]) not in states:
        time.sleep(0.1)
    print(f"job {job} is {state}")


job = str(ask("submit", job={"name": "nap", "steps": [{"command": ["sleep", "600"]}]})["job"])
wait_until(job, "running", "held")
ask("cancel", ids=[job], message="only an example")
wait_until(job, "canceled")
connection.close()
