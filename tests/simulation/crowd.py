"""A simulated cluster with several users, and seeded runs over random mixes of what they ask for.

`python -m tests.simulation.crowd FIRST LAST` runs a range of seeds.
"""

import json
import random
import sys
from collections import Counter, defaultdict

from actors.model.settings import SchedulerSettings
from broker.protocol import addresses
from broker.protocol import requests as rq
from broker.protocol.ids import Selector
from tests.simulation.idle import missed_placement
from tests.simulation.machine import Machine
from tests.simulation.stage import Stage
from tests.simulation.world import SETTINGS, Weather, World

GIB = 2**30
_PATIENCE = 400


class SharedWorld(World):
    """A request whose id is `alice-7` comes from alice."""

    def sender_of(self, address, body):
        if address == addresses.SCHEDULER and "-" in (request := json.loads(body)["id"]):
            return request.partition("-")[0]
        return super().sender_of(address, body)


class Site(Stage):
    """Each node is the keyword arguments of a `Machine`. The rest is `[scheduling]`.

    `settings`, if given, replaces all the settings. `epoch` is added to every wall clock.
    """

    def __init__(
        self, *nodes, seed=0, partitions=None, projects=None, settings=None, epoch=0, **scheduling
    ):
        given = SETTINGS.model_dump(exclude_unset=True) | {"scheduling": scheduling}
        given |= {"partitions": partitions or {}, "projects": projects or {}}
        self.world = SharedWorld(seed, settings or SchedulerSettings.model_validate(given), epoch)
        self.ran = defaultdict(list)
        self.started = []
        self.nodes = [
            Machine(self.world, f"n{n + 1}", on_start=self._on_start, **node)
            for n, node in enumerate(nodes)
        ]
        for node in self.nodes:
            node.wrong_by = epoch
        self._requests = 0
        self.world.run(2)

    def _on_start(self, process):
        self.ran[process.task].append(process)
        self.started.append(process)

    def ask_as(self, user, kind, **fields):
        self._requests += 1
        return self.world.ask(kind, id=f"{user}-{self._requests}", **fields)

    def reply_to(self, user, *steps):
        return self.ask_as(user, rq.Submit, job={"steps": steps})

    def refusal(self, user, **step):
        return self.reply_to(user, {"command": ["1", "0"], **step}).reason

    def update_as(self, user, target, **changes):
        """Returns why the update was refused, or None."""
        reply = self.ask_as(user, rq.Update, ids=[str(target)], changes=changes)
        return reply.reason if isinstance(reply, rq.Refused) else reply.outcomes[0].error

    def reserve(self, name, begins_in, duration, nodes=None, **whom):
        begin = self.world.clock().wall + begins_in
        terms = {"nodes": nodes, "begin": begin, "duration": duration, **whom}
        return self.world.ask(rq.AddReservation, name=name, **terms)

    def restart_with(self, **tables):
        given = self.world.settings.model_dump(exclude_unset=True) | tables
        self.world.settings = SchedulerSettings.model_validate(given)
        self.restart()

    def submit_as(self, user, seconds, **step):
        return self.reply_to(user, {"command": [str(seconds), "0"], **step}).job

    def stagger(self):
        """From now on tasks take 50% to 100% of their time, so that they do not end together."""
        for node in self.nodes:
            node.script = lambda task, attempt, words: [
                float(words[0]) * random.Random(task).uniform(0.5, 1),
                *words[1:],
            ]

    def running(self):
        return Counter(job_of(process) for process in self.started if process.runs)

    def start_of(self, job):
        return next((p.started for p in self.started if job_of(p) == job), None)

    def until_started(self, job, seconds):
        self.world.run(seconds, until=lambda: f"{job}_0" in self.ran or f"{job}_1" in self.ran)
        return self.start_of(job)

    def why(self, job):
        return self.job(job).waiting

    def shares(self):
        return {share.user: share for share in self.world.ask(rq.GetShares).users}

    def restart(self):
        self.world.kill_scheduler()
        self.world.start_scheduler()


def job_of(process):
    return Selector.parse(process.task).job


