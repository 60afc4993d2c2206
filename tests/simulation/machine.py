"""A simulated node: the real worker actor and the real custody, over make-believe processes.

A command is a list of words: seconds to run, exit code, and any of `stubborn` (ignores the stop
signal) and `missing` (cannot be launched). `Machine.script` may vary it by task and attempt.
"""

from dataclasses import dataclass, field
from functools import partial

from broker.protocol import addresses, codec
from broker.protocol.attempts import Result, Start
from broker.protocol.node_messages import Heartbeat, Offer, Report, Session, ToWorker
from broker.protocol.upstream import FetchResults
from node_worker import plans
from node_worker.actor import WorkerActor
from node_worker.keeper.custody import Custody, LaunchError, Phase
from node_worker.messages import (
    Checked,
    Confirmed,
    Connected,
    DropResults,
    Forget,
    Frozen,
    Held,
    Join,
    KeeperOrder,
    Run,
    Tick,
    WriteResults,
)
from node_worker.messages import Phase as HeldPhase
from node_worker.settings import WorkerSettings

_SETTINGS = WorkerSettings()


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
    started: float = 0
    memory: int = 0
    gpus: tuple[str, ...] = ()
    resources: dict[str, int] = field(default_factory=dict)
    item: str | None = None
    results: list | None = None  # what HOPQ_RESULTS holds, as Upstream objects

    @property
    def runs(self):
        return not self.dead and self.since is not None


class Keeper:
    def __init__(self, machine, run):
        self.machine, self.world = machine, machine.world
        self.plan, item = plans.plan(run.launch, _SETTINGS, ""), run.item
        self.facts = {
            "seq": item.seq,
            "task": item.task,
            "attempt": item.attempt,
            "started": self.world.now,
        }
        self.run = run
        self.process = self.result = None
        self._told_start = self._told_frozen = False
        self._due = None
        limit = item.time_limit or run.launch.step.time_limit
        self.custody = Custody(self.plan, limit, run.lease, self, self.world.now)
        self.world.later(0, self.advance)

    # The Processes of its custody.

    def spawn(self, role, variables):
        item, holding = self.run.item, self.plan["holding"]
        seconds, code, *traits = self.machine.script(item.task, item.attempt, self.plan["command"])
        if "missing" in traits:
            raise LaunchError("no such program", 127)
        self._stubborn = "stubborn" in traits
        self.process = Process(
            item.task, item.attempt, self.machine.name, holding["cpus"],
            float(seconds), self.world.now, (int(code), None),
            started=self.world.now, memory=holding["memory"], gpus=tuple(self.run.gpus or ()),
            resources=holding["resources"], item=item.item,
        )  # fmt: skip
        if name := holding["results"]:
            self.process.results = [*self.machine.results[name], *(item.upstream or ())]
        self.machine.on_start(self.process)
        return 1

    def alive(self):
        return self.process is not None and not self.process.dead

    def pids(self):
        return [1] * self.alive()

    def signal(self, name, wake=False):
        if not self._stubborn:
            self._end_soon(15)

    def kill(self):
        self._end_soon(9)

    def freeze(self):
        self.process.left -= self.world.now - self.process.since
        self.process.since = None

    def thaw(self):
        self.process.since = self.world.now

    def _end_soon(self, signal):
        self.world.later(0.001, self._end, (None, signal))

    def _end(self, ending):
        if self.alive() and self.result is None:
            self.process.dead = True
            self.custody.exited(1, *ending, self.world.now)
            self.advance()

    # Its own loop.

    def obey(self, order):
        self.advance()
        if self.result:
            return
        custody, now = self.custody, self.world.now
        match order["op"]:
            case "renew":
                custody.renew(order["lease"], order["thaw"], now)
                self._told_frozen &= not order["thaw"]
            case "stop":
                custody.stop("canceled", order["reason"], order["force"], order["grace"], now)
            case "discard":
                custody.lose(order["why"], None, now)
            case "limit":
                custody.time_limit = order["time_limit"]
        self.advance()

    def advance(self):
        process, now = self.process, self.world.now
        if self.result:
            return
        if process and process.runs and now >= process.since + process.left - 1e-9:
            process.completed = True
            self._end(process.ending)
            return
        due = self.custody.advance(now)
        if self.custody.phase is Phase.DONE:
            self.result = Result(**self.facts, **self.custody.result, ended=now)
            self.machine.hear(self.result)
            return
        if self.custody.has_started and not self._told_start:
            self._told_start = True
            self.machine.hear(Start(**self.facts))
        frozen = self.custody.frozen_at is not None
        if frozen and not self._told_frozen:
            self.machine.hear(Frozen(self.facts["seq"]))
        self._told_frozen = frozen
        if process and process.runs:
            due = min(due, process.since + process.left)
        if due != self._due:
            self._due = due
            self.world.later(max(due - now, 0) + 1e-6, self.advance)

    def power_off(self):
        if self.result is None:
            if self.process:
                self.process.dead = True
            self.result = Result(
                **self.facts, ended=self.world.now, cause="node_lost", error="rebooted"
            )

    def held(self):
        facts, custody = self.facts, self.custody
        held = Held(facts["seq"], facts["task"], facts["attempt"], **self.plan["holding"])
        if self.result:
            held.phase, held.result = HeldPhase.ENDED, self.result
        else:
            held.phase, held.start = HeldPhase.RUNNING, Start(**facts)
            held.gpus = self.run.gpus or ()
            held.frozen, held.stopping, held.forced = (
                custody.frozen_at is not None,
                custody.stopping,
                custody.forced,
            )
        return held


