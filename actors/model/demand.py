"""What jobs want and what nodes have, as their actors announce it to the scheduler actor."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from actors.model.records import Attempt
from broker.protocol import features, limits
from broker.protocol.ids import JobId
from broker.protocol.node_messages import Offer
from broker.protocol.specs import StepSpec
from broker.protocol.states import NodeState
from broker.protocol.units import counted, format_size

StepKey = tuple[JobId, str]  # a job, and the name of one of its steps

# Everything that is counted has a name. The name of a site's own resource starts with a letter, so
# it cannot collide with these.
TASKS, CPUS, MEMORY, GPUS = BUILT_IN = ("#tasks", "#cpus", "#memory", "#gpus")
Amounts = tuple[tuple[str, int], ...]  # pairs of a name and an amount, with no zeros
_NO_NODES = frozenset[str]()


def amounts_of(cpus: int, memory: int, gpus: int, resources: Iterable[tuple[str, int]]) -> Amounts:
    """Returns what one attempt holds. An attempt with no CPU is a clean-up, and not a task."""
    counts = (TASKS, min(cpus, 1)), (CPUS, cpus), (MEMORY, memory), (GPUS, gpus), *resources
    return tuple(each for each in counts if each[1])


def offered(offer: Offer) -> dict[str, int]:
    return {CPUS: offer.cpus, MEMORY: offer.memory, GPUS: offer.gpus, **offer.resources}


def in_words(name: str, amount: int) -> str:
    """Returns an amount as a user would say it, such as "2 CPUs" or "4G of memory"."""
    if name == MEMORY:
        return f"{format_size(amount)} of memory"
    noun = {TASKS: "task", CPUS: "CPU", GPUS: "GPU"}.get(name)
    return counted(amount, noun) if noun else f"{amount:,} {name}"


class Tenant(NamedTuple):
    """Whose work a task is, who pays for it, and where it runs. A field may be empty."""

    user: str = ""
    project: str = ""
    partition: str = ""

    @property
    def member(self) -> "Tenant":
        """The user within the project. Each member has a queue, and a usage for fair share."""
        return _member_of(self)

    @property
    def group(self) -> "Tenant":
        """The project, or the user if there is none. Fair share compares groups first."""
        return _group_of(self)


# A pass asks for these often, and a cache is quicker than building the tuple.
_member_of = lru_cache(maxsize=4096)(lambda of: Tenant(of.user, of.project))
_group_of = lru_cache(maxsize=4096)(lambda of: Tenant("" if of.project else of.user, of.project))
tenant_of = lru_cache(maxsize=4096)(Tenant)


def effective_priority(priority: int, preemptible: bool) -> int:
    """Returns the priority that placement goes by, which puts preemptible tasks behind all others.

    So a preemptible task never takes room that another task could use, only to be preempted for it.
    """
    return priority - 3 * limits.PRIORITY * preemptible


def is_preemptible(effective: float) -> bool:
    return effective < -limits.PRIORITY


class Needs(NamedTuple):
    """What a task asks of a node."""

    cpus: int
    memory: int
    labels: tuple[tuple[str, str], ...] = ()
    on_node: frozenset[str] = _NO_NODES
    not_on_node: frozenset[str] = _NO_NODES
    gpus: int = 0
    resources: Amounts = ()
    grace: float = 0  # how long the task may take to stop, once it is past its time limit
    # The step has dependencies, always runs, or takes a list. This rules out no node. It only gives
    # such steps shape queues of their own, which affects who gets a reservation or a backlog.
    in_workflow: bool = False
    new_options: tuple[str, ...] = ()  # the flags of those that an old worker would ignore
    partition: str = ""  # empty for the default partition, and while there are none
    reservation: str = ""  # the advance reservation that it runs in
    setup_duration: float = 0  # the longest that its job's node_setup can take; 0 if it has none

    @property
    def amounts(self) -> Amounts:
        return _amounts(self)

    def time_needed(self, max_duration: float) -> float:
        """Returns for how long a grant can occupy a node, as it starts a task or else a set-up."""
        return max(max_duration, self.setup_duration)


@lru_cache(maxsize=4096)
def _amounts(needs: Needs) -> Amounts:
    return amounts_of(needs.cpus, needs.memory, needs.gpus, needs.resources)


# Many jobs have equal needs, and this lets them share one object.
_shared_needs = lru_cache(maxsize=4096)(Needs)


def needs_of(spec: StepSpec) -> Needs:
    resources = spec.resource.items() if spec.resource else ()
    waits = spec.after or spec.after_any or spec.after_failure or spec.after_each
    return _shared_needs(
        spec.cpus or 0,
        spec.memory or 0,
        tuple(sorted(spec.label.items())) if spec.label else (),
        frozenset(spec.on_node) if spec.on_node else _NO_NODES,
        frozenset(spec.not_on_node) if spec.not_on_node else _NO_NODES,
        spec.gpus or 0,
        tuple(sorted(each for each in resources if each[1])) if resources else (),
        (spec.grace or 0) + ((spec.on_stop_timeout or 0) if spec.on_stop else 0),
        spec.items_of is not None or bool(spec.always or waits),
        features.for_newer_worker(spec),
        spec.partition or "",
        spec.reservation or "",
    )


@dataclass(frozen=True, slots=True)
class Demand:
    """How many of a step's tasks are ready to start, and what its job knows about the nodes."""

    job: JobId
    step: str
    needs: Needs
    count: int
    owner: str = ""
    priority: int = 0  # see `effective_priority`
    order: int = 0  # the step's place in its job
    time_limit: float | None = None  # the longest limit that any of its tasks has
    # The nodes that the step must not use, because a launch or node_setup failed there.
    excluded: frozenset[str] = frozenset()
    # The nodes that it cannot use yet, because the job's node_setup is running there.
    preparing: frozenset[str] = frozenset()
    # The nodes that it uses only if no other is open, because its tasks fail there alone.
    last_resort: frozenset[str] = frozenset()
    # The nodes that it ranks last, because a task that waits for a retry failed there.
    failed_here: frozenset[str] = frozenset()
    # The nodes that it prefers, because the job's node_setup has finished there.
    prepared: frozenset[str] = frozenset()
    # The nodes that should have a backlog of it, because its tasks are short and are ending there.
    backlog_nodes: frozenset[str] = frozenset()
    backlog_depth: int = 0  # how many tasks should wait on such a node for each one that runs
    family: str = ""  # set if the step is one task, whose run time similar steps can foretell
    project: str = ""

    @property
    def tenant(self) -> Tenant:
        return tenant_of(self.owner, self.project, self.needs.partition)

    @property
    def max_duration(self) -> float:
        """The longest that one task can hold its room, including the time to stop it."""
        return self.time_limit + self.needs.grace if self.time_limit else math.inf

    @property
    def source(self) -> "Source":
        return Source(self.job, self.step, self.tenant, self.priority)


