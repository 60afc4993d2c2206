"""An account's holder who speaks AMQP directly, with nothing of hopq's in between."""

import contextlib
import json
import secrets

import amqp
import pytest

from tests.support.rabbit import plain_connection
from tests.support.waiting import until


class Plain:
    def __init__(self, endpoint):
        self.login = endpoint.user
        self.connection = plain_connection(endpoint)
        self.connection.connect()
        self.channel = self.connection.channel()

    def close(self):
        with contextlib.suppress(OSError, amqp.AMQPError):
            self.connection.close()
        self.connection.collect()

    def publish(self, exchange, key, body, **properties):
        text = body if isinstance(body, bytes) else json.dumps({"v": 1} | body).encode()
        message = amqp.Message(text, **({"user_id": self.login} | properties))
        self.channel.basic_publish(message, exchange, key)

    def listen(self, exchange, key):
        queue = self.channel.queue_declare(exclusive=True, auto_delete=False).queue
        self.channel.queue_bind(queue, exchange, key)
        return queue

    def take(self, queue):
        return until(lambda: self.channel.basic_get(queue, no_ack=True))

    def ask(self, kind, key="scheduler", properties=None, **fields):
        token = secrets.token_hex(4)
        queue = self.listen("hopq.replies", f"client.{self.login}.{token}")
        request = {"type": kind, "id": token, "reply_to": token} | fields
        self.publish("hopq.requests", key, request, **(properties or {}))
        return json.loads(self.take(queue).body)

    @contextlib.contextmanager
    def refused(self, error=amqp.AccessRefused):
        """The broker closes the channel on which it refuses something."""
        with pytest.raises(error):
            yield self.channel
        self.channel = self.connection.channel()

    def until_cut_off(self):
        with pytest.raises(amqp.ConnectionForced, match="is deleted"):
            self.connection.drain_events(timeout=60)


def without_streams(definitions):
    """Returns definitions whose accounts have the permissions that release 0.1.0 gave them."""
    for each in definitions["permissions"]:
        for right in ("configure", "write", "read"):
            each[right] = each[right].replace("stream", "nothing")
    return definitions
