"""A simulated keeper: the real `Lifecycle`, driving one make-believe process.

A command is a list of words: seconds to run, exit code, and any of `stubborn` (ignores the stop
signal, and the warning signal), `unkillable` (outlasts a kill, as in a dead mount), `checkpoints`
(exits with its code a second after the warning signal) and `missing` (cannot be launched).
"""

import errno
from dataclasses import dataclass, field

from broker.protocol.attempts import Result, Start
from node_worker.actor.messages import AttemptDeclined, AttemptFrozen
from node_worker.keeper.errors import LaunchError
from node_worker.keeper.lifecycle import LIVE, Lifecycle, LifecyclePhase
from node_worker.keeper.usage_sampler import UsageSampler
from node_worker.pool import plans, recovery
from node_worker.settings import WorkerSettings

_SETTINGS = WorkerSettings.model_validate({"node": {"launch_timeout": 7}})
_NEVER = float("inf")
_UNKILLABLE_FOR = 5


@dataclass(eq=False)
class Process:
    """What really happened, which the checks trust over anything that an actor says."""

    task: str
    attempt: int
    node: str
    cpus: int
    left: float
    since: float | None  # None while it is frozen
    ending: tuple[int | None, int | None]
    dead: bool = False
    completed: bool = False
    signaled: bool = False
    signals: list[tuple[str, float]] = field(default_factory=list, repr=False)  # each with its time
    doomed: bool = False  # it has been sent SIGKILL, so it will run no more of its code
    unkillable: bool = False
    launching: bool = False  # it waits for a hung mount, and has yet to run any of its command
    hung_for: float = 0  # seconds, while it was launching and not frozen
    died: float = _NEVER
    started: float = 0
    ran: float = 0  # seconds, up to `since`
    memory: int = field(default=0, repr=False)
    gpus: tuple[str, ...] = field(default=(), repr=False)
    cpu_list: tuple[int, ...] = field(default=(), repr=False)
    resources: dict[str, int] = field(default_factory=dict, repr=False)
    item: str | None = field(default=None, repr=False)
    results: list | None = field(default=None, repr=False)  # HOPQ_RESULTS, as Upstream objects
    keeper: "Keeper" = field(default=None, repr=False)

    @property
    def runs(self):
        return not (self.dead or self.doomed) and self.since is not None

    @property
    def ends_at(self):
        return self.since + self.left if self.runs and not self.launching else _NEVER

    def halt(self, now):
        if self.since is not None:
            if self.launching:
                self.hung_for += now - self.since
            else:
                self.left -= now - self.since
            self.ran += now - self.since
            self.since = None


