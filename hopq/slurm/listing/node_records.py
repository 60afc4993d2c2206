"""Nodes as Slurm describes them."""

from collections.abc import Iterable
from typing import Any

from broker.protocol.policy import ReservationInfo
from broker.protocol.states import NodeState
from broker.protocol.views import NodeInfo
from hopq.slurm.notation.display import MIB, NULL, size

# In the order in which sinfo lists them, each with its short form.
STATES = {
    "down": "down",
    "draining": "drng",
    "drained": "drain",
    "mixed": "mix",
    "allocated": "alloc",
    "maint": "maint",
    "reserved": "resv",
    "idle": "idle",
}


class ReservedNode(NodeInfo):
    """A node that is in an advance reservation which has begun."""

    maintenance: bool


def with_reservations(
    nodes: Iterable[NodeInfo], reservations: Iterable[ReservationInfo]
) -> list[NodeInfo]:
    """Returns the nodes, with a `ReservedNode` in place of each that is reserved now."""
    found = {node.name: node for node in nodes}
    for each in sorted(reservations, key=lambda each: each.maintenance):  # maintenance prevails
        for name in found.keys() & (each.nodes or found) if each.active else ():
            fields: dict[str, Any] = dict(found[name]) | {"maintenance": each.maintenance}
            found[name] = ReservedNode.model_construct(**fields)
    return list(found.values())


def in_maintenance(node: NodeInfo) -> bool:
    return isinstance(node, ReservedNode) and node.maintenance


def use(node: NodeInfo) -> str:
    """Returns the node's state in Slurm's terms, ignoring any drain."""
    if node.state is NodeState.DOWN:
        return "down"
    if not node.cpus_allocated:
        return "idle"
    return "mixed" if node.cpus_allocated < node.cpus else "allocated"


def state(node: NodeInfo) -> str:
    if node.drained:
        return "drained" if use(node) in ("idle", "down") else "draining"
    if use(node) == "idle" and isinstance(node, ReservedNode):
        return "maint" if node.maintenance else "reserved"
    return use(node)


def mark(node: NodeInfo) -> str:
    """Returns the suffix of the node's state.

    It is `$` in a maintenance window, `@` if the node is to reboot, and `*` if it does not answer.
    """
    if in_maintenance(node) and state(node) != "maint":
        return "$"
    return "@" if node.rebooting else "" if node.state is NodeState.UP else "*"


def flags(node: NodeInfo) -> list[str]:
    every = {
        "DRAIN": node.drained,
        "MAINTENANCE": in_maintenance(node),
        "RESERVED": isinstance(node, ReservedNode),
        "REBOOT_REQUESTED": node.rebooting,
        "NOT_RESPONDING": node.state is not NodeState.UP,
    }
    return [flag for flag, is_set in every.items() if is_set]


def is_usable(node: NodeInfo) -> bool:
    return not node.drained and node.state is NodeState.UP


def reason(node: NodeInfo) -> str:
    if node.drained:
        return node.note or "drained"
    return "Not responding" if node.state is NodeState.DOWN else ""


def features(node: NodeInfo) -> str:
    return ",".join(f"{name}={value}" for name, value in sorted(node.labels.items())) or NULL


def gres(node: NodeInfo, in_use: bool = False) -> str:
    kinds = [("gpu", node.gpus, node.gpus_allocated)] if node.gpus else []
    kinds += [(each.name, each.total, each.allocated) for each in node.resources]
    return ",".join(f"{name}:{used if in_use else total}" for name, total, used in kinds) or NULL


def mebibytes(amount: int) -> int:
    return amount // MIB


def tres(cpus: int, memory: int, gpus: int, **more: int) -> str:
    """Formats amounts as Slurm's trackable resources (TRES), such as `cpu=4,mem=8G`."""
    every = {"cpu": cpus, "mem": memory and size(memory // MIB * MIB), **more, "gres/gpu": gpus}
    return ",".join(f"{name}={amount}" for name, amount in every.items() if amount)


def in_order(nodes: Iterable[NodeInfo]) -> list[NodeInfo]:
    """Sorts nodes by name, with n2 before n10."""
    return sorted(nodes, key=lambda node: name_sort_key(node.name))


def name_sort_key(name: str) -> tuple[str, int, str]:
    return name.rstrip("0123456789"), len(name), name
