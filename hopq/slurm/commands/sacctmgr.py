"""sacctmgr: lists projects as accounts, with their users and limits. It changes nothing.

While the settings declare no project, the lists of accounts and users are empty. Tools take that to
mean that any account will do, which is then so.
"""

import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hopq.client.client import Client
from hopq.slurm.errors import IN_THE_SETTINGS, SlurmError, quoted
from hopq.slurm.listing import associations
from hopq.slurm.listing.associations import Row
from hopq.slurm.listing.columns import AccountingTable, OutputField
from hopq.slurm.mapping import site
from hopq.slurm.mapping.policy import Policy
from hopq.slurm.options.arguments import CommandSyntax, abbreviated

SYNTAX = CommandSyntax(
    "sacctmgr [OPTIONS] list|show account|association|cluster|qos|user [NAME] [withassoc]\n"
    "  [where] [accounts=LIST] [users=LIST] [format=FIELD,...]",
    "associations,s noheader,n parsable,p parsable2,P",
    ignored="immediate,i quiet,Q readonly,r h",
)


class _Entity(NamedTuple):
    name: str  # the title of the column that a bare name is compared with
    usual: str  # its default columns
    with_associations: str = ""  # the columns that `withassoc` adds


_ENTITIES = {
    "accounts": _Entity(
        "Account",
        "Account,Descr,Org",
        "Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,GrpSubmit,GrpWall,"
        "GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS",
    ),
    "associations": _Entity(
        "Account",
        "Cluster,Account,User,Partition,Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,"
        "GrpTRESMins,MaxJobs,MaxTRES,MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,"
        "GrpTRESRunMins",
    ),
    "clusters": _Entity("Cluster", "Cluster"),
    "qos": _Entity("Name", "Name,Priority,GrpTRES,GrpJobs,MaxWall,MaxTRESPU,MaxJobsPU"),
    "users": _Entity(
        "User",
        "User,DefaultAccount,Admin",
        "Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,"
        "MaxCPUMins,QOS,DefaultQOS",
    ),
}
_WIDTHS = {
    "Account": 10, "Admin": 9, "Cluster": 10, "Def Acct": 10, "Def QOS": 9, "Descr": 20,
    "GrpCPUs": 8, "GrpCPUMins": 11, "GrpJobs": 7, "GrpMem": 7, "GrpNodes": 8, "GrpSubmit": 9,
    "GrpTRES": 13, "GrpTRESMins": 13, "GrpTRESRunMins": 13, "GrpWall": 11, "MaxCPUs": 8,
    "MaxCPUMins": 11, "MaxJobs": 7, "MaxJobsPU": 9, "MaxNodes": 8, "MaxSubmit": 9,
    "MaxSubmitPU": 11, "MaxTRES": 13, "MaxTRESMins": 13, "MaxTRESPerNode": 14, "MaxTRESPU": 13,
    "MaxWall": 11, "Name": 10, "Org": 20, "Partition": 10, "ParentName": 10, "Priority": 10,
    "QOS": 20, "Share": 9, "User": 10,
}  # fmt: skip
_ALIASES = {
    "accounts": "Account", "adminlevel": "Admin", "defaultaccount": "Def Acct",
    "defaultqos": "Def QOS", "description": "Descr", "fairshare": "Share", "organization": "Org",
    "maxjobsperuser": "MaxJobsPU", "maxsubmitjobs": "MaxSubmit",
    "maxsubmitjobsperuser": "MaxSubmitPU", "maxtresperjob": "MaxTRES",
    "maxtresperuser": "MaxTRESPU", "maxwalldurationperjob": "MaxWall", "users": "User",
}  # fmt: skip
# Each condition, with the column that it is about. Those with None have their own meaning.
_CONDITIONS = {
    "accounts": "Account",
    "clusters": "Cluster",
    "users": "User",
    "names": None,
    "format": None,
}
_WITHOUT_EFFECT = ("where", "tree", "withdeleted", "withsubaccounts", "wopinfo", "woplimits")


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    command, word, *rest = [*args.words, "", ""]
    if command.lower() not in ("list", "show"):
        raise SlurmError(
            f"{quoted(command)} is not supported, only list and show. An account is a project, and "
            f"{IN_THE_SETTINGS}. `hopq user` adds and removes users."
        )
    kind = abbreviated(word, _ENTITIES, "entity")
    entity = _ENTITIES[kind]
    switches = {each.lower() for each in rest if "=" not in each}
    is_joined = bool(entity.with_associations) and (
        "associations" in args or "withassoc" in switches
    )
    wanted = _conditions(rest, entity)
    usual = f"{entity.usual},{entity.with_associations * is_joined}"
    table = AccountingTable(
        (_field(title, width) for title, width in _WIDTHS.items()),
        filter(None, wanted.pop("format", usual.split(","))),
        *args.delimiters(),
        aliases=_ALIASES,
    )
    rows = _rows(kind, is_joined, wanted)
    sys.stdout.writelines(() if "noheader" in args else table.heading())
    sys.stdout.writelines(map(table.line, rows))
    return 0


def _conditions(words: Iterable[str], entity: _Entity) -> dict[str, list[str]]:
    """Returns the values that are wanted in each column, and under `format` the columns."""
    wanted: dict[str, list[str]] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals and (not word or word.lower() in ("withassoc", *_WITHOUT_EFFECT)):
            continue
        key, text = (
            (abbreviated(key, _CONDITIONS, "condition"), text) if equals else ("names", word)
        )
        column = entity.name if key == "names" else _CONDITIONS[key] or key
        wanted.setdefault(column, []).extend(text.split(","))
    return wanted


def _rows(kind: str, is_joined: bool, wanted: dict[str, list[str]]) -> list[Row]:
    """Returns the rows that match. An account or a user does if one of its associations does."""
    cluster: Row = {"Cluster": site.load().cluster_name}

    def matching(rows: Iterable[Row]) -> list[Row]:
        return [cluster | row for row in rows if _matches(cluster | row, wanted)]

    if kind == "clusters":
        return matching([{}])
    with Client() as client:
        if kind == "qos":
            return matching(associations.qos(Policy(client).partitions))
        projects, caller = Policy(client).projects, client.user
    joined = matching(associations.associations(projects, caller))
    if kind == "associations" or is_joined:
        return [row for row in joined if kind != "users" or "User" in row]
    if kind == "accounts":
        names = {row["Account"] for row in joined}
        return [row for row in associations.accounts(projects) if row["Account"] in names]
    defaults = {str(row["User"]): row["Def Acct"] for row in joined if "User" in row}
    return [{"User": user, "Def Acct": defaults[user]} for user in sorted(defaults)]


def _matches(row: Row, wanted: dict[str, list[str]]) -> bool:
    return all(
        str(row.get(title, "")).lower() in map(str.lower, names) for title, names in wanted.items()
    )


def _field(title: str, width: int) -> OutputField[Row]:
    return OutputField(title, lambda row: "" if row.get(title) is None else row[title], width)
