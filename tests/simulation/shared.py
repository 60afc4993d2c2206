"""Seeded runs of a shared cluster, with partitions, projects, windows, preemption and faults.

`python -m tests.simulation.shared FIRST LAST [STRIDE]` runs a range of seeds.
"""

import logging
import random
import sys
import traceback
from collections import Counter
from datetime import UTC, datetime
from functools import partial
from unittest import mock

from actors.model.settings import SchedulerSettings
from actors.scheduler.placer import Placer
from broker.protocol import requests as rq
from tests.simulation import idle
from tests.simulation.crowd import GIB, Site
from tests.simulation.shared_checks import SharedChecks
from tests.simulation.world import SETTINGS, Weather

FULL_DISK = "the disk is full"  # what the scheduler logs when a commit is made to fail
_USERS = ("ann", "bob", "cy")
_BUSY_FOR = 60  # seconds in which users and faults act
_PATIENCE = 900
_NEW_YEAR = datetime(2031, 1, 1, tzinfo=UTC).timestamp()
_RECOVERY = 12  # seconds from the end of a fault until the scheduler must be placing again


class SharedCluster:
    """Users and administrators act at random for a minute. Then every job must come to its end.

    Odd seeds have faults. A flood of preemptible tasks goes on until all other work has ended.
    """

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        pick = self.random.choice
        nodes = [
            {
                "cpus": pick([2, 4, 6]),
                "memory": pick([4, 8]) * GIB,
                "gpus": pick([0, 0, 1, 2]),
                "labels": {"partition": pick(["a", "b"]), "rack": pick("xy")},
            }
            for _ in range(self.random.randint(2, 4))
        ]
        nodes[0]["labels"] = {"partition": "a", "rack": "x"}
        # Many rules would leave little to preempt, so some runs have few limits and windows.
        # In every fifth run nothing holds the floods back, and most tasks have to preempt.
        self._laxity, self._is_flooded = pick([1, 4]), seed % 5 == 4
        self._tables = self._fixed_settings()
        self._month_ends_at = 1_000 + pick([25, 50, 10**6])
        epoch = _NEW_YEAR - self._month_ends_at
        self.site = Site(*nodes, seed=seed, settings=self._some_settings(), epoch=epoch)
        self.site.stagger()
        self.world = self.site.world
        self.world.retried = ("not_stored",)
        self.checks = SharedChecks(self.world, seed, self._month_ends_at)
        self._jobs = []  # all but the flood
        self._healed_at = 0  # when the last fault so far ends
        self._canceled, self._windows = set(), []
        self._far_windows = []  # booked while the clock was far ahead

    def run(self):
        place = Placer.place

        def counted(placer, now):
            self.checks.note_pass()
            return place(placer, now)

        with mock.patch.object(Placer, "place", counted):
            floods = [self._begin_flood(), self._begin_flood()]
            if self._is_flooded:
                plain = {"command": ["5000", "0"], "array": "1-9999", "partition": "spare"}
                floods.append(self.site.reply_to("dee", plain).job)
            self._be_busy()
            self._lift_barriers()
            self._wait_for([job for job in self._jobs if not self._step_of(job).preemptible])
            for flood in floods:
                self._ask(rq.Cancel, flood)
            self._wait_for(self._jobs)
        self._check_endings()
        self.checks.require(not self.world.dead_letters, lambda: self.world.dead_letters)
        self.checks.raise_failure()
        return self.checks.tally + self.world.tally

    # Settings.

    def _fixed_settings(self):
        pick = self.random.choice
        return {
            "liveness": SETTINGS.liveness.model_dump() | {"max_losses": 99},
            "stop": {"grace": 2, "hook_timeout": 6},
            "scheduling": {
                "half_life": 20,
                "reserve_after": pick([0, 5]),
                "preempt_after": pick([0, 3, 10]),
                "preempt_grace": 3,
            },
            "partitions": {
                "a": {"default": True, "max_time": pick([None, 20])},
                "b": {"max_time": pick([None, 8, 20]), "users": pick([None, ["ann", "bob"]])},
                "rack": {"labels": {"rack": "x"}, "projects": pick([None, ["p"]])},
                "all": {"labels": {}},
                "spare": {"labels": {}, "preemptible": True},
            },
            "projects": {"p": {"users": ["ann", "bob"]}, "q": {"users": ["bob"]}},
        }

    def _some_settings(self, *, with_budgets=True):
        """Returns the fixed settings with new limits, weights and budgets. Every task fits them."""
        pick, tables = self.random.choice, self._tables

        def limits():
            some = [{"max_tasks": 1}, {"max_tasks": 3}, {"max_cpus": 4}, {"max_cpus": 6}]
            return pick([*some, {"max_gpus": 1}, {"max_memory": "4G"}, *[{}] * 9 * self._laxity])

        def share():
            return limits() | {"weight": pick([1, 1, 3])}

        def budget():
            some = [{"cpu_hours": 30 / 3600}, {"cpu_hours": 0.03}, {"gpu_hours": 5 / 3600}]
            return (
                pick(some + [{}] * 2 * self._laxity)
                if with_budgets and not self._is_flooded
                else {}
            )

        scheduling = {"resources": {"licence": pick([1, 2])}, "users": {u: share() for u in _USERS}}
        partitions = {
            name: table | {"per_user": limits(), "total": limits()}
            for name, table in tables["partitions"].items()
        }
        projects = {name: table | share() | budget() for name, table in tables["projects"].items()}
        return SchedulerSettings.model_validate(
            tables
            | {"scheduling": tables["scheduling"] | scheduling}
            | {"partitions": partitions, "projects": projects}
        )

    # The busy minute.

    def _begin_flood(self):
        pick = self.random.choice
        step = {
            "command": [str(pick([15, 5_000, 5_000])), "0", *pick([[], ["stubborn"]])],
            "array": pick(["1-2", "1-9999", "1-9999"]),
            "time_limit": pick([None, None, 20]),
            "partition": "spare",
            "cpus": pick([1, 1, 2, 3]),
            **pick([{}, {}, {"memory": "1G"}, {"resource": {"licence": 1}}, {"gpus": 1}]),
        }
        return self.site.reply_to(pick(_USERS), step).job

    def _be_busy(self):
        world, pick = self.world, self.random.choice
        acts = [self._submit] * 8 + [self._change] * 3 + [self._reload]
        acts += [self._submit] * 3 if self._is_flooded else [self._book] * (3 // self._laxity or 1)
        if self.seed % 2:
            acts += [self._break_something]
        if self.seed % 8 == 1:
            world.weather, self.checks.has_bad_weather = Weather(0.05, 0.05, 0.05), True
            self.checks.note_fault(_BUSY_FOR + 3 * _RECOVERY)
        end = world.now + _BUSY_FOR
        while world.now < end:
            pick(acts)()
            world.run(pick([0, 0.1, 1, 3, 6]))
        world.weather = Weather()
        world.run(max(self._healed_at - world.now, 0))

    def _submit(self):
        pick, user = self.random.choice, self.random.choice(_USERS)
        node, seconds = pick(self.site.nodes), pick([0.02, 1.5, 3, 3, 6, 12, 30])
        homes = [
            name
            for name in self.world.settings.partitions
            if idle.is_in_partition(node.offer, name, self.world.settings)
        ]
        step = {
            "command": [str(seconds), "0", *pick([[], ["stubborn"], ["checkpoints"]])],
            "array": f"1-{pick([1, 1, 2, 4]) if seconds > 1 else 40}",
            "cpus": min(pick([1, 1, 2, 3, 4]), node.cpus),
            "memory": pick([None, None, "1G", "3G"]),
            "gpus": min(pick([0, 1]), node.offer.gpus),
            "resource": {"licence": pick([0, 0, 0, 1])},
            "priority": pick([0, 0, 0, 5]),
            "time_limit": pick([None, 4, 8, 15]),
            "grace": pick([None, None, 5]),
            "warn_signal": pick([None, None, "USR1@2s"]),
            "partition": pick(homes),
            "project": pick([None, "q"]) if user == "bob" else None,
            "preemptible": pick([None, None, None, True]),
            "on_node": pick([None, None, None, [node.name]]),
            "reservation": pick([None, *self._windows[-1:]]) if user == "ann" else None,
        }
        hooks = pick([{}] * 5 + [{"node_setup": [str(pick([0.5, 5.9])), "0"]}])
        self.checks.note_request()
        reply = self.site.ask_as(user, rq.Submit, job={"steps": [step], **hooks})
        if isinstance(reply, rq.Submitted):
            self._jobs.append(reply.job)

    def _change(self):
        """A user cancels, requeues or updates a job. Some of the updates break a rule."""
        pick = self.random.choice
        if not (live := [job for job in self._jobs if not self._has_ended(job)]):
            return
        job = pick(live)
        changes = [
            {"time_limit": pick([5, 18, 60])},
            {"time_limit": pick([5, 18, 60])},
            {"partition": pick(["all", "spare"])},
            {"preemptible": pick([False, True])},
            {"priority": pick([0, 7])},
            {"cpus": 1},
        ]
        kind, how = pick(
            [
                (rq.Cancel, {"grace": pick([None, 30])}),
                (rq.Requeue, {"grace": pick([None, 30])}),
                *((rq.Update, {"changes": each}) for each in changes),
            ]
        )
        if kind is rq.Cancel:
            self._canceled.add(job)
        self._ask(kind, job, **how)

    def _ask(self, kind, job, **how):
        user = self.world.journal.state.job(job).owner
        if kind is not rq.Update:
            self.checks.stopped_by_users.add(job)
        self.checks.note_request(job)
        self.site.ask_as(user, kind, ids=[str(job)], **how)
        self.checks.note_request(job)

    def _book(self):
        pick = self.random.choice
        self.checks.note_request()
        if self._windows and not pick(range(4)):
            self.world.ask(rq.RemoveReservation, name=pick(self._windows))
            return
        self._windows.append(name := f"w{len(self._windows)}")
        nodes = [node.name for node in self.random.sample(self.site.nodes, pick([1, 2]))]
        whom = pick([{}, {}, {"users": ["ann"]}, {"projects": ["p"]}])
        self.site.reserve(
            name, pick([0, 8, 15, 25]), pick([5, 20]), pick([None, nodes, nodes]), **whom
        )
        if self.world.wrong_by > _PATIENCE:
            self._far_windows.append(name)

    def _reload(self):
        self.checks.note_request()
        self.checks.note_rules()
        self.world.reload(self._some_settings())

    def _break_something(self):
        world, pick, checks = self.world, self.random.choice, self.checks
        node, seconds, step = (
            pick(self.site.nodes),
            pick([0.1, 4, 15]),
            pick([-3600, -20, 20, 3600]),
        )

        def set_clock(by):
            world.wrong_by += by

        def fail_commits(chance):
            world.failing_commits = chance

        of_a_node = [
            (node.cut_off, partial(node.reconnect, mend=True)),
            (node.kill_worker, node.start_worker),
            (node.power_off, node.start_worker),
            (partial(node.pause, worker=True), node.resume),
            (partial(setattr, node, "mount_hangs", seconds < 7), node.mount_answers),
        ]
        outages = [
            (world.kill_scheduler, world.start_scheduler),
            (world.kill_scheduler, world.start_scheduler),
            (partial(fail_commits, pick([0.3, 1])), partial(fail_commits, 0)),
            (world.stop_broker, world.start_broker),
        ]
        # A clock that is set across the end of a month moves charges into the other month.
        steps = [(partial(set_clock, step), partial(set_clock, -step))] * 2
        fault = pick(of_a_node + outages + (steps if self._month_ends_at > 10**6 else []))
        is_restart = fault in outages[:2]
        if fault in of_a_node:
            checks.harmed.add(node.name)
        elif fault in outages and not is_restart:
            checks.harmed.update(world.machines)
        world.tally["fault"] += 1
        checks.note_fault(seconds + _RECOVERY, keeps_earmarks=is_restart and seconds < 1)
        self._healed_at = max(self._healed_at, world.now + seconds + 0.01)
        fault[0]()
        world.later(seconds, fault[1])

    # The end.

    def _lift_barriers(self):
        """Takes away what could hold a job for too long: budgets, and some reservations."""
        self.checks.note_rules()
        for name in self._far_windows:
            self.checks.note_request()
            self.world.ask(rq.RemoveReservation, name=name)
        assert self.world.reload(self._some_settings(with_budgets=False))
        for job in self._jobs:
            if self._step_of(job).reservation:
                self._ask(rq.Update, job, changes={"reservation": ""})

    def _step_of(self, job):
        return self.world.journal.state.step_specs(job)[""]

    def _has_ended(self, job):
        return self.world.journal.state.job(job).state.ended

    def _wait_for(self, jobs):
        world, deadline = self.world, self.world.now + _PATIENCE
        while left := [job for job in jobs if not self._has_ended(job)]:
            assert world.now < deadline, (
                f"seed {self.seed}: job {left[0]} starves: {self.site.why(left[0])}"
            )
            world.run(2)

    def _check_endings(self):
        """No job has retries, so a preemption that cost a retry would have ended its task."""
        for job in set(self._jobs) - self._canceled:
            for task in self.site.tasks(job):
                runs = self.site.ran[task.id]
                is_done = any(
                    process.completed or self.checks.ran_out_of_time(process) for process in runs
                )
                self.checks.require(is_done, lambda task=task: f"{task.id} was cut short: {task}")


def main(first, last, stride=1):
    logging.getLogger("hopq.scheduler").addFilter(lambda each: FULL_DISK not in each.getMessage())
    seeds, tally, failed = range(first, last + 1, stride), Counter(), []
    for seed in seeds:
        try:
            tally += SharedCluster(seed).run()
        except Exception as error:
            failed.append(seed)
            is_a_check = str(error).startswith("seed")
            print(error if is_a_check else f"seed {seed}: {traceback.format_exc()}", flush=True)
    for name, count in sorted(tally.items()):
        print(f"{count:12,} {name}")
    print(f"{len(seeds):,} seeds, {len(failed)} failed", *failed)
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
