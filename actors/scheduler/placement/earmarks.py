"""Remembers for which tasks room is being freed by preemption, and where."""

from collections.abc import Iterator

from actors.model.counting import add_count
from actors.model.demand import Capacity, StepKey


class Earmarks:
    """An *earmark* keeps a node's room for one task while preemptible tasks give way to it.

    Earmarks are not stored. After a restart they are made again from the victims' claims.
    """

    def __init__(self) -> None:
        self._tasks: dict[tuple[StepKey, str], int] = {}  # by step and node, the oldest first
        self.by_step: dict[StepKey, int] = {}  # these two are the sums of `_tasks`
        self.by_node: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[tuple[StepKey, str]]:
        """Yields the step and the node of each earmark, the oldest first. They may be changed."""
        return iter([where for where, tasks in self._tasks.items() for _ in range(tasks)])

    def nodes_of(self, step: StepKey) -> list[str]:
        return [node for each, node in self._tasks if each == step]

    def add(self, step: StepKey, node: str, tasks: int = 1) -> None:
        add_count(self._tasks, (step, node), tasks)
        add_count(self.by_step, step, tasks)
        add_count(self.by_node, node, tasks)

    def remove(self, step: StepKey, node: str) -> None:
        self.add(step, node, -1)

    def restore(self, first_announced: Capacity) -> None:
        """Gives an earmark to each step that the node's tasks are already giving way to."""
        steps = (claim.preempted_for for claim in first_announced.claims.values())
        for step in dict.fromkeys(filter(None, steps)):
            self.add(step, first_announced.node)
