"""sreport: reports what the cluster, its accounts and its users have used."""

import sys
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from broker.protocol.usage import Grouping, Usage
from hopq.client.client import Client
from hopq.slurm.errors import SlurmError, quoted
from hopq.slurm.listing import usage_reports as reports
from hopq.slurm.listing.columns import AccountingTable, OutputField
from hopq.slurm.listing.usage_reports import ReportLine, Selection
from hopq.slurm.notation import past_times, values
from hopq.slurm.notation.display import full_name, user_named
from hopq.slurm.options.arguments import Arguments, CommandSyntax, abbreviated

SYNTAX = CommandSyntax(
    """sreport [OPTIONS] REPORT [start=DAY] [end=DAY] [users=LIST] [accounts=LIST] [format=LIST]
  cluster Utilization
  cluster AccountUtilizationByUser [tree]
  cluster UserUtilizationByAccount
  user TopUsage [TopCount=N] [group]""",
    "clusters,cluster,M= help,h noheader,n parsable,p parsable2,P time,t= tres,T=",
    ignored="all_clusters,a federation local quiet,Q",
    variables={"SREPORT_CLUSTER": "clusters", "SREPORT_TRES": "tres"},
)


class _Report(NamedTuple):
    title: str  # with a place for TopCount
    lines: Callable[[Usage, Selection], list[ReportLine]]
    names: str  # the default columns that say what a line is about


_UTILIZATION = _Report("Cluster Utilization", reports.utilization, "Cluster")
_REPORTS = {
    "cluster": {
        "Utilization": _UTILIZATION,
        "AccountUtilizationByUser": _Report(
            "Cluster/Account/User Utilization", reports.by_account, "Cluster,Account,Login,Proper"
        ),
        "UserUtilizationByAccount": _Report(
            "Cluster/User/Account Utilization", reports.by_user, "Cluster,Login,Proper,Account"
        ),
    },
    "user": {"TopUsage": _Report("Top {} Users", reports.top, "Cluster,Login,Proper,Account")},
}
_KEYS = ("Start", "End", "Format", "Users", "Accounts", "Clusters", "TopCount")
_SWITCHES = ("Tree", "Group", "All_Clusters")


class _Unit(NamedTuple):
    """A value of -t. It shows an amount, a percentage of all that was offered, or both."""

    name: str
    seconds: int  # 0: no amount
    with_percentage: bool

    def text(self, amount: float, whole: float) -> str:
        share = f"{amount / whole if whole else 0:.2%}"
        if not self.seconds:
            return share
        return f"{round(amount / self.seconds)}" + f"({share})" * self.with_percentage

    def heading(self, resource: str) -> str:
        parts = [f"{resource} {self.name}"] * bool(self.seconds)
        return "/".join(parts + ["Percentage of Total"] * self.with_percentage)


_UNITS = {
    "Seconds": _Unit("Seconds", 1, False),
    "Minutes": _Unit("Minutes", 60, False),
    "Hours": _Unit("Hours", 3_600, False),
    "Percent": _Unit("", 0, True),
    "SecPer": _Unit("Seconds", 1, True),
    "MinPer": _Unit("Minutes", 60, True),
    "HourPer": _Unit("Hours", 3_600, True),
}
_AMOUNTS = ("Allocated", "Down", "PLND Down", "Idle", "Planned", "Over Comm", "Reported")
_ALIASES = {
    "accounts": "Account", "clusters": "Cluster", "overcommitted": "Over Comm",
    "planneddown": "PLND Down", "reserved": "Planned", "tresname": "TRES Name",
    "trescount": "TRES Count",
}  # fmt: skip


