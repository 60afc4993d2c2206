"""A whole cluster in one process: the real actors, host, journal and custody, on a seeded clock."""

import heapq
import itertools
import random
from collections import deque
from dataclasses import dataclass

from actors.host.host import Identity, SchedulerHost
from actors.journal.files import in_memory
from actors.messages import Now
from actors.settings import RebootPlan, SchedulerSettings
from broker.protocol import addresses, codec
from broker.protocol.requests import AnyReply
from broker.transport import Delivery

USER = "user"
SETTINGS = SchedulerSettings.model_validate(
    {
        "liveness": {"heartbeat": 1, "suspect_after": 3, "lease": 6, "max_lost_after": 10},
        "stop": {"grace": 2},
    }
)


@dataclass
class Weather:
    """The chance of each fault, for each message."""

    loss: float = 0
    repeat: float = 0
    delay: float = 0


class World:
    """The clock, the broker and the scheduler. Machines attach themselves."""

    def __init__(self, seed, settings=SETTINGS):
        self.random = random.Random(seed)
        self.settings = settings
        self.now = 1_000.0
        self.weather = Weather()
        self.broker_up = True
        self.machines = {}
        self.published = []  # (address, body), by the scheduler
        self.announced = []  # the events that reached the broker
        self.dead_letters = []
        self.replies = {}
        self.after_each_step = lambda: None
        self.journal = in_memory("cluster")
        self.host = None
        self._agenda = []
        self._order = itertools.count()
        self._inbox = deque()
        self._beats_arrive = 0.0
        self._tick_at = None
        self.start_scheduler()

    # Time.

    def later(self, seconds, action, *args):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, args))

    def run(self, seconds, until=lambda: False):
        end = self.now + seconds
        while self._agenda and self._agenda[0][0] <= end:
            self.now, _, action, args = heapq.heappop(self._agenda)
            action(*args)
            self.after_each_step()
            if until():
                return True
        self.now = end
        return False

    # The broker.

    def send(self, address, body, ttl=None, confirmed=None):
        if not self.broker_up:
            return
        kind, name = addresses.split(address)
        if kind in ("heartbeat", "probe"):
            # This queue keeps its order, and loses only what it has not confirmed or has expired.
            self._beats_arrive = max(self._beats_arrive, self.now + 0.002)
            self.later(
                self._beats_arrive - self.now, self._to_scheduler, address, body, self.now + ttl
            )
            if confirmed:
                self._carry(confirmed)
        elif kind in ("scheduler", "node"):
            self._carry(self._to_scheduler, address, body, float("inf"))
        elif kind == "client":
            self._carry(self._to_client, body)
        else:
            for machine in self.machines.values() if kind == "workers" else [self.machines[name]]:
                self._carry(machine.receive, body)

    def stop_broker(self, wipe=False):
        self.broker_up = False
        if wipe:
            self._inbox.clear()

    def start_broker(self):
        if not self.broker_up:
            self.broker_up = True
            if self.host:
                self.host.connected()
                self._wake()
            for machine in self.machines.values():
                machine.reconnect()

    def _carry(self, action, *args):
        chance, weather = self.random.random, self.weather
        if chance() < weather.loss:
            return
        for _ in range(2 if chance() < weather.repeat else 1):
            slow = chance() < weather.delay
            self.later(self.random.expovariate(1 / 3) if slow else 0.002, action, *args)

    def _to_client(self, body):
        reply = codec.decode(body, AnyReply)
        assert self.replies.setdefault(reply.id, reply).type == reply.type

    def _to_scheduler(self, address, body, expires):
        self._inbox.append((Delivery(address, body, USER), expires))
        self.later(0.001, self._wake)

    # The scheduler. The world is its host's Outlet.

    def start_scheduler(self):
        if self.host is None:
            identity = Identity(f"run{next(self._order)}", 1, [USER])
            self.host = SchedulerHost(
                self.journal, self, self.settings, RebootPlan(), identity, None, self.clock()
            )
            self._wake()

    def kill_scheduler(self):
        self.host = None

    def clock(self):
        return Now(self.now, self.now)

    def publish(self, address, body, *, ttl=None, confirmed=None):
        if address.startswith("event."):
            self._announce(body, confirmed)
            return
        self.published.append((address, body))
        self.send(address, body, ttl, confirmed)

    def _announce(self, body, confirmed):
        if self.broker_up:
            self.announced.append(body)
            self.later(0.002, confirmed)

    def ack(self, delivery):
        pass

    def dead_letter(self, delivery, reason):
        self.dead_letters.append(reason)

    def _wake(self):
        if self.host is None:
            return
        if self.broker_up and self._inbox:
            batch = [delivery for delivery, expires in self._inbox if expires > self.now]
            self._inbox.clear()
            self.host.process(batch, self.clock())
        due = max(self.host.tick(self.clock()), self.now + 0.001)
        if self._tick_at is None or self._tick_at <= self.now + 1e-6 or due < self._tick_at:
            self._tick_at = due
            self.later(due - self.now, self._wake)

    # A user.

    def request(self, kind, **fields):
        """Sends it until it is answered, as the client does. Returns its id."""
        request = kind.model_validate({"id": f"r{next(self._order)}", "reply_to": "me", **fields})

        def send():
            if request.id not in self.replies:
                self.send(addresses.SCHEDULER, codec.encode(request))
                self.later(2, send)

        send()
        return request.id

    def ask(self, kind, **fields):
        request = self.request(kind, **fields)
        assert self.run(600, until=lambda: request in self.replies)
        return self.replies[request]
