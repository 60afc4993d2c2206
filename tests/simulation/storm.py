"""One seeded run: users and faults at random, the promises checked throughout, then calm.

`python -m tests.simulation.storm FIRST LAST` runs a range of seeds.
"""

import json
import sys
from collections import Counter, defaultdict

from actors.host.system import ActorSystem
from actors.settings import RebootPlan
from broker.protocol import requests as rq
from broker.protocol.ids import Selector
from broker.protocol.states import Cause, State
from tests.simulation.idle import missed_placement
from tests.simulation.machine import Machine
from tests.simulation.world import Weather, World

_STORM_SECONDS = 40
_CALM_SECONDS = 900


class Broken(AssertionError):
    def __init__(self, what, task=None):
        super().__init__(what)
        self.task = task


class Storm:
    def __init__(self, seed):
        self.seed = seed
        self.world = world = World(seed)
        self.random = world.random
        self.processes = defaultdict(list)  # by task
        self.live = []
        self.steps = {}  # by request
        self.touched = set()  # jobs that a user has interfered with
        self.requests = []
        self.outages_only = seed % 4 == 0  # nothing that may cost an attempt
        for number in range(self.random.randint(1, 4)):
            Machine(world, f"n{number + 1}", self.random.randint(2, 4), self._on_start)

    def run(self):
        try:
            self._storm()
            self._calm()
            self._check_the_end()
        except Broken as broken:
            raise AssertionError(
                f"seed {self.seed}: {broken}\n{self._story(broken.task)}"
            ) from None
        return self

    # What happens.

    def _storm(self):
        world, chance = self.world, self.random.random
        world.weather = Weather(loss=chance() * 0.2, repeat=chance() * 0.2, delay=chance() * 0.2)
        world.after_each_step = self._check_now
        for action, most in ((self._submit, 8), (self._interfere, 14), (self._break_something, 6)):
            for _ in range(self.random.randint(1, most)):
                world.later(chance() * _STORM_SECONDS, action)
        world.run(_STORM_SECONDS)

    def _submit(self):
        pick = self.random.choice
        seconds = pick([0.005, 0.005, 0.3, 3, 25])
        size = pick([1, 3, 40 if seconds < 1 else 6])
        step = {
            "command": [
                str(seconds),
                pick("0001"),
                pick(["plain"] * 6 + ["stubborn"] * 3 + ["missing"]),
            ],
            "array": f"1-{size}{pick(['', '', '%2'])}",
            "cpus": pick([1, 1, 2]),
            "no_rerun": pick([False, False, True]),
            "time_limit": pick([None, None, None, 10]),
        }
        hooks = {
            name: [pick(["0.1", "2"]), "0"]
            for name in ("node_setup", "node_cleanup")
            if pick([0, 0, 1])
        }
        request = self.world.request(rq.Submit, job={"steps": [step], **hooks})
        self.steps[request] = step
        self.requests.append(request)

    def _interfere(self):
        pick, world = self.random.choice, self.world
        jobs = self._jobs()
        if not jobs:
            return
        job = pick(sorted(jobs))
        self.touched.add(job)
        target = pick([f"{job}", f"{job}", f"{job}_1", f"{job}_[1-3]"])
        kind, how = pick(
            [
                (rq.Cancel, {}),
                (rq.Cancel, {"force": True}),
                (rq.Cancel, {"let_run": True}),
                (rq.Finish, {}),
                (rq.Requeue, {}),
                (rq.Requeue, {}),
                (rq.HoldTasks, {}),
                (rq.Release, {}),
                (rq.Update, {"changes": {"time_limit": 2}}),
            ]
        )
        self.requests.append(world.request(kind, ids=[target], **how))

    def _break_something(self):
        world, pick = self.world, self.random.choice
        machine, seconds = pick(list(world.machines.values())), pick([0.1, 2, 8, 25])
        faults = [
            (world.kill_scheduler, world.start_scheduler),
            (lambda: world.stop_broker(wipe=pick([True, False])), world.start_broker),
        ]
        if not self.outages_only:
            drain = {"node": machine.name, "note": "-", "requeue": pick([True, False])}
            faults += [
                (machine.cut_off, lambda: machine.reconnect(mend=True)),
                (machine.cut_off, lambda: machine.reconnect(mend=True)),
                (machine.kill_worker, machine.start_worker),
                (machine.power_off, machine.start_worker),
                (lambda: self.requests.append(world.request(rq.Drain, **drain)), lambda: None),
            ]
        begin, end = pick(faults)
        begin()
        world.later(seconds, end)

    def _calm(self):
        world = self.world
        world.run(25)  # until every fault has healed
        world.weather = Weather()
        world.run(60, until=lambda: all(request in world.replies for request in self.requests))
        for name in world.machines:
            world.ask(rq.Resume, node=name)
        self._run_out()

    def _run_out(self):
        world = self.world
        deadline = world.now + _CALM_SECONDS
        while live := [job for job in world.journal.live_jobs() if not self._is_done_for(job)]:
            if world.now > deadline:
                raise Broken(f"job {live[0]} never ended", str(live[0]))
            world.run(5)
        world.run(10)

    def _is_done_for(self, job):
        """Whether it rightly waits for ever. Deals with its holds, as its owner would."""
        if self.world.journal.job(job).counts[State.HELD]:
            self.world.ask(rq.Cancel if self._is_hopeless(job) else rq.Release, ids=[str(job)])
            return False
        return self._is_blocked(job)

    def _is_hopeless(self, job):
        return "missing" in self._jobs()[job]["command"]

    def _is_blocked(self, job):
        return False

    # The promises.

    def _on_start(self, process):
        earlier = self.processes[process.task]
        if any(each.attempt == process.attempt for each in earlier):
            raise Broken(f"attempt {process.attempt} of {process.task} started twice", process.task)
        job = Selector.parse(process.task).job
        if earlier and job not in self.touched:
            if self.outages_only:
                raise Broken(f"an outage made {process.task} run again", process.task)
            if self._jobs().get(job, {}).get("no_rerun"):
                raise Broken(f"{process.task} ran twice despite no_rerun", process.task)
        earlier.append(process)
        self.live.append(process)

    def _check_now(self):
        self.live = [process for process in self.live if not process.dead]
        running, used = set(), Counter()
        for process in self.live:
            used[process.node] += process.cpus
            if used[process.node] > self.world.machines[process.node].cpus:
                raise Broken(f"{process.node} is over-committed", process.task)
            if process.runs:
                if process.task in running:
                    raise Broken(f"two attempts of {process.task} run at once", process.task)
                running.add(process.task)
        if self.world.host and self.random.random() < 0.1:
            self._check_no_cpu_idles()
            for process in filter(lambda each: each.runs and "node_" not in each.task, self.live):
                status = self._status(process.task)
                if status.node != process.node or status.attempt != process.attempt:
                    self._check_is_dying(process)
                elif status.state.ended and not status.abandoned:
                    raise Broken(f"{process.task} runs, though it is {status.state}", process.task)

    def _check_no_cpu_idles(self):
        if missed := missed_placement(self.world):
            raise Broken(f"{missed[0]} idles while a task waits", str(missed[1]))

    def _check_is_dying(self, process):
        keepers = self.world.machines[process.node].keepers.values()
        if next(each for each in keepers if each.process is process).custody.phase.name != "KILL":
            raise Broken(f"{process.task} runs, though the journal has let it go", process.task)

    def _check_the_end(self):
        world, jobs = self.world, self._jobs()
        if world.dead_letters:
            raise Broken(f"dead letters: {world.dead_letters}")
        if sorted(jobs) != list(range(1, self._submits() + 1)):
            raise Broken(f"{self._submits()} submits made the jobs {sorted(jobs)}")
        if self.live:
            raise Broken(f"{self.live[0].task} is still alive", self.live[0].task)
        rebuilt = ActorSystem(world.journal, world.settings, RebootPlan(), world.clock())
        for node in [*world.host.system.nodes(), *rebuilt.nodes()]:
            machine = world.machines[node.record.name]
            if (
                node.placements
                or machine.keepers
                or machine.actor.holdings.all
                or node.record.state != "up"
            ):
                raise Broken(f"{machine.name} is not empty and up: {node.placements}")
        announced = {json.loads(body)["seq"] for body in world.announced}
        if announced != set(range(1, world.journal.latest_event() + 1)):
            raise Broken("an event was not published")
        self._check_the_jobs()

    def _check_the_jobs(self):
        world = self.world
        for job, step in self._jobs().items():
            tasks = world.ask(rq.ListTasks, of=str(job)).tasks
            if Counter(task.state for task in tasks) != +Counter(world.journal.job(job).counts):
                raise Broken(f"the counts of job {job} are wrong", str(job))
            if job not in self.touched and "missing" not in step["command"]:
                for task in tasks:
                    self._check_result(task, step)

    def _check_result(self, task, step):
        if step["no_rerun"] and task.cause is Cause.NODE_LOST and not self.outages_only:
            return
        seconds, code, _ = step["command"]
        too_long = step["time_limit"] and float(seconds) > step["time_limit"]
        cause = Cause.TIME_LIMIT if too_long else Cause.EXIT_CODE if code == "1" else None
        counted = [each for each in self.processes[task.id] if each.attempt == task.attempt]
        right = (task.state, task.cause) == (State.FAILED if cause else State.FINISHED, cause)
        if not right or not counted or not (too_long or counted[0].completed):
            raise Broken(f"{task.id} has the wrong result: {task}", task.id)

    # Looking things up.

    def _jobs(self):
        replies = self.world.replies
        return {
            replies[request].job: step for request, step in self.steps.items() if request in replies
        }

    def _submits(self):
        return len(self.steps)

    def _status(self, task):
        chosen, journal = Selector.parse(task), self.world.journal
        position = chosen.indices.at(0) - 1 if chosen.indices else 0
        return next(iter(journal.runs(chosen.job, chosen.step, position)))[1]

    def _story(self, task):
        if task is None:
            return ""
        events = self.world.journal.job_events(Selector(Selector.parse(task).job), 0, 10_000)
        lines = [
            f"{e.at:9.3f} {e.kind} {e.subject} #{e.attempt} {e.node} {e.message}" for _, e in events
        ]
        return "\n".join(
            [*lines[-60:], *map(str, self.processes[task]), f"now {self.world.now:.3f}"]
        )


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        Storm(seed).run()
