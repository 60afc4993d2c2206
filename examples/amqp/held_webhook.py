"""Calls a webhook whenever tasks are held: a kombu consumer of hopq's events.

HOPQ_URL=amqp://USER:PASSWORD@HOST:5672/VHOST python held_webhook.py https://chat.example/hook
"""

import json
import os
import re
import sys
import time
import urllib.request

from kombu import Connection, Exchange, Queue
from kombu.mixins import ConsumerMixin


class HeldWebhook(ConsumerMixin):
    """The mixin connects again after an outage. The queue is durable, so nothing is missed."""

    def __init__(self, connection, webhook):
        self.connection = connection
        self.user = connection.userid
        self.webhook = webhook
        self.told = set()

    def get_consumers(self, consumer, channel):
        events = Exchange("hopq.events", "topic", no_declare=True)
        # A user's own queues are named hopq.client.USER.*, with odd characters in hex.
        user = re.sub(r"[^\w@-]", lambda odd: "%" + odd[0].encode().hex(), self.user, flags=re.A)
        queue = Queue(f"hopq.client.{user}.held", events, routing_key="task.held")
        return [consumer([queue], on_message=self.take, prefetch_count=10)]

    def on_consume_ready(self, *_, **__):
        print("listening", flush=True)

    def take(self, message):
        event = json.loads(message.body)
        key = event["cluster"], event["seq"]
        if key not in self.told:  # an event may come more than once
            try:
                self.call(event)
            except OSError as error:
                print(f"the webhook failed: {error}", file=sys.stderr)
                time.sleep(1)
                message.requeue()
                return
            self.told.add(key)
        message.ack()

    def call(self, event):
        text = f"{event['subject']} of {event['owner']} is held. {event['message']}"
        body = json.dumps({"text": text, "event": event}).encode()
        request = urllib.request.Request(self.webhook, body, {"Content-Type": "application/json"})
        urllib.request.urlopen(request, timeout=10).close()


if __name__ == "__main__":
    with Connection(os.environ["HOPQ_URL"], heartbeat=30) as amqp:
        HeldWebhook(amqp, sys.argv[1]).run()
