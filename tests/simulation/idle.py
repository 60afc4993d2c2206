"""Finds work that the scheduler could have placed, or made room for, and did not.

It goes by what the jobs and nodes really have, and shares no code with a pass. It takes only two
things from the scheduler actor: which tasks have a reservation, and which have an earmark.
"""

import math
from collections import Counter
from typing import NamedTuple

from actors.model.demand import Tenant

LAUNCH_MARGIN = 2  # a task may start this many seconds after its grant
_LIMITS = ("max_tasks", "max_cpus", "max_memory", "max_gpus")


def missed_placement(world):
    """A node and a job, if a task of that job waits though the node has room that it may use."""
    if world.host.system.scheduler.needs_pass:
        return None
    room = Room(world)
    found = ((room.node_for(demand), demand.job) for demand in room.demands.values())
    return next((each for each in found if each[0]), None)


def holds(cpus, memory, gpus, resources):
    built_in = Counter(max_tasks=min(cpus, 1), max_cpus=cpus, max_memory=memory, max_gpus=gpus)
    return built_in + Counter(dict(resources or ()))


def limits_on(settings, user, project, partition):
    """Yields each limit on such a task: whose tasks it counts, what it counts, and the most."""
    for name, most in settings.scheduling.resources.items():
        yield Tenant(), name, most
    tables = {Tenant(user): settings.scheduling.of(user)}
    if project in settings.projects:
        tables[Tenant(project=project)] = settings.projects[project]
    if partition in settings.partitions:
        tables[Tenant(user, partition=partition)] = settings.partitions[partition].per_user
        tables[Tenant(partition=partition)] = settings.partitions[partition].total
    for scope, table in tables.items():
        for name in _LIMITS:
            if getattr(table, name) is not None:
                yield scope, name, getattr(table, name)


def is_within(tenant, scope):
    return all(wanted in ("", own) for own, wanted in zip(tenant, scope, strict=True))


def is_in_partition(offer, name, settings):
    labels = settings.partitions[name].labels
    return ({"partition": name} if labels is None else labels).items() <= offer.labels.items()


class Holder(NamedTuple):
    """An attempt on a node, or a waiting task for which room is earmarked there."""

    node: str
    tenant: Tenant
    amounts: Counter
    preemptible: bool = False
    leaving: bool = False  # it is being preempted
    earmark_of: tuple | None = None  # the job and the step

    @classmethod
    def of(cls, node, attempt):
        tenant = Tenant(attempt.owner, attempt.project, attempt.partition)
        amounts = holds(attempt.cpus, attempt.memory, attempt.gpus, attempt.resources)
        return cls(node, tenant, amounts, attempt.preemptible, bool(attempt.preempted_for))

    @classmethod
    def of_demand(cls, demand, node=""):
        return cls(node, demand.tenant, _wanted(demand), earmark_of=(demand.job, demand.step))


