"""Reports the charges of a period, and the cluster's utilisation. It reads only the journal."""

import math
from datetime import UTC, datetime

from actors.journal.interface import GROUP_ORDER, Accounting, ChargeQuery, ClusterTotals, Viewer
from actors.model.charges import DAY, day_of
from actors.model.messages import Now
from actors.model.records import Caller
from actors.model.settings import SchedulerSettings
from broker.protocol import requests as rq
from broker.protocol.base import quote
from broker.protocol.usage import Usage, UsageRow, Utilisation
from broker.protocol.views import when

_ROWS_PER_PAGE = 2_000  # a row has four names, each of up to 800 bytes


def charges_wanted(
    query: rq.GetUsage, caller: Caller, settings: SchedulerSettings, now: Now
) -> ChargeQuery:
    """Returns what to read for a query, within what its sender may see. Raises Refuse."""
    until = now.wall if query.until is None else query.until
    if (since := query.since) is None:
        last = when(max(min(until - 1, now.wall) if query.until else until, 0))
        since = datetime(last.year, last.month, 1, tzinfo=UTC).timestamp()
    if since > until:
        ends = "now" if query.until is None else "its end"
        raise rq.Refuse("invalid", f"the period begins later than {ends}")
    end = day_of(until) + 1 if query.until is None else math.ceil(until / DAY)
    viewer = None
    if not caller.admin:
        viewer = Viewer(caller.user, frozenset(settings.projects_by_user.get(caller.user, ())))
        if query.user not in (None, caller.user) and not viewer.projects:
            raise rq.Refuse(
                "forbidden", f"only an administrator can see the usage of {quote(query.user or '')}"
            )
    by = tuple(each for each in GROUP_ORDER if each in query.by)
    days = range(day_of(since), end)
    return ChargeQuery(days, by, query.user, query.project, query.partition, viewer)


def read_usage(
    query: rq.GetUsage, wanted: ChargeQuery, accounting: Accounting, now: Now
) -> rq.UsagePage:
    rows = accounting.charges(wanted, query.after, _ROWS_PER_PAGE + 1)
    is_first = query.after is None
    totals = accounting.cluster_totals(wanted.days, now) if is_first else ClusterTotals()
    since = wanted.days.start * DAY
    usage = Usage(
        since=when(since),
        until=when(max(min(wanted.days.stop * DAY, now.wall), since)),
        rows=tuple(
            UsageRow.model_validate(dict(zip(wanted.by, key, strict=True)) | figures._asdict())
            for key, figures in rows[:_ROWS_PER_PAGE]
        ),
        cluster=Utilisation(
            cpu_seconds=totals.cpu_charged + totals.cpu_running,
            cpu_seconds_running=totals.cpu_running,
            cpu_seconds_offered=totals.cpu_offered,
            cpu_seconds_down=totals.cpu_down,
            gpu_seconds=totals.gpu_charged + totals.gpu_running,
            gpu_seconds_offered=totals.gpu_offered,
        ),
        partial=wanted.viewer is not None,
    )
    last = rows[_ROWS_PER_PAGE - 1][0] if len(rows) > _ROWS_PER_PAGE else None
    return rq.UsagePage(id=query.id, usage=usage, next=last)
