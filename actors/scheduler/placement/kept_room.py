"""Keeps the room that a preemption frees for the task that it was freed for.

`keep_room` runs before the main pass, which then sees only the room that no earmark needs.
"""

from collections import Counter

from actors.model.demand import CPUS, MEMORY, TASKS, Claim, StepKey, is_preemptible
from actors.scheduler.capacity import NodeCapacity
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.earmarks import Earmarks
from actors.scheduler.placement.filters import fits
from actors.scheduler.placement.grants import Grants, claim_for
from actors.scheduler.placement.walk import SearchBudget, bound_of
from actors.scheduler.queue import PendingStep
from broker.protocol.ids import SETUP_STEP

_HELD_BY_SETUP = (TASKS, CPUS, MEMORY)  # as much of each as one task of its step holds


def keep_room(context: PlacementContext, grants: Grants) -> None:
    """Grants the earmarked tasks that fit by now, and allocates the room of those that do not."""
    _keep_during_setups(context)
    earmarks, budget = context.earmarks, SearchBudget(context)
    held = Counter[StepKey]()
    for key, name in earmarks:
        step = context.demands.get(*key)
        if not (
            step and grants.tasks_left(step) > held[key] and _may_use(step, name, context, budget)
        ):
            earmarks.remove(key, name)
            continue
        node = context.capacity.nodes[name]
        # What the step's earlier earmarks hold of the pools goes to the first task that is ready.
        draws = context.pools.draws(step.queue.tenant, step.amounts)
        is_short = context.pools.short({pool: n * (1 - held[key]) for pool, n in draws.items()})
        if is_short or name in step.demand.preparing or not fits(step.amounts, node.free):
            held[key] += 1
            context.capacity.allocate(node, claim_for(step), 1)
            continue
        earmarks.remove(key, name)
        context.reservations.release(key)
        grants.start(step, node)
        keep_through_setup(step, name, earmarks)
    context.reservations.forget_outlooks()


def keep_through_setup(step: PendingStep, node: str, earmarks: Earmarks) -> None:
    """Goes on keeping an earmarked task's room, if its grant will only start a node_setup."""
    if step.demand.needs.setup_duration and node not in step.demand.prepared:
        earmarks.begin_setup(step.key, node, claim_for(step))


def _may_use(step: PendingStep, node: str, context: PlacementContext, budget: SearchBudget) -> bool:
    """Says whether the step may still preempt, and could run on the node once it has room."""
    if is_preemptible(step.queue.priority):
        return False
    if node in step.demand.preparing:  # it is judged again when the set-up has ended
        return node in context.filter_cache.soon_eligible(step.queue.shape).names
    bound = bound_of(step, context, budget)
    return bool(bound and bound.nodes & context.filter_cache.bits.get(node, 0))


def _keep_during_setups(context: PlacementContext) -> None:
    """Allocates the room of the tasks that wait for a node_setup, or earmarks it for them again.

    A set-up holds less than its tasks will. The victims would otherwise start again in the rest.
    """
    earmarks = context.earmarks
    for (key, name), claims in list(earmarks.in_setup.items()):
        node = context.capacity.nodes.get(name)
        if node and _is_setting_up(node, key):
            for claim in (_beyond_setup(claims[0]), *claims[1:]):
                context.capacity.allocate(node, claim, 1)
        else:
            earmarks.end_setup(key, name)


def _is_setting_up(node: NodeCapacity, step: StepKey) -> bool:
    return any(source.key == (step[0], SETUP_STEP) for source in node.announced.load)


def _beyond_setup(claim: Claim) -> Claim:
    return claim._replace(amounts=tuple(a for a in claim.amounts if a[0] not in _HELD_BY_SETUP))
