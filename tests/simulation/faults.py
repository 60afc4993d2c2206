"""Every fault of a storm. Each method begins one, and returns what heals it."""

from functools import partial

from broker.protocol import requests as rq
from broker.protocol.node_messages import Heartbeat, Report
from node_worker.actor.effects import ForgetAttempts, RenewLease, StartProcesses, StopProcesses
from tests.simulation.broker import HEARTBEATS, REQUESTS
from tests.simulation.world import Fuse

YEAR = 365 * 86_400


def _around(effect):
    return f"before {effect.__name__}", f"after {effect.__name__}"


_SCHEDULER_POINTS = (
    "before a commit", "after a commit", "while publishing", "among the events", "before an ack",
)  # fmt: skip
# A worker's points name its effects. It commits through its keepers: `StartProcesses` writes a
# record, and `ForgetAttempts` deletes one.
_WORKER_POINTS = (
    *_around(StartProcesses), *_around(Report), *_around(ForgetAttempts),
    f"before {StopProcesses.__name__}", f"before {RenewLease.__name__}",
    f"after {Heartbeat.__name__}", "before an ack",
)  # fmt: skip


class Faults:
    def __init__(self, world, random, users):
        self.world, self.random, self.users = world, random, users
        self.machines = list(world.machines.values())  # with their clones
        self.harmed = set()  # the nodes that a fault has been aimed at
        self.broken = set()  # the nodes that have been unable to start any process
        self.outages = 0  # of the scheduler or the broker, going on now
        self.last_outage = world.now
        self.longest_lease = world.settings.liveness.lease
        self.dates_moved = False  # a wall clock has been set
        self.log = []
        self._healers = []

    def choose(self, outages_only):
        """A fault, and for how many seconds."""
        is_central = outages_only or self.random.random() < 0.35
        fault = self.random.choice(_OUTAGES + _OF_THE_HEAD if is_central else _OF_NODES)
        return fault, self.random.choice([0.1, 0.5, 2, 6, 9, 9, 13])

    def strike(self, fault, seconds):
        machine = None
        if fault in (*_OUTAGES, Faults.scheduler_killed_in_long_work):
            self.outages += 1
            heal = partial(self._end_outage, fault(self))
        elif fault in (*_OF_THE_HEAD, Faults.settings_reloaded):
            heal = fault(self)
        else:
            busy = [each for each in self.machines if each.actor and each.actor.attempts.running]
            machine = self.random.choice(self.machines + busy * 3)
            if fault not in _HARMLESS:
                self.harmed.add(machine.name)
            heal = fault(self, machine)
        kind, where = fault.__name__.replace("_", " "), f" on {machine.name}" if machine else ""
        self.world.tally[kind] += 1
        self.log.append((self.world.now, f"{kind}{where}, for {seconds} s"))
        self._healers.append(heal)
        self.world.later(seconds, self._heal, heal)

    @property
    def all_healed(self):
        return not self._healers

    def _heal(self, heal):
        self._healers.remove(heal)
        heal()

    def _end_outage(self, heal):
        heal()
        self.outages -= 1
        self.last_outage = self.world.now

    def _blown(self, who, point, restart):
        self.world.tally[f"{who} killed {point}"] += 1
        self.log.append((self.world.now, f"{who} killed {point}"))
        self.world.later(self.random.choice([0.05, 0.05, 1]), restart)

    # The scheduler and the broker.

    def scheduler_killed(self):
        self.world.kill_scheduler()
        return self.world.start_scheduler

    def scheduler_crash_loop(self, points=_SCHEDULER_POINTS):
        world, over = self.world, []

        def arm():
            world.start_scheduler()
            if not over:
                point = self.random.choice(points)
                blown = partial(self._blown, "scheduler", point, arm)
                world.fuse = Fuse(point, self.random.choice([0, 0, 1, 3]), blown)

        def heal():
            over.append(True)
            world.fuse = None
            world.start_scheduler()

        arm()
        return heal

    def scheduler_killed_in_long_work(self):
        return self.scheduler_crash_loop(["between slices"])

    def scheduler_paused(self):
        """Perhaps in a commit, so that what it has decided leaves late."""
        world = self.world
        world.link.stalled = True
        pause = partial(setattr, world, "paused", True)
        world.later(self.random.choice([0, 0.05]), pause)

        def heal():
            world.paused = world.link.stalled = False
            world.broker.flow()

        return heal

    def scheduler_partitioned(self):
        self.world.link.cut(**self.random.choice([{}, {"sends": True}, {"hears": True}]))
        return self.world.link.mend

    def scheduler_clock_set(self):
        self.world.kill_scheduler()
        self.world.own_clock.offset += self.random.choice([-5, 3600])
        self.dates_moved = True
        return self.world.start_scheduler

    def scheduler_clock_stepped(self, step=None):
        """The wall clock is wrong for a while. The scheduler goes on."""
        world, step = self.world, step or self.random.choice([-YEAR, -3600, -5, 5, 3600, YEAR])
        world.wrong_by += step
        self.dates_moved = True
        return lambda: setattr(world, "wrong_by", world.wrong_by - step)

    def scheduler_started_in_a_wrong_year(self):
        self.world.kill_scheduler()
        correct = self.scheduler_clock_stepped(self.random.choice([-YEAR, YEAR]))
        self.world.start_scheduler()
        return correct

    def scheduler_suspended(self):
        self.world.suspend()
        return self.world.wake_up

    def lease_changed(self):
        world = self.world
        world.kill_scheduler()
        lease = self.random.choice([3, 8] if world.settings.liveness.lease < 8 else [3])
        self.longest_lease = max(self.longest_lease, lease)
        liveness = world.settings.liveness.model_copy(update={"lease": float(lease)})
        world.settings = world.settings.model_copy(update={"liveness": liveness})
        return world.start_scheduler

    def settings_reloaded(self):
        """The scheduler actor is replaced, and again when the old value is put back."""
        world = self.world

        def reload(half_life):
            scheduling = world.settings.scheduling.model_copy(update={"half_life": half_life})
            if world.reload(world.settings.model_copy(update={"scheduling": scheduling})):
                world.tally["reload"] += 1

        usual = world.settings.scheduling.half_life
        reload(self.random.uniform(1, 100))
        return partial(reload, usual)

    def journal_full(self):
        """The scheduler goes on from its reserve. With little of that left, it places nothing."""
        self.world.reserve = self.random.choice([0.9, 0.9, 0.3])
        return partial(setattr, self.world, "reserve", None)

    def reads_failing(self):
        self.world.failing_reads = self.random.choice([0.05, 0.3, 1])
        return partial(setattr, self.world, "failing_reads", 0)

    def commits_failing(self):
        self.world.failing_commits = self.random.choice([0.3, 1])
        return partial(setattr, self.world, "failing_commits", 0)

    def broker_restarted(self):
        self.world.stop_broker()
        return self.world.start_broker

    def broker_wiped(self):
        self.world.stop_broker(wipe=True)
        return self.world.start_broker

    def broker_alarm(self):
        self.world.broker.alarm = True
        return self._flow_after(partial(setattr, self.world.broker, "alarm", False))

    def queue_stuck(self):
        stuck, queue = self.world.broker.stuck, self.random.choice([HEARTBEATS, REQUESTS])
        stuck.add(queue)
        return self._flow_after(partial(stuck.discard, queue))

    def _flow_after(self, clear):
        return lambda: (clear(), self.world.broker.flow())

    # A node.

    def partition(self, machine):
        machine.link.cut()
        return machine.link.mend

    def one_way_partition(self, machine):
        machine.link.cut(**self.random.choice([{"sends": True}, {"hears": True}]))
        return machine.link.mend

    def worsening_partition(self, machine):
        """Answers pile up while it is deaf, and reach it long after it was last heard."""
        machine.link.cut(sends=True)
        self.world.later(2, lambda: machine.link.hears or machine.link.cut())
        return machine.link.mend

    def connection_stalled(self, machine):
        machine.link.stalled = True
        return self._flow_after(partial(setattr, machine.link, "stalled", False))

    def worker_killed(self, machine):
        machine.kill_worker()
        return machine.start_worker

    def worker_crash_loop(self, machine):
        over = []

        def arm():
            machine.start_worker()
            if not over:
                point = self.random.choice(_WORKER_POINTS)
                blown = partial(self._blown, "worker", point, arm)
                machine.fuse = Fuse(point, self.random.choice([0, 0, 1, 2]), blown)

        def heal():
            over.append(True)
            machine.fuse = None
            machine.start_worker()

        arm()
        return heal

    def keepers_killed(self, machine):
        machine.kill_keepers()
        return lambda: None

    def reboot(self, machine):
        machine.power_off()
        return machine.start_worker

    def worker_paused(self, machine):
        machine.pause(worker=True)
        return machine.resume

    def keepers_paused(self, machine):
        machine.pause(keepers=True)
        return machine.resume

    def machine_paused(self, machine):
        machine.pause(worker=True, keepers=True)
        return machine.resume

    def launches_failing(self, machine):
        machine.cannot_launch = True
        self.broken.add(machine.name)
        return partial(setattr, machine, "cannot_launch", False)

    def mount_hung(self, machine):
        """Often the mount is one that all the nodes share."""
        machines = self.random.choice([[machine], self.machines[:]])
        for each in machines:
            each.mount_hangs = True
        return lambda: [each.mount_answers() for each in machines]

    def spool_full(self, machine):
        machine.fill_disk()
        return partial(setattr, machine, "disk_is_full", False)

    def node_clock_stepped(self, machine):
        step = self.random.choice([-150, 3600, YEAR])  # the world begins 1,000 s after 1970
        machine.wrong_by += step
        self.dates_moved = True
        return lambda: setattr(machine, "wrong_by", machine.wrong_by - step)

    def node_cloned(self, machine):
        """The clone gets the name's queue when the original loses its connection."""
        twin = machine.twin(same_spool=self.random.random() < 0.5)
        self.machines.append(twin)
        twin.start_worker()
        machine.link.cut()
        twin.link.retry()

        def heal():
            machine.link.mend()
            if self.random.random() < 0.5:
                twin.kill_worker()  # or it stays, and takes the name at its next chance

        return heal

    def node_removed(self, machine):
        self.users.send(rq.RemoveNode, machine.name, node=machine.name)
        return machine.start_worker


