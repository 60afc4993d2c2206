"""The steps that wait for nodes, kept so that a pass never has to look at them all.

Each member's steps (see `Tenant`) are in one `StepTree`, in their order. A branch of the tree can
carry a `Summary` of what its steps ask for, and a search skips the branch if even that cannot be
met.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from actors.model.counting import add_count
from actors.model.demand import MEMORY, Amounts, Demand, Needs, StepKey, Tenant, is_preemptible
from actors.scheduler.step_tree import QueueEntry, StepTree
from broker.protocol.ids import JobId


class Shape(NamedTuple):
    """Everything but memory that decides which nodes a step may use. See `Demand` for the sets."""

    needs: Needs
    excluded: frozenset[str]
    preparing: frozenset[str]
    last_resort: frozenset[str]


class TaskKind(NamedTuple):
    """Everything that decides whether a task can be placed, apart from its place in the order."""

    tenant: Tenant  # as it was announced
    shape: Shape
    memory: int
    max_duration: float

    @classmethod
    def of(cls, demand: Demand) -> "TaskKind":
        return cls(demand.tenant, shape_of(demand), demand.needs.memory, demand.max_duration)


def shape_of(demand: Demand) -> Shape:
    # A last resort is used only when no other node will do, and that depends on memory. So the
    # shape of such a step keeps its memory.
    needs = without_size(demand.needs, keep_memory=bool(demand.last_resort))
    return Shape(needs, demand.excluded, demand.preparing, demand.last_resort)


@lru_cache(maxsize=4096)
def without_size(needs: Needs, keep_memory: bool = False) -> Needs:
    return needs._replace(memory=needs.memory if keep_memory else 0, grace=0)


class Reach(NamedTuple):
    """What the steps of a shape queue could ever get, with one version of the `NodeTable`."""

    version: int
    amounts: Amounts  # all but memory
    eligible: int  # a mask of nodes
    most_memory: float  # negative if no step of the queue could run


class ShapeQueue:
    """What one tenant's waiting steps of one priority and shape have in common."""

    __slots__ = ("amounts", "length", "member", "priority", "reach", "shape", "tenant")

    def __init__(self, tenant: Tenant, priority: int, shape: Shape) -> None:
        self.tenant, self.priority, self.shape = tenant, priority, shape  # the tenant is resolved
        self.member = tenant.member
        self.amounts = shape.needs.amounts  # every task in the queue takes at least this
        self.length = 0  # the number of steps
        self.reach: Reach | None = None  # cached by `Walk`


class Bound(NamedTuple):
    """The least that any of some steps asks for. If that cannot be met, none of them can start."""

    tenant: Tenant  # without a partition, if the steps are in several
    amounts: Amounts  # all but memory
    memory: int
    duration: float  # for which it keeps other tasks from its room; see `Reservations.stay`
    priority: int  # the highest
    eligible: int  # a mask of the nodes that are eligible for any of the steps, whatever its memory
    nodes: int  # those of them that also have enough memory when they are empty
    is_mixed: bool = False  # some of the steps draw on pools that the other fields do not name

    @property
    def in_all(self) -> Amounts:
        return (*self.amounts, (MEMORY, self.memory)) if self.memory else self.amounts


class Summary(NamedTuple):
    """What the steps of one branch ask for. See `placement/summaries.py`."""

    version: int  # of the `NodeTable` for which it holds
    bounds: tuple[Bound, ...]  # each step is covered by one of these
    queues: dict[ShapeQueue, int] | None  # each queue's least memory; None if there are too many
    eligible: int  # the union of the bounds' masks of that name


@dataclass(slots=True, eq=False)
class PendingStep:
    """A step that has tasks waiting for a node. Only its demand's count ever changes."""

    demand: Demand
    queue: ShapeQueue
    entry: QueueEntry
    amounts: Amounts  # what one task takes
    since: float  # when the step began to wait, on the steady clock
    unforeseeable: bool = False  # it was refused a reservation because no start could be foreseen

    @property
    def key(self) -> StepKey:
        return self.entry.job, self.entry.step

    @property
    def kind(self) -> TaskKind:
        entry = self.entry
        return TaskKind(self.demand.tenant, self.queue.shape, entry.memory, entry.max_duration)


_all_but_count = attrgetter(*(each.name for each in fields(Demand) if each.name != "count"))


