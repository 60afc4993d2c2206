"""The rank stage: which of the nodes that pass the filters a task prefers.

A score is compared field by field, so an earlier field outweighs all later ones. The node with the
least score wins, and False is less than True. A tie goes to the node whose name sorts first.
"""

import math
from functools import lru_cache
from typing import NamedTuple

from actors.model.demand import CPUS, GPUS, Claim, Demand
from actors.scheduler.capacity import NodeCapacity
from actors.scheduler.placement import forecast
from actors.scheduler.queue import PendingStep


class NodeScore(NamedTuple):
    """How well a node suits a task that could start on it now."""

    failed_here: bool  # a task of this step failed on the node, and waits to be retried
    needs_setup: bool  # the job's node_setup has not run on the node
    reserved_for_another: bool
    strands_gpu: bool  # the task wants no GPU, and would take a CPU that a free GPU needs
    minus_free_cpus: int  # this spreads tasks over the nodes


# A pass scores every vacant node, and few scores differ. Finding a score in this cache takes a
# fraction of the time that building one does.
_shared_score = lru_cache(maxsize=4096)(NodeScore)


def score_node(demand: Demand, node: NodeCapacity, reserved_for_another: bool) -> NodeScore:
    """Scores a node for a task.

    Steps of one shape queue share their scores, so `same_preferences` must compare every field of
    the demand that is read here and is not part of the shape.
    """
    failed_here = node.name in demand.failed_here
    needs_setup = node.name not in demand.prepared
    strands_gpu = node.free[GPUS] > 0 and not demand.needs.gpus
    minus_free_cpus = -node.free[CPUS]
    return _shared_score(
        failed_here, needs_setup, reserved_for_another, strands_gpu, minus_free_cpus
    )


def same_preferences(one: Demand, other: Demand) -> bool:
    """Says whether two steps of one shape queue score the nodes alike."""
    return one.failed_here == other.failed_here and one.prepared == other.prepared


class ReservationScore(NamedTuple):
    """How well a node suits a task that has to wait for room on it."""

    latest_start: float  # by the time limits of the node's tasks; infinite if they do not tell
    likely_start: float  # a guess, which decides between nodes with no latest start
    is_a_move: bool  # the reservation is not on this node now
    needs_setup: bool
    minus_free_cpus: int
    node: str


def score_for_reservation(
    step: PendingStep, node: NodeCapacity, claims: list[Claim], current: str | None, now: float
) -> ReservationScore:
    """Scores a node for the step's reservation, which is now on the node `current`, if on any."""
    need = dict(step.amounts)
    latest = likely = forecast.latest_start(need, node.free, claims, now)
    if latest == math.inf:
        likely = forecast.likely_start(need, node.free, claims, now)
    return ReservationScore(
        latest_start=latest,
        likely_start=likely,
        is_a_move=node.name != current,
        needs_setup=node.name not in step.demand.prepared,
        minus_free_cpus=-node.free[CPUS],
        node=node.name,
    )
