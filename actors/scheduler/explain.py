"""Why a step that wants a node has none. Worked out when asked, and never stored."""

from collections import defaultdict
from collections.abc import Collection

from actors.market import Capacity, Demand
from actors.scheduler.placement import misfit
from broker.protocol.states import Reason
from broker.protocol.units import counted, format_size
from broker.protocol.views import Waiting


def explain(demand: Demand, nodes: Collection[Capacity], ahead: Collection[Demand]) -> Waiting:
    if not nodes:
        return Waiting(reason=Reason.NODES_UNAVAILABLE, detail="no worker has joined the cluster")
    needs = demand.needs
    groups: dict[str, list[str]] = defaultdict(list)
    suitable, busy = False, []
    for node in nodes:
        why = misfit(needs, node)
        suitable = suitable or why is None
        if why is None and node.node in demand.barred:
            why = "excluded after a failed launch or node_setup"
        why = why or node.closed
        if why is None and node.node in demand.avoided:
            why = "avoided because this job's tasks fail there"
        if why is None:
            busy.append(node)
            why = "running node_setup" if node.node in demand.preparing else "busy"
        groups[why].append(node.node)
    summary = "; ".join(f"{_some(names)} {why}" for why, names in groups.items())
    if not suitable:
        return Waiting(reason=Reason.IMPOSSIBLE, detail=f"no node can run it: {summary}")
    if not busy:
        return Waiting(reason=Reason.NODES_UNAVAILABLE, detail=summary)
    rivals = [
        other.job
        for other in ahead
        if other.job < demand.job and any(not misfit(other.needs, node) for node in busy)
    ]
    if rivals:
        return Waiting(reason=Reason.PRIORITY, detail=f"job {min(rivals)} is ahead: {summary}")
    memory = f" and {format_size(needs.memory)} of memory" if needs.memory else ""
    detail = f"needs {counted(needs.cpus, 'CPU')}{memory}: {summary}"
    return Waiting(reason=Reason.RESOURCES, detail=detail)


def _some(names: list[str]) -> str:
    return ", ".join(sorted(names)) if len(names) <= 3 else counted(len(names), "node")
