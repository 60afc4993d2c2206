"""What users are told about partitions, projects and advance reservations."""

from datetime import datetime

from broker.protocol.base import Model


class Limits(Model):
    """The most that may be on nodes at once. Null means no limit."""

    max_tasks: int | None = None
    max_cpus: int | None = None
    max_gpus: int | None = None
    max_memory: int | None = None


class InUse(Model):
    """What some tasks hold on the nodes now, and how many more could start if there were room."""

    tasks: int
    cpus: int
    gpus: int
    memory: int
    waiting: int


class PartitionInfo(InUse):
    """A partition: its nodes, its rules, and what its tasks hold."""

    name: str
    default: bool
    labels: dict[str, str]  # a node belongs to it if it has all of these
    nodes: tuple[str, ...]
    cpus_offered: int  # by those nodes, whatever their state
    gpus_offered: int
    default_time: float | None = None
    max_time: float | None = None
    max_nodes: int | None = None
    max_priority: int | None = None
    users: tuple[str, ...] | None = None  # if this and `projects` are null, anyone may use it
    projects: tuple[str, ...] | None = None
    preemptible: bool
    per_user: Limits
    total: Limits


class MemberShare(Model):
    """One user's claim within a project. The member with the least usage goes first."""

    user: str
    weight: float
    usage: float


class ProjectInfo(InUse, Limits):
    """A project: its members, its limits and its budget, and what its tasks hold."""

    name: str
    users: tuple[str, ...] | None = None  # null if anyone may charge it
    weight: float
    usage: float  # for fair share: CPU-seconds, with older use counting less
    members: tuple[MemberShare, ...]  # those who are listed or have usage
    cpu_hours: float | None = None  # the budget for each calendar month, in UTC
    gpu_hours: float | None = None
    cpu_hours_used: float  # in this month, including by the tasks that are running
    gpu_hours_used: float


class ReservationInfo(Model):
    """An advance reservation. One that has no users and no projects is a maintenance window."""

    name: str
    nodes: tuple[str, ...] | None = None  # null means every node, even one that joins later
    begin: datetime
    end: datetime
    users: tuple[str, ...] = ()
    projects: tuple[str, ...] = ()
    maintenance: bool
    active: bool  # it has begun
    by: str
    note: str | None = None


class Overlap(Model):
    """A task that is on a reserved node, and may still be there when the reservation begins."""

    task: str
    owner: str
    node: str
    until: datetime | None = None  # when it must have stopped; null if it has no time limit