def main(words: Sequence[str]) -> int:
    if (args := SYNTAX.read(words)) is None:
        return 0
    if len(args.words) < 2:
        raise SlurmError("name a report, such as `user top`; there is no interactive mode")
    kind = _REPORTS[abbreviated(args.words[0], _REPORTS, "type of report")]
    report = kind[abbreviated(args.words[1], kind, "report")]
    given = _conditions(args.words[2:])
    cluster = args.load_site(given.get("Clusters", "").split(",")).cluster_name
    unit = _UNITS[abbreviated(args.value("time") or "Minutes", _UNITS, "time format")]
    selection = _selection(args, given, report)
    since, until = _period(given)
    with Client() as client:
        by: Sequence[Grouping] = () if report is _UTILIZATION else ("project", "user")
        usage = client.usage(since=since, until=until, by=by)
    lines = report.lines(usage, selection)
    fields = _fields(lines, unit, cluster, selection.as_tree)
    wanted = filter(None, (given.get("Format") or _usual(report, "tres" in args)).split(","))
    table = AccountingTable(fields, wanted, *args.delimiters(), aliases=_ALIASES)
    if "noheader" not in args:
        resource = "TRES" if "tres" in args else "CPU"
        sys.stdout.writelines(_banner(report, usage, selection.top_count, unit.heading(resource)))
        sys.stdout.writelines(table.heading())
    sys.stdout.writelines(map(table.line, lines))
    return 0


def _conditions(words: Sequence[str]) -> dict[str, str]:
    given = {}
    for word in words:
        key, equals, value = word.partition("=")
        given[abbreviated(key, _KEYS if equals else _SWITCHES, "condition")] = value
    return given


def _selection(args: Arguments, given: dict[str, str], report: _Report) -> Selection:
    known = reports.OFFERED if report is _UTILIZATION else reports.HELD
    resources = [name.lower() for name in args.items("tres")] or ["cpu"]
    resources = [*known] if resources == ["all"] else resources
    if unknown := [name for name in resources if name not in known]:
        raise SlurmError(f"Invalid TRES {quoted(unknown[0])}; this report has {', '.join(known)}")
    try:
        top_count = values.count(given.get("TopCount", "10"))
    except ValueError as error:
        raise SlurmError(f"Invalid TopCount {quoted(given['TopCount'])}: {error}") from None
    return Selection(
        resources=resources,
        users={user_named(word) for word in given.get("Users", "").split(",") if word},
        accounts={word.lower() for word in given.get("Accounts", "").split(",") if word},
        top_count=top_count,
        is_grouped="Group" in given,
        as_tree="Tree" in given,
    )


def _period(given: dict[str, str]) -> tuple[float, float]:
    """Returns the period, which is yesterday by default. Usage is kept by the days of UTC."""
    now = datetime.now(UTC)
    midnight = past_times.parse("midnight", now)
    since = past_times.parse(given["Start"], now) if "Start" in given else midnight - 86_400
    until = past_times.parse(given["End"], now) if "End" in given else midnight
    if until <= since and "End" in given:
        raise SlurmError("the end must come after the start, which is yesterday by default")
    return since, until if until > since else since + 1


def _usual(report: _Report, names_resources: bool) -> str:
    if report is _UTILIZATION:
        amounts = "Allocated,Down,PlannedDown,Idle,Planned,Reported"
    else:
        amounts = "Used" if names_resources else "Used,Energy"
    return f"{report.names},{'TresName,' * names_resources}{amounts}"


def _fields(
    lines: Sequence[ReportLine], unit: _Unit, cluster: str, as_tree: bool
) -> list[OutputField[ReportLine]]:
    def amount(title: str) -> OutputField[ReportLine]:
        def read(line: ReportLine) -> str:
            return unit.text(line.amounts.get(title, 0), line.offered)

        least = 17 if unit.seconds and unit.with_percentage else 8
        return OutputField(title, read, max([least, *(len(read(line)) for line in lines)]))

    return [
        OutputField("Cluster", lambda _: cluster, 9),
        OutputField("Account", lambda line: line.account, -20 if as_tree else 15),
        OutputField("Login", lambda line: line.user, 9),
        OutputField("Proper Name", lambda line: line.user and full_name(line.user), 15),
        OutputField("TRES Name", lambda line: line.resource, 14),
        OutputField("TRES Count", lambda line: line.mean_count, 10),
        *map(amount, (*_AMOUNTS, "Used", "Energy")),
    ]


def _banner(report: _Report, usage: Usage, top_count: int, unit: str) -> Iterator[str]:
    first, last = (
        f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"
        for at in (usage.since, usage.until - timedelta(seconds=1))
    )
    length = f" ({(usage.until - usage.since).total_seconds():.0f} secs)"
    yield "-" * 80 + "\n"
    yield f"{report.title.format(top_count)} {first} - {last}"
    yield "\n" if report is _UTILIZATION else f"{length}\n"
    yield f"Usage reported in {unit}\n"
    yield "-" * 80 + "\n"
