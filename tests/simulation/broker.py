"""RabbitMQ as hopq meets it: durable queues, confirms, acknowledgements, locks and alarms."""

import itertools
from collections import deque
from dataclasses import dataclass

from broker.protocol import addresses
from broker.transport import Delivery

LATENCY = 0.002
REQUESTS, HEARTBEATS = "scheduler", "heartbeats"
_NEVER = float("inf")


@dataclass
class Weather:
    """The chance of each fault, for each message outside the heartbeats' queue."""

    loss: float = 0
    repeat: float = 0
    delay: float = 0
    backoff: float = 0  # the longest wait before a daemon finds that the broker is back


class Link:
    """One daemon's connections. Only one link at a time is open on a queue."""

    def __init__(self, world, queues, connected, ready):
        self.world, self.broker, self.queues = world, world.broker, queues
        self.connected, self.ready = connected, ready
        self.wanted = self.is_open = False
        self.sends = self.hears = True
        self.stalled = False  # what it publishes waits on the way, and then flows
        self.held = []
        self.number = 0  # of its connection, since a confirm comes on no other
        self.last_heartbeat = world.now  # when the latest one reached the scheduler's queue
        self._unacked = {}
        self.broker.links.append(self)

    def open(self):
        self.wanted = True
        self.retry()

    def retry(self):
        broker = self.broker
        if self.is_open or not (self.wanted and broker.up and self.sends and self.hears):
            return
        for other in broker.links:
            if other.is_open and other.queues == self.queues:
                if other.sends and other.hears:
                    return
                other.drop()  # the broker gives up on a connection that it cannot reach
        self.is_open = True
        for name in self.queues:
            broker.queues.setdefault(name, deque())
        self.connected()
        self.ready()

    def close(self):
        self.wanted = False
        self.drop()
        for other in self.broker.links:
            if other.wanted and other.queues == self.queues:
                self.world.later(LATENCY, other.retry)

    def drop(self):
        """What was delivered and not acknowledged will come again."""
        self.is_open = False
        self.number += 1
        for name, entry in reversed(self._unacked.values()):
            self.broker.queues[name].appendleft(entry)
            self.world.tally["redelivered message"] += 1
        self._unacked.clear()

    def cut(self, sends=False, hears=False):
        self.sends, self.hears = self.sends and sends, self.hears and hears

    def mend(self):
        if not (self.sends and self.hears):
            self.sends = self.hears = True
            self.drop()
        self.retry()

    def publish(self, address, body, *, ttl=None, confirmed=None):
        if self.is_open and self.sends:
            self.world.send(address, body, ttl, confirmed, self)

    def take(self):
        """All that may be delivered now, in the order of its arrival."""
        if not (self.is_open and self.hears):
            return []
        taken, broker = [], self.broker
        for name in self.queues:
            queue = broker.queues[name]
            while queue and name not in broker.stuck:
                delivery, expires = entry = queue.popleft()
                if expires > self.world.now:
                    self._unacked[delivery.receipt] = name, entry
                    taken.append(delivery)
        return sorted(taken, key=lambda delivery: delivery.receipt) if len(taken) > 1 else taken

    def ack(self, delivery):
        if self.sends:
            self._unacked.pop(delivery.receipt, None)


class Broker:
    def __init__(self, world):
        self.world = world
        self.up = True
        self.alarm = False
        self.stuck = set()  # queues that take messages, and for now deliver none
        self.queues = {}
        self.links = []
        self._receipts = itertools.count()

    def stop(self, wipe=False):
        self.up = False
        for link in self.links:
            link.drop()
            link.held.clear()
        if wipe:  # nothing is routed to a queue until its reader has declared it again
            self.queues.clear()

    def start(self):
        self.up = True
        for link in self.links:
            if backoff := self.world.weather.backoff:
                self.world.later(self.world.random.uniform(0, backoff), link.retry)
            else:
                link.retry()

    def flow(self):
        """After an alarm, a stall or a stuck queue. Even a dead daemon's messages come then."""
        for link in self.world.random.sample(self.links, len(self.links)):
            if not (self.alarm or link.stalled):
                held, link.held = link.held, []
                for message in held:
                    self._route(*message)
            self.world.later(LATENCY, link.ready)

    def accept(self, address, body, ttl, confirmed, link):
        if not self.up or (self.alarm and link is None):
            return
        message = address, body, ttl, confirmed, link, link and link.number
        if link and (self.alarm or link.stalled or link.held):
            # A daemon that has been told of an alarm drops what it would publish.
            if link.stalled or self.world.random.random() < 0.5:
                link.held.append(message)
        else:
            self._route(*message)

    def _route(self, address, body, ttl, confirmed, link, number):
        kind, name = addresses.split(address)
        if kind in ("heartbeat", "probe"):
            # This queue keeps its order, and loses only what has expired or been wiped.
            if self._put(HEARTBEATS, address, body, self.world.now + ttl):
                link.last_heartbeat = self.world.now
                if confirmed:
                    self._carry(self._confirm, link, number, confirmed)
        elif kind in ("scheduler", "node"):
            self._carry(self._put, REQUESTS, address, body)
        elif kind == "client":
            self._carry(self.world.to_client, body)
        elif kind == "worker":
            self._carry(self._put, address, address, body)
        else:
            for name in [name for name in self.queues if name.startswith("worker.")]:
                self._carry(self._put, name, address, body)

    def _carry(self, action, *args):
        world = self.world
        chance, weather = world.random.random, world.weather
        if chance() < weather.loss:
            world.tally["lost message"] += 1
            return
        if twice := chance() < weather.repeat:
            world.tally["repeated message"] += 1
        for _ in range(1 + twice):
            if slow := chance() < weather.delay:
                world.tally["delayed message"] += 1
            world.later(world.random.expovariate(1 / 3) if slow else LATENCY, action, *args)

    def _put(self, name, address, body, expires=_NEVER):
        if not self.up or name not in self.queues:
            return False
        user = self.world.sender_of(address, body)
        self.queues[name].append((Delivery(address, body, user, next(self._receipts)), expires))
        for link in self.links:
            if link.is_open and name in link.queues:
                link.ready()
        return True

    @staticmethod
    def _confirm(link, number, confirmed):
        if link.number == number and link.hears:
            confirmed()
