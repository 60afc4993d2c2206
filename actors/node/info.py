"""Describes a node for users."""

from actors.node.state import Node
from actors.records import DrainKind
from broker.protocol.ids import HOOK_STEPS
from broker.protocol.views import NodeInfo, when


def node_info(node: Node) -> NodeInfo:
    record, drain, capacity, live = node.record, node.record.drain, node.capacity(), node.live()
    running = [p for p in live if p.start and not p.abandoned]
    return NodeInfo(
        name=record.name,
        state=record.state,
        drained=drain is not None,
        note=drain.note if drain else None,
        drained_by=drain.by if drain else None,
        drained_at=when(drain.at) if drain else None,
        rebooting=drain is not None and drain.kind is DrainKind.REBOOT,
        cpus=record.offer.cpus,
        # A backlog is not allocated: the worker starts it only as room comes free.
        cpus_allocated=min(capacity.used_cpus, record.offer.cpus),
        memory=record.offer.memory,
        memory_allocated=min(capacity.used_memory, record.offer.memory),
        running=sum(p.attempt.step not in HOOK_STEPS for p in running),
        placed=len(live),
        labels=record.offer.labels,
        pid=record.pid if record.checked else None,
    )
