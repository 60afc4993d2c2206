"""Goes through the waiting steps in their order, and skips in bulk those that a test refuses.

The main pass, the backlogs and `hopq why` all find their steps in this way, each with its own
`StepTest`. A branch of a member's tree gets its summary when a search has found nothing in it. From
then on one test of that summary skips the branch, so waiting work that cannot run costs nothing.
"""

import heapq
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Protocol

from actors.model.demand import MEMORY, Tenant
from actors.scheduler.placement import summaries
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.placement.order import OrderKey
from actors.scheduler.queue import Bound, PendingStep, Reach, ShapeQueue, Summary
from actors.scheduler.step_tree import Branch, QueueEntry, by_entry

# A look is one test of a step or a bound, and takes a few microseconds.
_LOOKS = 2_000
_LOOKS_FOR_EACH_MEMBER = 50
_NODES_IN_A_LOOK = 25  # for work that goes through the nodes


class OutOfLooks(Exception):
    """A walk has used up its budget, so there may be steps that it has not found."""


class SearchBudget:
    """How much more searching a part of a pass, or a listing's explanations, may do."""

    def __init__(self, context: PlacementContext) -> None:
        self.looks = _LOOKS + _LOOKS_FOR_EACH_MEMBER * len(context.demands.by_member)

    def look_at_nodes(self, count: int) -> None:
        self.looks -= 1 + count // _NODES_IN_A_LOOK


class StepTest(Protocol):
    """Says which steps a walk stops at. What it has once refused, it must go on refusing."""

    def may_want(self, member: Tenant, summary: Summary) -> bool:
        """Returns False only if `wants` would refuse every step that the summary covers."""

    def wants(self, step: PendingStep, bound: Bound) -> bool: ...


def bound_of(step: PendingStep, context: PlacementContext, budget: SearchBudget) -> Bound | None:
    """Returns what the step asks for, or None if waiting for room would not help it."""
    queue, entry, cache = step.queue, step.entry, context.filter_cache
    reach = queue.reach
    if reach is None or reach.version != cache.version:
        reach = queue.reach = _reach_of(queue, context, budget)
    if entry.memory > reach.most_memory:
        return None
    nodes = reach.eligible & cache.by_memory.at_least(entry.memory)
    nodes &= cache.with_time(queue.shape.needs, entry.max_duration)
    if not nodes:
        return None
    stay = context.reservations.stay(queue.priority, entry.max_duration)
    return Bound(
        queue.tenant, reach.amounts, entry.memory, stay, queue.priority, reach.eligible, nodes
    )


def _reach_of(queue: ShapeQueue, context: PlacementContext, budget: SearchBudget) -> Reach:
    cache, needs = context.filter_cache, queue.shape.needs
    budget.look_at_nodes(len(cache.bits))
    budget.looks -= len(needs.on_node) + len(needs.not_on_node)  # named nodes are judged singly
    eligible = cache.eligible(queue.shape)
    most = context.pools.memory_ceiling(queue.tenant, queue.amounts, eligible.most_memory)
    if context.barriers.find(queue.tenant, needs):
        most = -1
    amounts = tuple(each for each in queue.amounts if each[0] != MEMORY)
    return Reach(cache.version, amounts, eligible.mask, most)


@dataclass(slots=True)
class _Cursor:
    """How far a walk has come in one member's steps."""

    passed: PendingStep | None = None  # the last step that the walk's caller has finished with
    found: PendingStep | None = None  # the next step that the test wants; None until it is sought


