"""One seeded run: users and faults at random, the promises checked throughout, then calm.

`python -m tests.simulation.storm FIRST LAST [--jobs N]` runs a range of seeds.
"""

import logging
import random
from contextlib import ExitStack
from functools import partial
from unittest import mock

from actors.job import task_table
from actors.model import work
from actors.model.records import DrainKind
from actors.model.settings import SchedulerSettings
from broker.protocol import requests as rq
from broker.protocol.ids import Selector
from broker.protocol.states import State
from tests.simulation.broker import Weather
from tests.simulation.faults import YEAR, Faults
from tests.simulation.ledger import Broken, Ledger
from tests.simulation.machine import Machine
from tests.simulation.promises.acknowledged import AcknowledgedSurvives
from tests.simulation.promises.attempts import NothingIsLeft, OneAttemptAtATime
from tests.simulation.promises.charges import ChargesAreTrue
from tests.simulation.promises.check import Check
from tests.simulation.promises.disks import OnlySubmitsNeedRoom
from tests.simulation.promises.drains import DrainsAreEarned
from tests.simulation.promises.graphs import GraphsAreFollowed, JobsEndRightly
from tests.simulation.promises.history import HistoryIsTrue
from tests.simulation.promises.progress import NothingHangs, OutagesLoseNothing
from tests.simulation.promises.resources import ResourcesAddUp
from tests.simulation.promises.revisions import RevisionsAreObeyed
from tests.simulation.promises.siblings import SiblingsAreSpared
from tests.simulation.promises.slices import WorkIsSliced
from tests.simulation.promises.transitions import TransitionsAreLegal
from tests.simulation.promises.truth import WhatIsToldIsTrue
from tests.simulation.promises.waiting import ConditionsAreKept, JobsBeginOnTime
from tests.simulation.users import Users
from tests.simulation.world import Clock, Witness, World

_STORM_SECONDS = 12
_CALM_SECONDS = 300
_DRIFT = 0.02
_EPOCH = 2 * YEAR  # leaves room to set a clock back
_CHECKS = (
    AcknowledgedSurvives, OneAttemptAtATime, NothingIsLeft, NothingHangs, OutagesLoseNothing,
    WhatIsToldIsTrue, SiblingsAreSpared, GraphsAreFollowed, JobsEndRightly, ResourcesAddUp,
    TransitionsAreLegal, JobsBeginOnTime, ConditionsAreKept, HistoryIsTrue, DrainsAreEarned,
    OnlySubmitsNeedRoom, WorkIsSliced, RevisionsAreObeyed, ChargesAreTrue,
)  # fmt: skip


