"""Partitions: those that the scheduler's settings declare, or else those that labels define."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from broker.protocol.policy import Limits, PartitionInfo
from broker.protocol.views import NodeInfo
from hopq.slurm.mapping.site import SiteSettings

LABEL = "partition"


class Partition(NamedTuple):
    """A name for the nodes that have all of these labels."""

    name: str
    labels: Mapping[str, str]
    is_default: bool
    rules: PartitionInfo | None = None  # None unless the scheduler's settings declare it

    def has(self, node: NodeInfo) -> bool:
        return self.labels.items() <= node.labels.items()

    @property
    def max_time(self) -> float | None:
        return self.rules.max_time if self.rules else None

    @property
    def default_time(self) -> float | None:
        return self.rules.default_time if self.rules else None

    @property
    def is_preemptible(self) -> bool:
        return self.rules is not None and self.rules.preemptible

    @property
    def preempt_mode(self) -> str:
        return "REQUEUE" if self.is_preemptible else "OFF"


def every(
    site: SiteSettings, nodes: Iterable[NodeInfo], declared: Sequence[PartitionInfo]
) -> dict[str, Partition]:
    """Returns the declared partitions, in their order.

    If there are none, it returns those that the site's file and the nodes' labels define, the
    default first.
    """
    if declared:
        return {p.name: Partition(p.name, p.labels, p.default, p) for p in declared}
    named = {node.labels[LABEL] for node in nodes if LABEL in node.labels}
    labels = {name: {LABEL: name} for name in named} | site.partitions
    default = site.default_partition
    return {
        name: Partition(name, labels.get(name, {}), name == default)
        for name in (default, *sorted(labels))
    }


def has_qos(rules: PartitionInfo) -> bool:
    """Whether a partition has limits that Slurm would keep in a QOS, which then has its name."""
    return rules.per_user != Limits() or rules.total != Limits()
