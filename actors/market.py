"""What jobs want and nodes have, as they announce it to the scheduler actor."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from broker.protocol.ids import JobId
from broker.protocol.node_messages import Offer
from broker.protocol.specs import StepSpec
from broker.protocol.states import NodeState

StepKey = tuple[JobId, str]


class Needs(NamedTuple):
    """What a task asks of a node. Tasks with equal needs queue together."""

    cpus: int
    memory: int
    labels: tuple[tuple[str, str], ...] = ()
    on_node: tuple[str, ...] = ()
    not_on_node: tuple[str, ...] = ()
    gpus: int = 0
    resources: tuple[tuple[str, int], ...] = ()


def needs_of(spec: StepSpec) -> Needs:
    return Needs(
        spec.cpus or 0,
        spec.memory or 0,
        tuple(sorted((spec.label or {}).items())),
        spec.on_node or (),
        spec.not_on_node or (),
        spec.gpus or 0,
        tuple(sorted((name, count) for name, count in (spec.resource or {}).items() if count)),
    )


@dataclass(frozen=True, slots=True)
class Demand:
    """How many of a step's tasks could start, and what its job has learnt about the nodes."""

    job: JobId
    step: str
    needs: Needs
    count: int
    owner: str = ""
    priority: int = 0
    order: int = 0  # the step's place in its job
    time_limit: float | None = None  # no task of it may run for longer
    barred: frozenset[str] = frozenset()  # never: a launch or node_setup failed there
    preparing: frozenset[str] = frozenset()  # not yet: node_setup is running
    avoided: frozenset[str] = frozenset()  # only if no other node is open: they look broken
    shunned: frozenset[str] = frozenset()  # after the others: a waiting task failed there
    prepared: frozenset[str] = frozenset()  # before the others: node_setup has run
    flowing: frozenset[str] = frozenset()  # short tasks are ending there, so keep a backlog
    depth: int = 0  # of that backlog, in tasks for each one running


@dataclass(frozen=True, slots=True)
class Capacity:
    node: str
    state: NodeState
    closed: str | None  # why it takes no work
    offer: Offer
    used_cpus: int
    used_memory: int
    load: Mapping[StepKey, int]