class Crowd:
    """Endless streams of small tasks, and among them jobs of all sizes, which must all finish."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        pick = self.random.choice
        nodes = [
            {
                "cpus": pick([2, 4, 6]),
                "memory": pick([4, 8]) * GIB,
                "gpus": pick([0, 0, 1, 2]),
                "resources": pick([{}, {"disk": 2}]),
                "labels": {"rack": pick("ab")},
            }
            for _ in range(self.random.randint(1, 3))
        ]
        limits = [{}, {}, {"max_tasks": 2}, {"max_cpus": 4}, {"max_gpus": 1}, {"max_memory": "4G"}]
        self.site = Site(
            *nodes,
            seed=seed,
            half_life=20,
            reserve_after=pick([0, 5]),
            resources={"licence": pick([1, 2, 3])},
            users={
                user: pick(limits) | {"weight": pick([1, 1, 2])}
                for user in ("ann", "bob", "cy", "flood", "torrent")
            },
        )
        self.site.stagger()
        self.world, self.settings = self.site.world, self.site.world.settings.scheduling
        self.owners, self.must_finish, self.live, self._seen = {}, [], [], 0

    def run(self):
        world, pick = self.world, self.random.choice
        world.after_each_step = self._check
        for user in pick([["flood"], ["flood", "torrent"]]):
            needs = pick([{}, {}, {"memory": "1G"}, {"resource": {"licence": 1}}])
            self._submit(user, 6, array="1-1000000", time_limit=pick([None, 7]), **needs)
        if self.seed % 2:
            world.weather = Weather(loss=0.05, repeat=0.05, delay=0.05)
            for _ in range(3):
                world.later(self.random.uniform(0, 25), self._break_something)
        for _ in range(self.random.randint(3, 7)):
            world.run(self.random.uniform(0, 5))
            user, step = pick(["ann", "bob", "cy"]), self._some_step()
            self.must_finish.append(self._submit(user, **step))
            if pick([False, True]):  # a smaller one in the same line
                smaller = step | {"memory": None, "time_limit": 9, "array": "1"}
                self.must_finish.append(self._submit(user, **smaller))
        world.weather = Weather()
        deadline = world.now + _PATIENCE
        while left := [
            job for job in self.must_finish if not world.journal.state.job(job).state.ended
        ]:
            self._require(
                world.now < deadline, lambda: f"job {left[0]} starves: {self.site.why(left[0])}"
            )
            world.run(5)
        self._require(not world.dead_letters, lambda: f"dead letters: {world.dead_letters}")

    def _submit(self, user, seconds, **step):
        job = self.site.submit_as(user, seconds, **step)
        self.owners[job] = user
        return job

    def _some_step(self):
        """Some node can run it, and every user's limits allow it."""
        pick, node = self.random.choice, self.random.choice(self.site.nodes)
        offer, seconds = node.offer, pick([0.01, 2, 8])
        resources = {"licence": pick([0, 0, 1, self.settings.resources["licence"]])}
        return {
            "seconds": seconds,
            "array": f"1-{pick([1, 1, 3]) if seconds > 1 else 20}",
            "cpus": min(pick([1, 2, 4]), offer.cpus),
            "memory": pick([None, None, "1G", "3G", "4G"]),
            "gpus": min(pick([0, 1]), offer.gpus),
            "resource": resources | {name: pick([0, 1, 2]) for name in offer.resources},
            "priority": pick([0, 0, 0, 5]),
            "time_limit": pick([None, 10, 30]),
            **pick([{}, {}, {"label": offer.labels}, {"on_node": [node.name]}]),
        }

    def _break_something(self):
        world, pick = self.world, self.random.choice
        machine = pick(self.site.nodes)
        begin, end = pick(
            [
                (world.kill_scheduler, world.start_scheduler),
                (machine.cut_off, lambda: machine.reconnect(mend=True)),
                (machine.kill_worker, machine.start_worker),
                (machine.power_off, machine.start_worker),
            ]
        )
        begin()
        world.later(pick([0.1, 4, 12]), end)

    def _require(self, holds, what):
        assert holds, f"seed {self.seed}: {what()}"

    def _check(self):
        started, world = self.site.started, self.world
        if len(started) > self._seen or world.random.random() < 0.03:
            self.live = [p for p in self.live + started[self._seen :] if not p.dead]
            self._seen = len(started)
            self._check_processes([process for process in self.live if process.runs])
            if world.host:
                self._check_assignments()
                missed = missed_placement(world)
                self._require(not missed, lambda: f"{missed[0]} idles while job {missed[1]} waits")

    def _check_processes(self, running):
        for node in self.site.nodes:
            here, offer = [p for p in running if p.node == node.name], node.offer
            devices = [gpu for process in here for gpu in process.gpus]
            fine = (
                sum(p.cpus for p in here) <= offer.cpus
                and sum(p.memory for p in here) <= offer.memory
                and len(set(devices)) == len(devices) <= offer.gpus
                and sum(p.resources.get("disk", 0) for p in here) <= offer.resources.get("disk", 0)
            )
            self._require(fine, lambda node=node: f"{node.name} is over-committed")
        licences = sum(process.resources.get("licence", 0) for process in running)
        self._require(
            licences <= self.settings.resources["licence"], lambda: "licences are over-committed"
        )
        for user in set(self.owners.values()):
            own = [p for p in running if self.owners.get(job_of(p)) == user]
            used = {
                "max_tasks": len(own),
                "max_cpus": sum(p.cpus for p in own),
                "max_memory": sum(p.memory for p in own),
                "max_gpus": sum(len(p.gpus) for p in own),
            }
            for key, most in self.settings.users[user]:
                fine = most is None or used.get(key, 0) <= most
                self._require(fine, lambda user=user, key=key: f"{user} is over their {key}")

    def _check_assignments(self):
        """The worker would make an excess wait, so this looks at what it was sent."""
        for node in self.world.host.system.nodes():
            offer, live = node.record.offer, node.live()
            fine = sum(p.gpus for p in live) <= offer.gpus and sum(
                (p.resources or {}).get("disk", 0) for p in live
            ) <= offer.resources.get("disk", 0)
            self._require(fine, lambda node=node: f"{node.record.name} was sent too much")


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        Crowd(seed).run()
