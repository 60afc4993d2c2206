"""The grant stage: records what a pass gives out, and counts it against nodes, pools and users."""

from typing import NamedTuple

from actors.model.demand import Claim
from actors.scheduler.capacity import NodeCapacity
from actors.scheduler.fair_share import FairShare
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.queue import PendingStep

# Each step that is granted costs its job a launch and a write, so more are left to the next pass.
_MOST_STEPS = 256


class Decision(NamedTuple):
    """How many tasks of a step a pass has granted on one node."""

    step: PendingStep
    node: str
    tasks: int


def claim_for(step: PendingStep) -> Claim:
    """Returns what one task of the step will hold."""
    demand = step.demand
    reservation = demand.needs.reservation
    return Claim(demand.source, step.amounts, step.entry.max_duration, reservation=reservation)


class Grants:
    """What one pass has granted so far."""

    def __init__(self, context: PlacementContext, fair_share: FairShare) -> None:
        self._capacity, self._order, self._fair_share = context.capacity, context.order, fair_share
        self._tasks: dict[tuple[PendingStep, str], int] = {}  # by step and node
        self._tasks_by_step: dict[PendingStep, int] = {}  # the sums of `_tasks`
        self._steps_by_node: dict[str, list[PendingStep]] = {}  # a step appears once for each grant
        self._claims: dict[PendingStep, Claim] = {}  # what one task of each granted step holds

    @property
    def is_full(self) -> bool:
        return len(self._tasks_by_step) >= _MOST_STEPS

    def tasks_left(self, step: PendingStep) -> int:
        """Returns how many of the step's tasks still wait."""
        return step.demand.count - self._tasks_by_step.get(step, 0)

    def tasks_on(self, step: PendingStep, node: str) -> int:
        return self._tasks.get((step, node), 0)

    def steps_on(self, node: str) -> list[PendingStep]:
        return self._steps_by_node.get(node, [])

    def start(self, step: PendingStep, node: NodeCapacity) -> None:
        """Grants one task that can start at once, and moves its user back in the order."""
        cost = self._fair_share.cost(dict(step.amounts), node.announced.offer)
        self._order.charge(step.queue.member, cost)
        self.add(step, node, 1)

    def add(self, step: PendingStep, node: NodeCapacity, count: int) -> None:
        """Grants tasks without charging their user, as for a backlog."""
        if step not in self._claims:
            self._claims[step] = claim_for(step)
        self._capacity.allocate(node, self._claims[step], count)
        self._tasks[step, node.name] = self.tasks_on(step, node.name) + count
        self._tasks_by_step[step] = self._tasks_by_step.get(step, 0) + count
        self._steps_by_node.setdefault(node.name, []).append(step)

    def decisions(self) -> list[Decision]:
        return [Decision(step, node, tasks) for (step, node), tasks in self._tasks.items()]
