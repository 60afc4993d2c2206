"""The lines of sreport's reports, worked out from hopq's usage."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from broker.protocol.usage import Usage, UsageRow, Utilisation
from hopq.slurm.mapping.attributes import ROOT_ACCOUNT
from hopq.slurm.notation.display import MIB

# For each of Slurm's trackable resources, the seconds for which one unit of it was held.
HELD: dict[str, Callable[[UsageRow], float]] = {
    "cpu": lambda row: row.cpu_seconds,
    "mem": lambda row: row.memory_byte_seconds / MIB,
    "gres/gpu": lambda row: row.gpu_seconds,
}
# Likewise for the whole cluster: what was held, what was down, and what was offered.
OFFERED: dict[str, Callable[[Utilisation], tuple[float, float, float]]] = {
    "cpu": lambda whole: (whole.cpu_seconds, whole.cpu_seconds_down, whole.cpu_seconds_offered),
    "gres/gpu": lambda whole: (whole.gpu_seconds, 0, whole.gpu_seconds_offered),
}


class Selection(NamedTuple):
    """What a report is to show. An empty filter matches everything."""

    resources: Sequence[str] = ("cpu",)  # users are ranked by the first
    users: Collection[str] = ()
    accounts: Collection[str] = ()  # in lower case
    top_count: int = 10
    is_grouped: bool = False  # a user has one line for all accounts
    as_tree: bool = False  # accounts are indented


class ReportLine(NamedTuple):
    """The use of one resource by the cluster, an account or a user."""

    resource: str
    amounts: Mapping[str, float]  # in seconds, by the title of their column
    offered: float  # by the whole cluster; 0 if that is not known
    mean_count: int  # of the resource in the cluster
    account: str = ""
    user: str = ""


class _Group(NamedTuple):
    account: str
    user: str
    rows: list[UsageRow]


def utilization(usage: Usage, selection: Selection) -> list[ReportLine]:
    lines = []
    for resource in selection.resources:
        held, down, offered = OFFERED[resource](usage.cluster)
        idle = max(offered - held - down, 0)
        amounts = {"Allocated": held, "Down": down, "Idle": idle, "Reported": offered}
        lines.append(_line(usage, resource, amounts))
    return lines


def by_account(usage: Usage, selection: Selection) -> list[ReportLine]:
    """Returns the total, and then each account's total with its users.

    Work that had no project is shown under the root account.
    """
    rows, indent = _chosen(usage, selection), " " * selection.as_tree
    has_root = not selection.accounts or ROOT_ACCOUNT in selection.accounts
    groups = [_Group(ROOT_ACCOUNT, "", rows)] * bool(rows and has_root and not selection.users)
    for project, own in sorted(_grouped(rows, lambda row: row.project or "").items()):
        depth = has_root if project else 0
        if project and not selection.users:
            groups.append(_Group(indent * depth + project, "", own))
        name = indent * (depth + 1) + (project or ROOT_ACCOUNT)
        groups += sorted(_Group(name, row.user or "", [row]) for row in own)
    return list(_lines(usage, groups, selection))


def by_user(usage: Usage, selection: Selection) -> list[ReportLine]:
    """Returns each user's accounts, with the users that used most first."""
    users = _ranked(_by_user(usage, selection), selection)
    groups = (each for user in users for each in _ranked(map(_alone, user.rows), selection))
    return list(_lines(usage, groups, selection))


def top(usage: Usage, selection: Selection) -> list[ReportLine]:
    rows = _chosen(usage, selection)
    groups = _by_user(usage, selection) if selection.is_grouped else map(_alone, rows)
    return list(_lines(usage, _ranked(groups, selection)[: selection.top_count], selection))


def _chosen(usage: Usage, selection: Selection) -> list[UsageRow]:
    users, accounts = selection.users, selection.accounts
    every_account = not accounts or ROOT_ACCOUNT in accounts
    return [
        row
        for row in usage.rows
        if (not users or row.user in users)
        and (every_account or (row.project or "").lower() in accounts)
    ]


def _grouped(rows: Iterable[UsageRow], key: Callable[[UsageRow], str]) -> dict[str, list[UsageRow]]:
    groups: dict[str, list[UsageRow]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _alone(row: UsageRow) -> _Group:
    return _Group(row.project or ROOT_ACCOUNT, row.user or "", [row])


def _by_user(usage: Usage, selection: Selection) -> Iterator[_Group]:
    for user, rows in _grouped(_chosen(usage, selection), lambda row: row.user or "").items():
        yield _Group(", ".join(sorted(_alone(row).account for row in rows)), user, rows)


def _ranked(groups: Iterable[_Group], selection: Selection) -> list[_Group]:
    held = HELD[selection.resources[0]]
    return sorted(groups, key=lambda each: (-sum(map(held, each.rows)), each.user, each.account))


def _lines(usage: Usage, groups: Iterable[_Group], selection: Selection) -> Iterator[ReportLine]:
    for account, user, rows in groups:
        for resource in selection.resources:
            used = {"Used": sum(map(HELD[resource], rows))}
            yield _line(usage, resource, used)._replace(account=account, user=user)


def _line(usage: Usage, resource: str, amounts: Mapping[str, float]) -> ReportLine:
    offered = OFFERED[resource](usage.cluster)[-1] if resource in OFFERED else 0
    seconds = (usage.until - usage.since).total_seconds()
    return ReportLine(resource, amounts, offered, round(offered / seconds) if seconds else 0)