class Keeper:
    """Stands for a keeper and its record, for one attempt. `run` is the actor's effect."""

    def __init__(self, machine, run):
        self.machine, self.world, self.run = machine, machine.world, run
        env_less = run.launch if run.launch.env else run.launch.model_copy(update={"env": {}})
        self.plan, item = plans.plan(env_less, _SETTINGS, ""), run.item
        self.facts = {"seq": item.seq, "task": item.task, "attempt": item.attempt}
        self.lifecycle = self.process = self.result = self.ended = None
        self.gone = False  # the keeper has exited, and only its record is left
        self.unread = []  # orders that wait for the keeper's next turn
        self.lease = run.lease  # the latest lease that the keeper has read
        self._told_start = self._told_frozen = self._is_frozen = False
        self._due = _NEVER

    # The `ProcessControl` of its lifecycle.

    def spawn(self, role, variables):
        machine, item, holding = self.machine, self.run.item, self.plan["holding"]
        seconds, code, *self._traits = machine.script(item.task, item.attempt, self.plan["command"])
        if machine.disk_is_full:
            self.world.tally["launch on a full disk"] += 1
            error = LaunchError("the spool cannot be written", node_at_fault=True)
            raise error from OSError(errno.ENOSPC, "No space left on device")
        if machine.cannot_launch or "missing" in self._traits:
            self.world.tally["failed launch"] += 1
            self.world.witness.launch_failed(item.task)
            if machine.cannot_launch:
                raise LaunchError("cannot start a process", node_at_fault=True)
            raise LaunchError("no such program", 127)
        self.process = Process(
            item.task, item.attempt, machine.name, holding["cpus"],
            float(seconds), self.world.now, (int(code), None),
            started=self.world.now, memory=holding["memory"], gpus=tuple(self.run.gpus or ()),
            resources=holding["resources"], item=item.item, keeper=self,
            launching=machine.mount_hangs, cpu_list=tuple(self.run.cpu_list),
        )  # fmt: skip
        if name := holding["results"]:
            self.process.results = [*machine.results.get(name, ()), *(item.upstream or ())]
        machine.on_start(self.process)
        self.world.witness.started(self.process)
        self.world.tally["launch on a hung mount"] += machine.mount_hangs
        return None if machine.mount_hangs else 1

    def alive(self):
        return self.process is not None and not self.process.dead

    def pids(self):
        return [self.facts["seq"]] * self.alive()

    def signal(self, name, wake=False, only=None):
        self._note_signal()
        self.process.signals.append((name, self.world.now))
        if "checkpoints" in self._traits and name != self.plan["stop_signal"]:
            self._doom(self.process.ending, 1)
        elif not {"stubborn", "unkillable"}.intersection(self._traits):
            self._doom((None, 15), 0.001)

    def kill(self):
        if self.alive() and not self.process.doomed:
            self._note_signal()
            if stuck := "unkillable" in self._traits:
                self.world.tally["unkillable process"] += 1
                self.process.unkillable = True
            self._doom((None, 9), _UNKILLABLE_FOR if stuck else 0.001)

    def freeze(self):
        self._is_frozen = True
        self.process.halt(self.world.now)
        self.world.witness.frozen(self.process)

    def thaw(self):
        self._is_frozen = False
        self.process.since = self.world.now
        self._finish_launch()
        self.world.witness.thawed(self.process)

    def close_output(self, failed):
        return not (self.machine.mount_hangs and self.process)

    def _note_signal(self):
        if not self.process.signaled:
            self.process.signaled = True
            self.world.witness.signaled(self.process)

    def _doom(self, ending, seconds):
        process = self.process
        if not process.doomed:
            process.halt(self.world.now)
            process.doomed, process.ending = True, ending
            self.world.later(seconds, self._die)

    def _finish_launch(self):
        process = self.process
        if process.launching and process.runs and not self.machine.mount_hangs:
            process.halt(self.world.now)
            process.launching, process.since = False, self.world.now

    def _die(self):
        self.process.dead, self.process.died = True, self.world.now
        self.advance()

    # The keeper's loop.

    def obey(self, order):
        self.unread.append(order)
        self.advance()

    def advance(self):
        """Brings the process up to date, and gives the keeper a turn unless it is paused."""
        process, world = self.process, self.world
        if process:
            self._finish_launch()
            if world.now >= process.ends_at - 1e-9:
                process.halt(world.now)
                process.completed, process.dead, process.died = True, True, world.now
        due = _NEVER if self.gone or self.machine.keepers_wait else self._turn()
        if self.process:
            due = min(due, self.process.ends_at)
        if due < self._due:
            self._due = due
            world.later(max(due - world.now, 0) + 1e-6, self._ring, due)

    def _ring(self, due):
        if due == self._due:
            self._due = _NEVER
            self.advance()

    def _turn(self):
        """Does what a pass of the real keeper's loop does. Returns when the next is due."""
        machine, run = self.machine, self.run
        now = machine.now()
        if self.lifecycle is None:
            if now >= run.lease:
                self.gone = True
                del machine.keepers[run.item.seq]
                machine.hear(AttemptDeclined(run.item.seq))
                return _NEVER
            self.facts["started"] = machine.date()
            limit = run.item.time_limit or run.launch.step.time_limit
            self.lifecycle = Lifecycle(self.plan, limit, run.lease, self, now)
            self.sampler = UsageSampler(run.item.seq, now)
        due = self._step(now)
        while self.unread and not self.gone:
            order = self.unread.pop(0)
            self.lifecycle.obey(order, now)
            self.lease = max(self.lease, order.get("lease", 0))
            self._told_frozen &= not order.get("thaw")
            due = self._step(now)
        return _NEVER if self.gone else self.world.now + (due - now) / machine.clock.rate

    def _step(self, now):
        lifecycle, process = self.lifecycle, self.process
        if process and not (process.launching or lifecycle.has_started):
            lifecycle.launched(1)
        if process and process.dead:
            lifecycle.exited(1, *process.ending, now)
        due = lifecycle.advance(now)
        if lifecycle.phase is LifecyclePhase.DONE:
            self._finish(lifecycle.result)
            return due
        if lifecycle.has_started and not self._told_start:
            self._told_start = True
            self.machine.hear(Start(**self.facts))
        frozen = lifecycle.is_frozen
        if frozen and not self._told_frozen:
            self.machine.hear(AttemptFrozen(self.facts["seq"], lifecycle.frozen_at))
        self._told_frozen = frozen
        self._sample(now)
        return due

    def _sample(self, now):
        """The process keeps all its CPUs busy, and uses half of the memory that it asked for.

        This asks for no turn of its own, since every renewal of the lease gives the keeper one.
        """
        process = self.process
        if self.lifecycle.phase not in LIVE or process.dead:
            return
        ran = process.ran + (0 if process.since is None else self.world.now - process.since)
        if self.lifecycle.is_frozen:
            self.sampler.pause(now, ran * process.cpus)
        elif now >= self.sampler.due:
            memory = process.memory // 2
            line = self.sampler.sample(now, ran * process.cpus, memory, memory)
            self.machine.hear(recovery.sampled_from(line))

    def _finish(self, outcome):
        self.gone, self.ended = True, self.world.now
        if outcome.get("cause") == "launch_failed" and self.process:
            self.world.witness.launch_failed(self.process.task)
        ending = recovery.ending_from(self.facts | outcome | {"ended": self.machine.date()})
        if isinstance(ending, Result):
            self.result = ending
        else:  # a new worker ignores the record of an attempt that ran short
            del self.machine.keepers[self.facts["seq"]]
        self.machine.hear(ending)

    # Faults and recovery.

    def perish(self, why):
        """Kills the keeper and its process. An attempt with no record yet is declined."""
        if self.process:
            self.process.halt(self.world.now)
            self.process.dead = True
        if self.gone:
            return
        if self.lifecycle:
            self._finish({"cause": "node_lost", "error": why})
        else:
            self.gone = True
            del self.machine.keepers[self.facts["seq"]]
            self.machine.hear(AttemptDeclined(self.facts["seq"]))

    def suspend(self):
        if self.process:
            self.advance()
            self.process.halt(self.world.now)

    def wake(self):
        process = self.process
        if process and process.since is None and not (self._is_frozen or process.doomed):
            process.since = self.world.now
        self.advance()

    def recovered(self):
        """Returns the attempt that a new worker builds from the keeper's record and its hello."""
        start = {"facts": self.facts, "holding": self.plan["holding"], "gpus": self.run.gpus or ()}
        start["cpu_list"] = self.run.cpu_list
        if self.result:
            return recovery.ended_attempt(start, self.result)
        lifecycle = self.lifecycle
        hello = {
            "start": self.facts,
            "frozen": lifecycle.is_frozen,
            "frozen_at": lifecycle.frozen_at,
            "stopping": lifecycle.stopping,
            "forced": lifecycle.forced,
        }
        return recovery.running_attempt(start, hello)
