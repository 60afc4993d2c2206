"""Decides which partitions `--partition` names."""

from collections.abc import Mapping
from typing import NamedTuple

from hopq.slurm.errors import SlurmError
from hopq.slurm.mapping.partitions import LABEL, Partition
from hopq.slurm.mapping.refusals import INVALID_PARTITION
from hopq.slurm.mapping.site import FILE, SiteSettings
from hopq.slurm.options.job_arguments import rejected


class PartitionChoice(NamedTuple):
    """The partitions in which a job may run, and the names that were given to no effect.

    It has at most one declared partition. It has none if there is no default to fall back on.
    """

    partitions: list[Partition]
    ignored: list[str]

    @property
    def name(self) -> str:
        return ",".join(each.name for each in self.partitions)

    @property
    def declared(self) -> Partition | None:
        return next((each for each in self.partitions if each.rules), None)


def choices(text: str, site: SiteSettings, known: Mapping[str, Partition]) -> list[PartitionChoice]:
    """Returns the ways to obey the option's value, of which there is at least one.

    A job can span partitions that are only labels, but must choose among declared ones.
    """
    wanted = list(dict.fromkeys(text.split(","))) if text else []
    is_declared = any(each.rules for each in known.values())
    has_own = is_declared or any(each.labels for each in known.values())
    policy = site.unknown_partition or ("refuse" if has_own else "ignore")
    unknown = [name for name in wanted if name not in known]
    if unknown and (policy == "refuse" or (policy == "wait" and is_declared)):
        hint = "" if is_declared else f", and unknown_partition in {FILE} can allow others"
        raise SlurmError(
            f"invalid partition specified: {unknown[0]}\n"
            f"{rejected(INVALID_PARTITION)}; there are {', '.join(known)}{hint}"
        )
    if unknown and policy == "wait" and unknown == wanted:
        return [PartitionChoice([Partition(unknown[0], {LABEL: unknown[0]}, False)], [])]
    chosen = [known[name] for name in wanted if name in known]
    chosen = chosen or [each for each in known.values() if each.is_default]
    if not is_declared or not chosen:
        return [PartitionChoice(chosen, unknown)]
    return [PartitionChoice([each], [n for n in wanted if n != each.name]) for each in chosen]
