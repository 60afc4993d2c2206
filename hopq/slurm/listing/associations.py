"""Projects, their members and partitions' limits, as the rows of sacctmgr's tables.

An *association* is Slurm's record of an account, or of one user in an account.
"""

from collections.abc import Collection, Iterator, Sequence

from broker.protocol.policy import Limits, PartitionInfo, ProjectInfo
from hopq.slurm.listing.node_records import mebibytes
from hopq.slurm.mapping.attributes import DEFAULT_QOS
from hopq.slurm.mapping.partitions import has_qos
from hopq.slurm.notation.display import duration, size

Row = dict[str, object]  # by the title of its column; a missing value or None is shown as blank


def accounts(projects: Sequence[ProjectInfo]) -> Iterator[Row]:
    return ({"Account": each.name, "Descr": each.name, "Org": each.name} for each in projects)


def associations(projects: Sequence[ProjectInfo], caller: str) -> Iterator[Row]:
    """Yields a row for each project, with its limits, and then one for each of its users."""
    defaults = _default_accounts(projects)
    everyone = {caller, *defaults}
    for project, account in zip(projects, accounts(projects), strict=True):
        common = account | {"QOS": DEFAULT_QOS}
        yield common | _group_limits(project) | {
            "Share": f"{project.weight:g}",
            "GrpTRESMins": budget(project),
            "GrpCPUMins": None if project.cpu_hours is None else round(60 * project.cpu_hours),
        }  # fmt: skip
        weights = {each.user: each.weight for each in project.members}
        for user in _users(project, everyone):
            share = f"{weights.get(user, 1):g}"
            yield common | {"User": user, "Share": share, "Def Acct": defaults.get(user)}


def qos(partitions: Sequence[PartitionInfo]) -> Iterator[Row]:
    """Yields the default QOS, and one with the limits of each partition that has some."""
    yield {"Name": DEFAULT_QOS, "Priority": 0}
    for each in filter(has_qos, partitions):
        yield _group_limits(each.total) | {
            "Name": each.name,
            "Priority": 0,
            "MaxWall": each.max_time and duration(each.max_time),
            "MaxTRESPU": _resources(each.per_user),
            "MaxJobsPU": each.per_user.max_tasks,
        }


def budget(project: ProjectInfo) -> str:
    """Returns a project's monthly budget as GrpTRESMins."""
    hours = {"cpu": project.cpu_hours, "gres/gpu": project.gpu_hours}
    return ",".join(f"{name}={round(60 * n)}" for name, n in hours.items() if n is not None)


def _users(project: ProjectInfo, everyone: Collection[str]) -> list[str]:
    """Returns a project's users. One that is open to all has every user that is known."""
    if project.users is not None:
        return sorted(project.users)
    return sorted({*everyone, *(each.user for each in project.members)})


def _default_accounts(projects: Sequence[ProjectInfo]) -> dict[str, str]:
    return {user: each.name for each in reversed(projects) for user in each.users or ()}


def _group_limits(limits: Limits) -> Row:
    return {
        "GrpJobs": limits.max_tasks,
        "GrpTRES": _resources(limits),
        "GrpCPUs": limits.max_cpus,
        "GrpMem": limits.max_memory and mebibytes(limits.max_memory),
    }


def _resources(limits: Limits) -> str:
    """Formats limits such as `cpu=8,gres/gpu=0`. A limit of 0 is shown, since it forbids."""
    memory = limits.max_memory and size(limits.max_memory)
    every = {"cpu": limits.max_cpus, "gres/gpu": limits.max_gpus, "mem": memory}
    return ",".join(f"{name}={amount}" for name, amount in every.items() if amount is not None)
