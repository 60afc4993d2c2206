"""A whole cluster in one process: the real actors, host and journal, on a seeded clock."""

import heapq
import itertools
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from actors.journal.interface import NotRead, NotStored
from actors.journal.storage import in_memory
from actors.model.effects import SaveSpec, SaveWork
from actors.model.journal_health import Space
from actors.model.messages import Now
from actors.model.settings import RebootPlan, SchedulerSettings
from actors.runtime.host import Identity, SchedulerHost
from broker.protocol import addresses, codec
from broker.protocol import requests as rq
from tests.simulation.broker import HEARTBEATS, LATENCY, REQUESTS, Broker, Link, Weather

USER = "user"
SETTINGS = SchedulerSettings.model_validate(
    {
        "liveness": {"heartbeat": 1, "suspect_after": 3, "lease": 6, "max_lost_after": 10},
        "stop": {"grace": 2},
    }
)


class Killed(BaseException):
    """`kill -9`, which nothing in the daemon can catch."""


@dataclass
class Fuse:
    """Kills a daemon when it comes to `point`, having passed it `skip` times."""

    point: str
    skip: int
    blown: Callable[[], None]

    def passes(self, point):
        if point == self.point:
            self.skip -= 1
            if self.skip < 0:
                raise Killed


@dataclass
class Clock:
    """One machine's."""

    rate: float = 1
    offset: float = 0

    def at(self, true_time):
        return true_time * self.rate + self.offset


class Witness:
    """Is told what really happens. A storm's checks take its place."""

    def committed(self, writes): ...
    def published(self, address, body): ...
    def acknowledged(self, delivery): ...
    def replied(self, reply): ...
    def started(self, process): ...
    def frozen(self, process): ...
    def thawed(self, process): ...
    def signaled(self, process): ...
    def launch_failed(self, task): ...
    def forgotten(self, keeper): ...


class _Reads:
    """One part of the journal as the host has it: any read may fail."""

    def __init__(self, world, part):
        self._world, self._part = world, part

    def __getattr__(self, name):
        world, part = self._world, self._part

        def read(*args, **how):
            if world.failing_reads and world.host and world.random.random() < world.failing_reads:
                world.tally["failed read"] += 1
                raise NotRead("disk I/O error")
            return getattr(getattr(world.journal, part), name)(*args, **how)

        setattr(self, name, read)
        return read


class _Disk(_Reads):
    """The journal as the host has it: a commit may fail, or be the host's last act."""

    def __init__(self, world):
        super().__init__(world, "state")
        self.state = self.maintenance = self
        self.history = _Reads(world, "history")
        self.accounting = _Reads(world, "accounting")

    def purge(self, *dates):
        return self._world.journal.maintenance.purge(*dates)

    def check_space(self):
        if (reserve := self._world.reserve) is None:
            return self._world.journal.maintenance.check_space()
        return Space(0, 0, reserve, is_full=True)

    def commit(self, writes):
        world = self._world
        world.passes("before a commit")
        if world.failing_commits and world.random.random() < world.failing_commits:
            world.tally["failed commit"] += 1
            raise NotStored("the disk is full")
        if world.reserve is not None and any(isinstance(w, SaveSpec) and w.bulk for w in writes):
            raise NotStored("the disk is full, and a new job may not draw on the reserve")
        world.journal.state.commit(writes)
        world.has_committed = True
        world.witness.committed(writes)
        world.passes("after a commit")
        if world.fuse and any(isinstance(each, SaveWork) and each.work for each in writes):
            world.passes("between slices")