class Machine:
    def __init__(
        self, world, name, cpus=2, on_start=lambda process: None,
        *, memory=2**30, gpus=0, resources=None, labels=None, script=None,
    ):  # fmt: skip
        self.offer = Offer(
            cpus=cpus, memory=memory, gpus=gpus, resources=resources or {}, labels=labels or {}
        )
        self.script = script or (lambda task, attempt, command: command)
        self.results = {}
        self.world, self.name, self.cpus, self.on_start = world, name, cpus, on_start
        self.keepers = {}
        self.actor = self._joined = self._tick_at = None
        self.connected = True
        self._boots = self._sessions = 0
        world.machines[name] = self
        self.start_worker()

    def start_worker(self):
        if self.actor is None:
            self._sessions += 1
            session = Session(
                spool=self.name,
                boot=str(self._boots),
                number=self._sessions,
                run=str(self.world.now),
            )
            recovered = [keeper.held() for keeper in self.keepers.values()]
            self.actor = WorkerActor(session, self.offer, 1, self._joined, recovered)
            self.results = {name: self.results[name] for name in self.actor.results.files}
            self._handle(self.actor, Checked(None))

    def kill_worker(self):
        self.actor = None

    def power_off(self):
        """The latest records were never synced, so some are lost."""
        self.actor = None
        self._boots += 1
        for seq, keeper in list(self.keepers.items()):
            keeper.power_off()
            if self.world.random.random() < 0.5:
                del self.keepers[seq]

    def cut_off(self):
        self.connected = False

    def reconnect(self, mend=False):
        self.connected |= mend
        if self.connected:
            self._handle(self.actor, Connected())

    def receive(self, body):
        if self.connected and self.world.broker_up:
            self._handle(self.actor, codec.decode(body, ToWorker))

    def hear(self, news):
        self.world.later(0, self._handle, self.actor, news)

    def _handle(self, actor, message):
        if actor is None or actor is not self.actor:
            return
        world = self.world
        for effect in actor.handle(message, world.now):
            if isinstance(effect, Run):
                self.keepers[effect.item.seq] = Keeper(self, effect)
            elif isinstance(effect, KeeperOrder):
                self.keepers[effect.seq].obey(plans.order(effect))
            elif isinstance(effect, Forget):
                for seq in effect.seqs:
                    del self.keepers[seq]
            elif isinstance(effect, Join):
                self._joined = effect
            elif isinstance(effect, WriteResults):
                before = [] if effect.first else self.results[effect.name]
                self.results[effect.name] = [*before, *effect.tasks]
            elif isinstance(effect, DropResults):
                del self.results[effect.name]
            elif isinstance(effect, Report | FetchResults) and self.connected:
                world.send(addresses.node(self.name), codec.encode(effect))
            elif isinstance(effect, Heartbeat) and self.connected:
                confirmed = partial(self._handle, actor, Confirmed(effect.number))
                ttl = world.settings.liveness.lease
                world.send(addresses.heartbeat(self.name), codec.encode(effect), ttl, confirmed)
        due = max(actor.next_tick(), world.now)
        if self._tick_at is None or self._tick_at[0] is not actor or due < self._tick_at[1]:
            self._tick_at = actor, due
            world.later(due - world.now + 1e-6, self._tick, self._tick_at)

    def _tick(self, planned):
        if planned is self._tick_at:
            self._tick_at = None
            self._handle(planned[0], Tick())