class Room:
    """The waiting steps, and whatever holds the room that they wait for, at one moment."""

    def __init__(self, world):
        system, self._settings = world.host.system, world.settings
        placer = system.scheduler.placer
        self._nodes = {node.record.name: node for node in system.nodes()}
        self._date = world.clock().wall
        self._windows = [w for w in world.journal.state.reservations() if w.end > self._date]
        self._setup_times = {}
        self.demands = {}
        for actor in map(system.live_job, world.journal.state.live_jobs()):
            spec = actor.job.spec
            self._setup_times[actor.job.record.id] = spec.hook_timeout if spec.node_setup else 0
            for step in actor.job.steps.values():
                if (demand := actor.demand(actor.job, step)).count:
                    self.demands[demand.job, demand.step] = demand
        # A reservation or an earmark excuses idle room only while its task waits.
        self._reserved = [r for k, r in placer.reservations.by_step.items() if k in self.demands]
        self.holders = [Holder.of(n, a) for n, node in self._nodes.items() for a in node.live()]
        earmarked = Counter()
        for key, node in placer.earmarks:
            earmarked[key] += 1
            if (demand := self.demands.get(key)) and earmarked[key] <= demand.count:
                self.holders.append(Holder.of_demand(demand, node))
        for (key, node), claims in placer.earmarks.in_setup.items():
            self._add_room_kept_in_setup(system.live_job(key[0]), key[1], node, len(claims))

    def _add_room_kept_in_setup(self, actor, step, node, tasks):
        if actor and (demand := actor.demand(actor.job, actor.job.steps[step])).preparing & {node}:
            wanted = _wanted(demand)
            beyond_setup = wanted - holds(demand.needs.cpus, demand.needs.memory, 0, ())
            for amounts in (beyond_setup, *[wanted] * (tasks - 1)):
                self.holders.append(Holder(node, demand.tenant, amounts))

    def node_for(self, demand, *, by_preemption=False):
        """Returns a node on which a task of the step could start now, if there is one."""
        key, wanted = (demand.job, demand.step), _wanted(demand)
        binding = [
            r
            for r in self._reserved
            if r.step.demand.priority >= demand.priority and r.step.key != key
        ]
        holders = [
            each
            for each in self.holders
            if each.earmark_of != key and not (by_preemption and self._can_be_stopped(each))
        ]
        kept = {pool for reservation in binding for pool in reservation.draws}
        for scope, name, most in limits_on(self._settings, *demand.tenant):
            is_kept = (scope, name.replace("max_", "#")) in kept
            if wanted[name] and (is_kept or _used_in(scope, name, holders) + wanted[name] > most):
                return None
        suitable = [name for name in self._nodes if self._suits(name, demand, wanted)]
        for name in [each for each in suitable if each not in demand.last_resort] or suitable:
            if name in demand.preparing or any(r.node == name for r in binding):
                continue
            if self._has_time(name, demand) and self._fits(name, wanted, holders):
                return name
        return None

    def could_stay(self, victim):
        """Says whether every earmarked task would get its room even if this victim ran on."""
        holders = [each for each in self.holders if not each.leaving]
        return self._fits(victim.node, victim.amounts, holders) and all(
            _used_in(scope, name, holders) + victim.amounts[name] <= most
            for scope, name, most in limits_on(self._settings, *victim.tenant)
            if victim.amounts[name]
        )

    def _can_be_stopped(self, holder):
        return holder.preemptible and self._nodes[holder.node].record.state == "up"

    def _fits(self, node, wanted, holders):
        offer = _offer(self._nodes[node])
        used = sum((each.amounts for each in holders if each.node == node), Counter())
        return all(used[each] + n <= offer[each] for each, n in wanted.items() if each in offer)

    def _suits(self, name, demand, wanted):
        record, needs, offer = self._nodes[name].record, demand.needs, _offer(self._nodes[name])
        is_open = record.state == "up" and record.checked and not (record.drain or record.removed)
        elsewhere = {"max_tasks", *self._settings.scheduling.resources}
        own = [w for w in self._windows if w.name == needs.reservation and w.begin <= self._date]
        return (
            is_open
            and name in (needs.on_node or [name])
            and name not in {*needs.not_on_node, *demand.excluded}
            and set(needs.labels) <= record.offer.labels.items()
            and (
                not needs.partition
                or is_in_partition(record.offer, needs.partition, self._settings)
            )
            and (not needs.reservation or any(name in (w.nodes or [name]) for w in own))
            and all(n <= offer[k] if k in offer else k in elsewhere for k, n in wanted.items())
        )

    def _has_time(self, node, demand):
        limit = max(demand.time_limit or math.inf, self._setup_times[demand.job])
        gone_by = self._date + LAUNCH_MARGIN + limit + demand.needs.grace
        return not any(
            w.begin < gone_by and node in (w.nodes or [node]) and w.name != demand.needs.reservation
            for w in self._windows
        )


def _wanted(demand):
    needs = demand.needs
    return holds(needs.cpus, needs.memory, needs.gpus, needs.resources)


def _used_in(scope, name, holders):
    return sum(each.amounts[name] for each in holders if is_within(each.tenant, scope))


def _offer(node):
    offer = node.record.offer
    built_in = {"max_cpus": offer.cpus, "max_memory": offer.memory, "max_gpus": offer.gpus}
    return built_in | offer.resources