class World:
    """The clock, the broker and the scheduler. Machines attach themselves."""

    def __init__(self, seed, settings=SETTINGS, epoch=0):
        self.random = random.Random(seed)
        self.settings = settings
        self.now = 1_000.0
        self.weather = Weather()
        self.tally = Counter()  # faults, by kind
        self.witness = Witness()
        self.after_each_step = lambda: None
        self.machines = {}
        self.published = []  # (address, body), by the scheduler
        self.announced = []  # the events that reached the broker
        self.dead_letters = []
        self.replies = {}
        self.about_the_past = set()  # the ids of the queries that name an attempt
        self.retried = ()  # the refusals that a user answers by asking again
        self.journal = in_memory("cluster")
        self.host = self.fuse = None
        self.own_clock = Clock()
        self.epoch = epoch  # how far the scheduler's wall clock is ahead of `own_clock`
        self.wrong_by = 0  # how far that wall clock has been set from there
        self._slept, self._asleep_since = 0, None
        self.paused = self.has_committed = False
        self.failing_commits = self.failing_reads = 0  # the chances
        self.reserve = None  # while the journal's disk is full, the share that is left of it
        self.turn_takes = 0.001  # the least time between two ticks, unless a message arrives
        self._agenda = []
        self._order = itertools.count()
        self._requests = itertools.count(1)
        self._wake_at = float("inf")
        self.broker = Broker(self)
        self.link = Link(self, (REQUESTS, HEARTBEATS), self._connected, self.rouse)
        self.start_scheduler()

    # Time.

    def later(self, seconds, action, *args):
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action, args))

    def run(self, seconds, until=None):
        end, agenda = self.now + seconds, self._agenda
        while agenda and agenda[0][0] <= end:
            self.now, _, action, args = heapq.heappop(agenda)
            action(*args)
            self.after_each_step()
            if until and until():
                return True
        self.now = end
        return False

    # The broker.

    def send(self, address, body, ttl=None, confirmed=None, link=None):
        self.broker.accept(address, body, ttl, confirmed, link)

    def sender_of(self, address, body):
        return USER

    def stop_broker(self, wipe=False):
        self.broker.stop(wipe)

    def start_broker(self):
        self.broker.start()

    # The scheduler. The world is its host's Outlet.

    def start_scheduler(self):
        if self.host is None:
            identity = Identity(f"run{next(self._order)}", 1, [USER])
            self.host = SchedulerHost(
                _Disk(self), self, self.settings, RebootPlan(), identity, None, self.clock()
            )
            self.link.open()
            self.rouse()

    def reload(self, settings):
        """Puts settings in force, as `hopq reload` does. Says whether the scheduler took them."""
        if self.host is None or self.paused or self._asleep_since is not None:
            return False
        before, self.settings = self.settings, settings  # a start would read the same file
        self.has_committed = False
        try:
            self.host.apply_settings(settings, RebootPlan(), USER, "reloaded", self.clock())
        except (NotRead, NotStored):
            self.settings = before
            return False
        except Killed:
            self._blow_fuse()
        self.rouse()
        return True

    def _blow_fuse(self):
        fuse, self.fuse = self.fuse, None
        self.kill_scheduler()
        fuse.blown()

    def kill_scheduler(self):
        self.host = None
        self.link.close()

    def _connected(self):
        self.host.connected()

    def clock(self):
        """Reads the clocks of the scheduler's machine. The steady one stops during a suspend."""
        awake_until = self.now if self._asleep_since is None else self._asleep_since
        steady = self.own_clock.at(awake_until - self._slept)
        return Now(steady, self.date(self.now) + self.wrong_by)

    def date(self, true_time):
        return self.own_clock.at(true_time) + self.epoch

    def suspend(self):
        self._asleep_since = self._asleep_since or self.now
        self.link.stalled = True

    def wake_up(self):
        if self._asleep_since is not None:
            self._slept += self.now - self._asleep_since
            self._asleep_since, self.link.stalled = None, False
            self.broker.flow()
            self.rouse()

    def passes(self, point):
        if self.fuse:
            self.fuse.passes(point)

    def publish(self, address, body, *, ttl=None, confirmed=None):
        if address.startswith("event."):
            self.passes("among the events")
            self._announce(body, confirmed)
            return
        self.published.append((address, body))
        self.witness.published(address, body)
        self.link.publish(address, body, ttl=ttl, confirmed=confirmed)
        if self.has_committed:
            self.passes("while publishing")

    def _announce(self, body, confirmed):
        link = self.link
        if link.is_open and link.sends and not self.broker.alarm:
            self.announced.append(body)
            if link.hears:
                self.later(LATENCY, confirmed)

    def ack(self, delivery):
        if self.has_committed:
            self.passes("before an ack")
        self.witness.acknowledged(delivery)
        self.link.ack(delivery)

    def dead_letter(self, delivery, reason):
        self.dead_letters.append(reason)
        self.link.ack(delivery)

    def rouse(self, seconds=0.001):
        if self.now + seconds < self._wake_at:
            self._wake_at = self.now + seconds
            self.later(seconds, self._wake)

    def _wake(self):
        if self.now < self._wake_at:
            return
        self._wake_at = float("inf")
        if self.host is None or self.paused or self._asleep_since is not None:
            return
        now, self.has_committed = self.clock(), False
        try:
            if batch := self.link.take():
                self.host.process(batch, now)
            due = self.host.tick(now)
        except Killed:
            self._blow_fuse()
        else:
            self.rouse(max((due - now.steady) / self.own_clock.rate + 1e-9, self.turn_takes))

    # A user.

    def request(self, kind, **fields):
        """Sends it until it is answered, as the client does. Returns its id."""
        usual = {"id": f"r{next(self._requests)}", "reply_to": "me"}
        request = kind.model_validate(usual | fields)
        body = codec.encode(request)

        def send():
            if request.id not in self.replies:
                self.send(addresses.SCHEDULER, body)
                self.later(2, send)

        if isinstance(request, rq.ListTasks) and request.attempt is not None:
            self.about_the_past.add(request.id)
        send()
        return request.id

    def submit_many(self, jobs, env):
        """Sends those that are still unanswered together, as the client does. Returns their ids."""
        submits = [rq.Submit(id=f"r{next(self._requests)}", job=job) for job in jobs]

        def send():
            if left := [each for each in submits if each.id not in self.replies]:
                message = rq.SubmitMany(
                    id=f"r{next(self._requests)}", reply_to="me", env=env, submits=left
                )
                self.send(addresses.SCHEDULER, codec.encode(message))
                self.later(2, send)

        send()
        return [each.id for each in submits]

    def ask(self, kind, **fields):
        request = self.request(kind, **fields)
        assert self.run(600, until=lambda: request in self.replies)
        return self.replies[request]

    def to_client(self, body):
        reply = codec.decode(body, rq.AnyReply)
        if getattr(reply, "code", None) not in self.retried:
            self.witness.replied(reply)
            self.replies.setdefault(reply.id, reply)
