"""Finds work that the scheduler could have placed, and did not.

It goes by what the jobs and nodes really have, and shares no code with a pass.
"""

from collections import Counter

from actors.model.demand import Tenant


def missed_placement(world):
    """A node and a job, if a task of that job waits though the node has room that it may use."""
    system = world.host.system
    if system.scheduler.needs_pass:
        return None
    nodes = list(system.nodes())
    demands = [
        demand
        for actor in map(system.live_job, world.journal.state.live_jobs())
        for step in actor.job.steps.values()
        if (demand := actor.demand(actor.job, step)).count
    ]
    waiting = {(demand.job, demand.step) for demand in demands}
    # A reservation excuses idle room only while its task waits, and only from what it binds.
    reserved = [
        r for key, r in system.scheduler.placer.reservations.by_step.items() if key in waiting
    ]
    for demand in demands:
        binding = [
            r
            for r in reserved
            if r.step.demand.priority >= demand.priority and r.step.key != (demand.job, demand.step)
        ]
        wanted = _holds(
            demand.needs.cpus, demand.needs.memory, demand.needs.gpus, demand.needs.resources
        )
        if not _pools_allow(world.settings.scheduling, nodes, demand.owner, wanted, binding):
            continue
        suitable = [n for n in nodes if _is_open(n) and _suits(world, n, demand, wanted)]
        for node in [n for n in suitable if n.record.name not in demand.last_resort] or suitable:
            name, used, offer = node.record.name, _used(node.live()), _offer(node)
            if name in demand.preparing or any(r.node == name for r in binding):
                continue
            if all(used[each] + n <= offer[each] for each, n in wanted.items() if each in offer):
                return name, demand.job
    return None


def _holds(cpus, memory, gpus, resources):
    built_in = Counter(max_tasks=min(cpus, 1), max_cpus=cpus, max_memory=memory, max_gpus=gpus)
    return built_in + Counter(dict(resources or ()))


def _used(assignments):
    return sum((_holds(p.cpus, p.memory, p.gpus, p.resources) for p in assignments), Counter())


def _offer(node):
    offer = node.record.offer
    built_in = {"max_cpus": offer.cpus, "max_memory": offer.memory, "max_gpus": offer.gpus}
    return built_in | offer.resources


def _is_open(node):
    record = node.record
    return record.state == "up" and record.checked and not record.drain and not record.removed


def _suits(world, node, demand, wanted):
    name, needs, offer = node.record.name, demand.needs, _offer(node)
    elsewhere = {"max_tasks", *world.settings.scheduling.resources}
    return (
        name in (needs.on_node or [name])
        and name not in {*needs.not_on_node, *demand.excluded}
        and set(needs.labels) <= node.record.offer.labels.items()
        and all(
            n <= offer[each] if each in offer else each in elsewhere for each, n in wanted.items()
        )
    )


def _pools_allow(settings, nodes, owner, wanted, binding):
    kept = {pool for reservation in binding for pool in reservation.draws}
    assignments = [assignment for node in nodes for assignment in node.live()]
    for name, amount in wanted.items():
        if name in settings.resources:
            pool, most, holders = (Tenant(), name), settings.resources[name], assignments
        else:
            pool, most = (
                (Tenant(owner), name.replace("max_", "#")),
                getattr(settings.of(owner), name, None),
            )
            holders = [assignment for assignment in assignments if assignment.owner == owner]
        if most is not None and (pool in kept or _used(holders)[name] + amount > most):
            return False
    return True