_OUTAGES = [
    Faults.scheduler_killed, Faults.scheduler_crash_loop, Faults.scheduler_crash_loop,
    Faults.scheduler_crash_loop, Faults.scheduler_paused, Faults.scheduler_partitioned,
    Faults.scheduler_clock_set, Faults.lease_changed, Faults.lease_changed, Faults.commits_failing,
    Faults.commits_failing, Faults.broker_restarted, Faults.broker_wiped, Faults.broker_alarm,
    Faults.queue_stuck, Faults.scheduler_suspended, Faults.scheduler_started_in_a_wrong_year,
    Faults.reads_failing,
]  # fmt: skip
# These are no outages, so they excuse no delay.
_OF_THE_HEAD = [Faults.scheduler_clock_stepped, Faults.journal_full] * 2
_OF_NODES = [
    Faults.partition, Faults.partition, Faults.one_way_partition, Faults.one_way_partition,
    Faults.connection_stalled, Faults.worker_killed, Faults.worker_crash_loop,
    Faults.worker_crash_loop, Faults.keepers_killed, Faults.reboot, Faults.worker_paused,
    Faults.keepers_paused, Faults.machine_paused, Faults.launches_failing, Faults.node_cloned,
    Faults.node_removed, Faults.worsening_partition, Faults.worsening_partition,
    Faults.node_cloned, Faults.spool_full, Faults.spool_full, Faults.node_clock_stepped,
    Faults.mount_hung, Faults.mount_hung,
]  # fmt: skip
# These excuse no loss of running work.
_HARMLESS = [Faults.mount_hung, Faults.spool_full, Faults.node_clock_stepped]