class Walk:
    """Merges the members' trees, by a heap of groups that each have a heap of members.

    A member's place is that of the step that was found, or else a place that no further step of the
    member can be ahead of. So a tree is searched only when its turn has come. Likewise, a group is
    taken from the `Lineup` only when its turn may have come.

    With a `sweep`, the walk marks the branches that it has finished with, and skips those that an
    earlier walk has marked with the same object.
    """

    def __init__(
        self,
        context: PlacementContext,
        test: StepTest,
        budget: SearchBudget,
        sweep: object = None,
        *,
        with_full_projects: bool = False,
    ) -> None:
        self._context, self._test, self._budget = context, test, budget
        self._trees, self._version = context.demands.by_member, context.filter_cache.version
        self._sweep = sweep
        self._lineup = iter(context.lineup)
        self._next_in_line = next(self._lineup, None)
        self._cursors: dict[Tenant, _Cursor] = {}
        # The groups that have been taken, each with a heap of the members that may have more steps.
        self._members: dict[Tenant, list[tuple[OrderKey, Tenant]]] = {}
        self._groups: list[tuple[OrderKey, Tenant]] = []  # a heap of those with any such member
        # The last result. Its member and its group are off their heaps.
        self._current: PendingStep | None = None
        self._repeats = False
        for group in context.lineup.full_projects if with_full_projects else ():
            self._take(group)

    def next(self, before: tuple[float, ...] | None = None) -> PendingStep | None:
        """Returns the next step that the test wants, if its `OrderKey` is less than `before`.

        Raises OutOfLooks, after which the walk must not be used again.
        """
        if last := self._finish_current():
            self._put_back(last.queue.member)
        while (group := self._pop_group(before)) is not None:
            member = heapq.heappop(self._members[group])[1]
            cursor = self._cursors[member]
            if cursor.found:
                self._current = cursor.found
                return cursor.found
            after = cursor.passed.entry if cursor.passed else None
            cursor.found = self._search(member, self._trees[member].root, after)
            if cursor.found:
                self._put_back(member)
            else:
                self._push_group(group)
        return None

    def repeat(self) -> None:
        """Gives the last step another turn, at the place that its member has by then."""
        self._repeats = True

    def rewind(self, sweep: object) -> None:
        """Searches again from each member's last turn, because the test now wants more steps."""
        self._finish_current()
        self._sweep, self._groups = sweep, []
        for cursor in self._cursors.values():
            cursor.found = None
        for group in self._members:
            self._take(group)

    def bound_of(self, step: PendingStep) -> Bound | None:
        return bound_of(step, self._context, self._budget)

    def _finish_current(self) -> PendingStep | None:
        step, repeats = self._current, self._repeats
        self._current, self._repeats = None, False
        if step and not repeats:
            self._cursors[step.queue.member] = _Cursor(passed=step)
        return step

    def _pop_group(self, before: tuple[float, ...] | None) -> Tenant | None:
        groups = self._groups
        while (in_line := self._next_in_line) and (before is None or in_line[0] < before):
            if groups and groups[0] < in_line:
                break
            self._take(in_line[1])
            self._next_in_line = next(self._lineup, None)
        if groups and (before is None or groups[0][0] < before):
            return heapq.heappop(groups)[1]
        return None

    def _take(self, group: Tenant) -> None:
        members = self._context.demands.members[group]
        for member in members:
            self._cursors.setdefault(member, _Cursor())
        self._members[group] = sorted(map(self._place_of, members))
        self._push_group(group)

    def _put_back(self, member: Tenant) -> None:
        heapq.heappush(self._members[member.group], self._place_of(member))
        self._push_group(member.group)

    def _push_group(self, group: Tenant) -> None:
        if members := self._members[group]:
            key = self._context.order.among_groups(members[0][0], group)
            heapq.heappush(self._groups, (key, group))

    def _place_of(self, member: Tenant) -> tuple[OrderKey, Tenant]:
        cursor = self._cursors[member]
        step = cursor.found or cursor.passed or self._trees[member].first
        return self._context.order.within_group(step), member

    def _search(
        self, member: Tenant, branch: Branch[PendingStep, Summary], after: QueueEntry | None
    ) -> PendingStep | None:
        if self._sweep is not None and branch.searched_in is self._sweep:
            return None
        if summary := self._summary_of(branch):
            self._budget.looks -= len(summary.bounds)
            if not self._test.may_want(member, summary):
                return None
        steps, children = branch.steps, branch.children
        for child in children[bisect_left(children, after, key=by_entry) if after else 0 :]:
            if found := self._search(member, child, after):
                return found
        for step in steps[bisect_right(steps, after, key=by_entry) if after else 0 :]:
            self._budget.looks -= 1
            if (bound := self.bound_of(step)) and self._test.wants(step, bound):
                return step
        # As an advance reservation draws near, steps lose nodes that the summary still promises.
        if summary is None or branch.has_shrunk or self._context.filter_cache.table.calendar.coming:
            self._summarize(branch)
        if self._sweep is not None:
            branch.searched_in = self._sweep
        # The walk gives up only here, just after marking a branch, so a sweep always moves on.
        if self._budget.looks < 0:
            raise OutOfLooks
        return None

    def _summary_of(self, branch: Branch[PendingStep, Summary]) -> Summary | None:
        summary = branch.summary
        return summary if summary and summary.version == self._version else None

    def _summarize(self, branch: Branch[PendingStep, Summary]) -> None:
        if branch.steps:
            bounds = [(s.queue, bound) for s in branch.steps if (bound := self.bound_of(s))]
            branch.summary, branch.has_shrunk = summaries.of_steps(bounds, self._version), False
            return
        parts = [summary for child in branch.children if (summary := self._summary_of(child))]
        if len(parts) == len(branch.children):
            branch.summary, branch.has_shrunk = summaries.of_summaries(parts, self._version), False
