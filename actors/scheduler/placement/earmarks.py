"""Remembers for which tasks room is being freed by preemption, and where."""

from collections.abc import Iterator

from actors.model.counting import add_count
from actors.model.demand import Capacity, Claim, StepKey


class Earmarks:
    """An *earmark* keeps a node's room for one task while preemptible tasks give way to it.

    Earmarks are not stored. After a restart or a failed commit they are made again from the
    victims' claims.
    """

    def __init__(self) -> None:
        self._tasks: dict[tuple[StepKey, str], int] = {}  # by step and node, the oldest first
        self.by_step: dict[StepKey, int] = {}  # the sums of `_tasks`
        self.by_node: dict[str, int] = {}  # the sums of `_tasks` and `in_setup`
        # By step and node, what the tasks will hold that have been granted their earmarked room,
        # and wait there for their job's node_setup. They have no earmark until that has ended.
        self.in_setup: dict[tuple[StepKey, str], list[Claim]] = {}

    def __len__(self) -> int:
        return len(self._tasks) + len(self.in_setup)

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

    def begin_setup(self, step: StepKey, node: str, claim: Claim) -> None:
        self.in_setup.setdefault((step, node), []).append(claim)
        add_count(self.by_node, node, 1)

    def end_setup(self, step: StepKey, node: str) -> None:
        """Gives the tasks that waited for the set-up their earmarks back."""
        tasks = len(self.in_setup.pop((step, node)))
        add_count(self.by_node, node, -tasks)
        self.add(step, node, tasks)

    def restore(self, announced: Capacity) -> None:
        """Gives an earmark on the node to each step that its tasks are already giving way to."""
        for claim in announced.claims.values():
            if claim.preempted_for and (claim.preempted_for, announced.node) not in self._tasks:
                self.add(claim.preempted_for, announced.node)