class DemandQueue:
    """All and only the steps whose latest demand has a count above zero.

    `resolve` returns the tenant whose rules apply to a demand's tenant.
    """

    def __init__(self, resolve: Callable[[Tenant], Tenant]) -> None:
        self._resolve = resolve
        self._by_job: dict[JobId, dict[str, PendingStep]] = {}
        # Every step is in its member's tree. A member with no steps has no tree.
        self.by_member: dict[Tenant, StepTree[PendingStep, Summary]] = {}
        # The keys of `by_member`, as an ordered set for each group. None is empty.
        self.members: dict[Tenant, dict[Tenant, None]] = {}
        # The groups whose steps have changed since the `Lineup` last cleared this.
        self.changed_groups: set[Tenant] = set()
        # Every step belongs to exactly one of these, by tenant, priority and shape. None is empty.
        self.shape_queues: dict[tuple[Tenant, int, Shape], ShapeQueue] = {}
        # All and only the steps that have excluded nodes, as an ordered set. New steps come first.
        self.with_exclusions: OrderedDict[PendingStep, None] = OrderedDict()
        # All and only the steps that have backlog nodes, and need no GPU or named resource.
        self.wanting_backlog: set[PendingStep] = set()
        # The sums of the demands' counts, for each member and for each partition; no zeros.
        self.tasks_by_member: dict[Tenant, int] = {}
        self.tasks_by_partition: dict[str, int] = {}
        self.not_preemptible = 0  # the same sum for the steps that may preempt others

    def get(self, job: JobId, step: str) -> PendingStep | None:
        steps = self._by_job.get(job)
        return steps.get(step) if steps else None

    def demands(self, job: JobId) -> dict[str, Demand]:
        """Returns the job's demands, by the name of the step."""
        return {name: step.demand for name, step in self._by_job.get(job, {}).items()}

    def jobs_by_tenant(self) -> dict[Tenant, set[JobId]]:
        """Returns the jobs that wait, by each tenant as it was announced. It reads every step."""
        found = defaultdict[Tenant, set[JobId]](set)
        for job, steps in self._by_job.items():
            for step in steps.values():
                found[step.demand.tenant].add(job)
        return found

    def update(self, demand: Demand, now: float) -> None:
        """Replaces a step's demand. A count of zero takes the step out of the queue."""
        old = self.get(demand.job, demand.step)
        if old and demand.count and _all_but_count(old.demand) == _all_but_count(demand):
            self._count(old.queue, demand.count - old.demand.count)
            old.demand = demand
            self.by_member[old.queue.member].reopen(old)
            return
        if old:
            self._remove(old)
        if demand.count:
            step = self._add(demand, now)
            if old:
                step.since, step.unforeseeable = old.since, old.unforeseeable

    def withdraw(self, job: JobId) -> None:
        for step in list(self._by_job.get(job, {}).values()):
            self._remove(step)

    def _count(self, queue: ShapeQueue, tasks: int) -> None:
        add_count(self.tasks_by_member, queue.member, tasks)
        add_count(self.tasks_by_partition, queue.tenant.partition, tasks)
        self.not_preemptible += 0 if is_preemptible(queue.priority) else tasks
        self.changed_groups.add(queue.member.group)

    def _add(self, demand: Demand, now: float) -> PendingStep:
        needs, key = demand.needs, (self._resolve(demand.tenant), demand.priority, shape_of(demand))
        queue = self.shape_queues.get(key) or self.shape_queues.setdefault(key, ShapeQueue(*key))
        queue.length += 1
        place = -demand.priority, demand.job, demand.order, demand.step
        entry = QueueEntry(*place, needs.memory, demand.max_duration)
        step = PendingStep(demand, queue, entry, needs.amounts, now)
        if tree := self.by_member.get(queue.member):
            tree.add(step)
        else:
            self.by_member[queue.member] = StepTree(step)
            self.members.setdefault(queue.member.group, {})[queue.member] = None
        self._by_job.setdefault(demand.job, {})[demand.step] = step
        self._count(queue, demand.count)
        if demand.excluded:
            self.with_exclusions[step] = None
            self.with_exclusions.move_to_end(step, last=False)
        if demand.backlog_nodes and not needs.gpus and not needs.resources:
            self.wanting_backlog.add(step)
        return step

    def _remove(self, step: PendingStep) -> None:
        demand, queue = step.demand, step.queue
        del self._by_job[demand.job][demand.step]
        if not self._by_job[demand.job]:
            del self._by_job[demand.job]
        self._count(queue, -demand.count)
        if (member := queue.member) in self.tasks_by_member:
            self.by_member[member].remove(step)
        else:
            del self.by_member[member], self.members[member.group][member]
            if not self.members[member.group]:
                del self.members[member.group]
        self.wanting_backlog.discard(step)
        self.with_exclusions.pop(step, None)
        queue.length -= 1
        if not queue.length:
            del self.shape_queues[queue.tenant, queue.priority, queue.shape]
