"""Finds what keeps a task waiting, whatever its place in the order.

`hopq why`, the warnings at submit and the metrics all start from this answer, so they agree. It
comes from the filter cache, and so costs no look at each node.
"""

from enum import Enum, auto
from typing import NamedTuple

from actors.model.demand import Needs, Tenant
from actors.scheduler.barriers import Barrier
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.pools import CLUSTER, Pool
from actors.scheduler.queue import TaskKind
from broker.protocol.states import Reason


class ObstacleKind(Enum):
    """The obstacles, in the order in which they are looked for."""

    BARRIER = auto()
    POOL_TOO_SMALL = auto()
    NO_SUITABLE_NODE = auto()
    NO_SUITABLE_RESERVED_NODE = auto()
    NO_NODES = auto()
    NO_AVAILABLE_NODE = auto()
    NO_NODE_HAS_TIME = auto()
    AT_LIMIT = auto()


class Obstacle(NamedTuple):
    """What keeps a task waiting, and the public reason that stands for it."""

    kind: ObstacleKind
    reason: Reason
    pool: Pool | None = None  # set if the obstacle is a pool
    barrier: Barrier | None = None


def lasting_obstacle(tenant: Tenant, needs: Needs, context: PlacementContext) -> Obstacle | None:
    """Returns an obstacle that the end of other tasks cannot remove. `tenant` must be resolved."""
    pools, cache = context.pools, context.filter_cache
    barrier = context.barriers.find(tenant, needs)
    if barrier and barrier.lifts_at is None:
        return Obstacle(ObstacleKind.BARRIER, barrier.reason, barrier=barrier)
    for pool in pools.too_small(pools.draws(tenant, needs.amounts)):
        reason = Reason.IMPOSSIBLE if pool[0] == CLUSTER else Reason.USER_LIMIT
        return Obstacle(ObstacleKind.POOL_TOO_SMALL, reason, pool)
    if needs.memory > cache.suitable(needs).most_memory and cache.table.traits:
        return Obstacle(ObstacleKind.NO_SUITABLE_NODE, Reason.IMPOSSIBLE)
    own = cache.table.calendar.coming.get(needs.reservation)
    if own and own.nodes and cache.suitable(needs).names.isdisjoint(own.nodes):
        return Obstacle(ObstacleKind.NO_SUITABLE_RESERVED_NODE, Reason.IMPOSSIBLE)
    return barrier and Obstacle(ObstacleKind.BARRIER, barrier.reason, barrier=barrier)


def find_obstacle(task: TaskKind, context: PlacementContext) -> Obstacle | None:
    """Returns the first obstacle, or None if the task waits only for its turn and for room."""
    pools, cache = context.pools, context.filter_cache
    tenant, needs = pools.resolve(task.tenant), task.shape.needs._replace(memory=task.memory)
    if obstacle := lasting_obstacle(tenant, needs, context):
        return obstacle
    if not cache.table.traits:
        return Obstacle(ObstacleKind.NO_NODES, Reason.NODES_UNAVAILABLE)
    nodes = cache.soon_eligible(task.shape).mask & cache.by_memory.at_least(task.memory)
    if not nodes:
        return Obstacle(ObstacleKind.NO_AVAILABLE_NODE, Reason.NODES_UNAVAILABLE)
    if not nodes & cache.with_time(needs, task.max_duration):
        return Obstacle(ObstacleKind.NO_NODE_HAS_TIME, Reason.NODES_UNAVAILABLE)
    for pool in pools.short(pools.draws(tenant, needs.amounts)):
        if pool[0] != CLUSTER:
            return Obstacle(ObstacleKind.AT_LIMIT, Reason.USER_LIMIT, pool)
    return None


def waits_for_calendar(task: TaskKind, context: PlacementContext) -> bool:
    """Says whether the task lacks a node only until an advance reservation begins or ends.

    That includes nodes that are down or drained, if the task could not use them even when up.
    """
    obstacle, cache = find_obstacle(task, context), context.filter_cache
    if obstacle is None or obstacle.reason is not Reason.NODES_UNAVAILABLE:
        return False
    if obstacle.kind is ObstacleKind.NO_AVAILABLE_NODE:
        needs = task.shape.needs
        suitable = cache.suitable(needs).mask & cache.by_memory.at_least(task.memory)
        return not suitable & cache.with_time(needs, task.max_duration)
    return obstacle.kind is not ObstacleKind.NO_NODES