class Source(NamedTuple):
    """The step that an attempt belongs to, with what decides the step's place in the order."""

    job: JobId
    step: str
    tenant: Tenant
    priority: int  # see `effective_priority`

    @property
    def owner(self) -> str:
        return self.tenant.user

    @property
    def key(self) -> StepKey:
        return self.job, self.step


class Claim(NamedTuple):
    """What one attempt holds, and for how long at most."""

    source: Source
    amounts: Amounts
    max_duration: float
    since: float | None = None  # when it started; None if it is not known to have started
    preempted_for: StepKey | None = None  # the step to which it is giving way
    reservation: str = ""  # the advance reservation that it runs in
    task: str = ""  # its id; empty for a task that a pass has only just granted


@dataclass(frozen=True, slots=True)
class Capacity:
    """What a node offers, and what its attempts hold, including the attempts in its backlog."""

    node: str
    state: NodeState
    closed: str | None  # why the node takes no work, such as "drained"; None if it is open
    offer: Offer
    used: Mapping[str, int]  # the sums of the claims' amounts
    held: Mapping[tuple[Tenant, str], int]  # the same sums, by tenant and name
    load: Mapping[Source, int]  # the number of claims of each step
    claims: Mapping[int, Claim]  # by the attempt's sequence number on the node
    removed: bool = False  # the node has left the cluster, but its attempts still count


@dataclass(frozen=True, slots=True)
class Recall:
    """Tells a node actor to take these steps' tasks out of its backlog."""

    steps: frozenset[StepKey]
    most: int | None = None  # if set, only this many tasks, from the end of the backlog


@dataclass(frozen=True, slots=True)
class Ran:
    """Tells the scheduler actor that a task of this family has left a node."""

    owner: str
    family: str
    node: str
    seconds: float | None  # its run time; None if it failed, was lost or was given back


@dataclass(frozen=True, slots=True)
class Found:
    """Tells the scheduler actor that a node is back with attempts that were given up as lost."""

    node: str
    # Each attempt with its generation and its claim, which is None if the attempt has ended.
    attempts: list[tuple[Attempt, int, Claim | None]]