class Storm(Witness):
    workflows = 0.4

    def __init__(self, seed, faults=()):
        """With `faults`, the storm has only faults of those kinds, and at least one of each."""
        self.seed = seed
        # Apart from the weather's, so that one message more or less leaves the plot as it was.
        self.random, users, fates = (random.Random(f"{seed} {part}") for part in range(3))
        pick, uniform = self.random.choice, self.random.uniform
        settings = {
            "liveness": {
                "heartbeat": 1,
                "suspect_after": 3,
                "lease": 8 if seed % 9 == 8 else 4,
                "max_lost_after": 1,
                "max_losses": pick([1, 3]),
            },
            "stop": {"grace": 1, "kill_timeout": 2},
            "launch": {"auto_release": pick([0, 2])},
        }
        self.world = world = World(seed, SchedulerSettings.model_validate(settings), _EPOCH)
        world.retried = ("not_stored", "not_read")
        world.own_clock.rate = uniform(1 - _DRIFT, 1 + _DRIFT)
        self.users = Users(world, users, self.workflows)
        for number in range(pick([1, 2, 2, 2, 3, 3, 4])):
            clock = Clock(uniform(1 - _DRIFT, 1 + _DRIFT), uniform(-900, 9_000))
            Machine(world, f"n{number + 1}", pick([3, 3, 4]), script=self.users.script, clock=clock)
        self.faults = Faults(world, fates, self.users)
        self.strikes = [self.faults.choose(seed % 5 == 0) for _ in range(self.random.randint(2, 5))]
        # With slices this small, ordinary requests are long work, and faults strike in its midst.
        self.is_sliced = seed % 4 == 2
        self._slice = pick([1, 8, 30, 120]) if self.is_sliced else work.SLICE
        if self.is_sliced:
            world.turn_takes = pick([0.001, 0.02])
            self.strikes[0] = pick([self.strikes[0], (Faults.scheduler_killed_in_long_work, 6)])
        if faults:
            lengths = [seconds for _, seconds in self.strikes] + [9] * len(faults)
            kinds = [*faults, *(pick(faults) for _ in self.strikes[len(faults) :])]
            self.strikes = list(zip(kinds, lengths, strict=False))
        self.ledger = Ledger(world, self.users)
        self._checks = [check(self) for check in _CHECKS]
        self._changed, self._stepped = self._all("changed"), self._all("stepped")
        for name in ("published", "acknowledged", "frozen", "thawed", "signaled", "forgotten"):
            setattr(self, name, self._all(name))
        world.witness, world.after_each_step = self, self._after_a_step
        self._broken = None

    def run(self):
        watcher, log = _BugWatcher(self._fail), logging.getLogger("hopq")
        log.addHandler(watcher)
        patches = ExitStack()
        observe = self._all("transition")
        patches.enter_context(mock.patch.object(task_table, "check_task_transition", observe))
        patches.enter_context(mock.patch.object(work, "SLICE", self._slice))
        try:
            self._storm()
            self._calm()
            self._all("at_the_end")()
            if self.seed % 8 == 1:
                self._revive()
            self._after_a_step()
        except Broken as broken:
            broken.args = (f"seed {self.seed}: {broken}\n{self._story(broken.about)}",)
            raise
        finally:
            patches.close()
            log.removeHandler(watcher)
        return self

    # What happens.

    def _storm(self):
        world, users, random = self.world, self.users, self.random
        chances = [random.choice([0, 0.05, 0.25]) for _ in range(3)]
        world.weather = Weather(*chances, backoff=1)
        plot = [(random.uniform(0, 1), users.submit)]
        if random.random() < 0.8:
            world.later(0.1, users.submit_endless)
        for action, count in (
            (users.submit, random.randint(0, 2)),
            (users.submit_watcher, random.choice([0, 0, 1])),
            (users.interfere, random.choice([0, 2, 4, 7])),
            (users.interfere_widely, random.choice([0, self.is_sliced, 1])),
            (users.submit_heavy, self.is_sliced and random.choice([0, 1])),
            (users.drain, random.choice([0, 0, 1])),
            (users.ask_why, 3),
            *((partial(self.faults.strike, *strike), 1) for strike in self.strikes),
        ):
            plot += [(self._moment(plot), action) for _ in range(count)]
        if self.seed % 10 == 8:  # just ahead of something else, which then meets backlogs
            for moment, _ in random.sample(plot, 2):
                plot.append((max(moment - random.uniform(0, 0.1), 0), users.submit_short_ones))
        if self.seed % 11 == 10:
            plot += [(self._moment(plot), users.revise) for _ in range(random.choice([3, 8]))]
        for _ in range(3 if self.seed % 7 == 3 else 0):
            reload = partial(self.faults.strike, Faults.settings_reloaded, random.choice([0.1, 2]))
            plot.append((self._moment(plot), reload))
        for moment, action in plot:
            world.later(moment, action)
        world.run(_STORM_SECONDS + 1)

    def _moment(self, plot):
        """Often within a few messages of something else, since that is where the races are."""
        if self.random.random() < 0.4:
            near = self.random.choice(plot)[0] + self.random.uniform(-0.004, 0.012)
            return min(max(near, 0), _STORM_SECONDS)
        return self.random.uniform(0, _STORM_SECONDS)

    def _calm(self):
        world, faults = self.world, self.faults
        if not faults.all_healed:
            world.run(_CALM_SECONDS, until=lambda: faults.all_healed)
        world.weather = Weather()
        for clone in faults.machines[len(world.machines) :]:
            clone.power_off()
        self.users.hurried = True
        for process in self.ledger.live():
            if process.left > 100:
                process.left = world.now - (process.since or world.now) + self.random.uniform(0, 1)
                process.keeper.advance()
        self._run_out()

    def _run_out(self):
        """With an administrator and owners who see to whatever is left to people."""
        world = self.world
        deadline = world.now + _CALM_SECONDS
        while trouble := self._tend():
            if world.now > deadline:
                raise Broken("P4", *trouble)
            world.run(0.5)

    def _tend(self):
        """What is still amiss, if anything."""
        world, users, ledger = self.world, self.users, self.ledger
        for request, wish in users.wishes.items():
            if request not in world.replies:
                return f"{wish} is never answered", wish.about
        if ledger.has_work:
            return "the work of a slice is never finished", None
        troubles = []
        for name, machine in world.machines.items():
            machine.start_worker()
            node = ledger.nodes.get(name)
            if node and node.drained not in (None, DrainKind.HEALTH) and not node.removed:
                users.resume(name)
            if not (node and node.is_open and machine.actor.lease.is_valid(machine.now())):
                troubles.append((f"{name} never comes back", name))
            elif machine.keepers or world.host.system.node(name).assignments:
                troubles.append((f"{name} never empties", name))
        for job, record in ledger.jobs.items():
            if record.state.ended:
                continue
            if record.counts[State.HELD]:
                hopeless = "missing" in users.specs[job]["steps"][0]["command"]
                users.act(rq.Cancel if hopeless else rq.Release, job)
            if record.counts[State.HELD] or not self._is_blocked(job):
                troubles.insert(0, (f"job {job} never ends", job))
        # Asking about the jobs has taken time, in which a task may have been launched.
        busy = (name for name, machine in world.machines.items() if machine.keepers)
        troubles += [(f"{name} never empties", name) for name in busy]
        troubles += [(f"{each.task} never dies", each.task) for each in ledger.live()]
        if len(set(world.announced)) < world.journal.history.latest_event():
            troubles.append(("an event is never published", None))
        return troubles[0] if troubles else None

    def _is_blocked(self, job):
        """By a parent that has ended the wrong way, or that is itself blocked."""
        record, parents = self.ledger.jobs[job], self.users.parents(job)
        settled = (self.ledger.jobs[p].state.ended or self._is_blocked(p) for p in parents)
        if record.state is not State.QUEUED or not parents or not any(settled):
            return False
        waiting = self.world.ask(rq.GetJob, job=job).job.waiting
        if waiting is None or waiting.reason not in ("dependency", "dependency_failed"):
            return False
        return waiting.reason == "dependency_failed" or any(map(self._is_blocked, parents))

    def _revive(self):
        """Mended and requeued, parents first, a workflow runs all that nobody has canceled."""
        users = self.users
        users.mended = True
        for job, spec in sorted(users.specs.items()):
            if "flaky" not in spec["steps"][0]["command"]:
                continue
            users.act(rq.Requeue, job)
            self._run_out()
            tasks = self.world.ask(rq.ListTasks, of=str(job)).tasks
            states = {task.state for task in tasks}
            has_excuse = State.CANCELED in states or bool(users.parents(job))
            has_excuse |= any(step.get("after_failure") for step in spec["steps"])
            still_failed = State.FAILED in states and not self._is_blocked(job)
            if still_failed or not (has_excuse or states == {State.FINISHED}):
                raise Broken("the right end", f"job {job} did not revive", job)

    # The world's Witness.

    def committed(self, writes):
        try:
            changes = self.ledger.committed(writes)
        except Broken as broken:
            self._fail(broken)
            return
        self._all("committed")(writes)
        for change in changes:
            self._changed(*change)

    def replied(self, reply):
        wish = self.users.wishes.get(reply.id)
        self._all("replied")(reply)
        if wish and reply.id not in self.world.replies and not isinstance(reply, rq.Refused):
            for each in (wish, *wish.others):
                each.answered = self.world.now
            if isinstance(reply, rq.Submitted) and not self._broken:
                self.users.hear_of(reply.job, reply.id)

    def started(self, process):
        self.ledger.started(process)
        self._all("started")(process)

    def launch_failed(self, task):
        self.ledger.failed_launches.add(task)

    def _all(self, name):
        """A verdict waits for the end of the step, since the host would take it for its own bug."""
        nothing = getattr(Check, name)
        methods = [getattr(c, name) for c in self._checks if getattr(type(c), name) is not nothing]

        def call(*args):
            try:
                for method in methods:
                    method(*args)
            except Broken as broken:
                self._fail(broken)

        return call

    def _fail(self, broken):
        self._broken = self._broken or broken

    def _after_a_step(self):
        self._stepped()
        if self._broken:
            raise self._broken

    def _story(self, about):
        journal, lines = self.world.journal, []
        if about in self.world.machines:
            events = journal.history.node_events(about, 0, 60, latest=True)
        elif about:
            job = Selector.parse(str(about)).job
            events = journal.history.job_events(Selector(job), 0, 10_000)
            events += [
                stored for stored in journal.history.events(0, 10_000) if not stored.event.job
            ]
            lines = [str(self.users.specs.get(job)), *map(str, self.users.about[job])]
        else:
            events = journal.history.events(0, 10_000)
        for _, e in sorted(events, key=lambda stored: stored.seq)[-60:]:
            facts = (e.kind, e.subject, e.attempt and f"#{e.attempt}", e.job and e.node, e.message)
            lines.append(f"{e.at - _EPOCH:9.3f} {' '.join(filter(None, facts))}")
        lines += map(str, self.ledger.processes.get(about, ()))
        lines += [f"{at:9.3f} fault: {what}" for at, what in self.faults.log]
        wall = self.world.clock().wall - _EPOCH
        now = f"now {self.world.now:.3f}, or {wall:.3f} on the events' clock"
        return "\n".join([*lines, now])


class _BugWatcher(logging.Handler):
    """The host survives its actors' bugs, and logs them with a traceback."""

    def __init__(self, fail):
        super().__init__(logging.ERROR)
        self._fail = fail

    def emit(self, record):
        if record.exc_info:
            self._fail(Broken("a bug", self.format(record)))


if __name__ == "__main__":
    from tests.simulation.runner import main

    main()
