"""Answers the queries about partitions, projects and advance reservations, a page at a time."""

from collections.abc import Iterator
from typing import TypeVar

from actors.model.messages import Now
from actors.queries.paging import PageBudget
from actors.scheduler import reports
from actors.scheduler.placer import Placer
from broker.protocol import requests as rq
from broker.protocol.base import Model

_Row = TypeVar("_Row", bound=Model)
_ROW_WORK = 10


def partitions(query: rq.ListPartitions, placer: Placer, now: Now) -> rq.PartitionPage:
    rows, more = _page(reports.partitions(placer, now, query.after), query.after)
    return rq.PartitionPage(id=query.id, partitions=rows, next=more)


def projects(query: rq.ListProjects, placer: Placer, now: Now) -> rq.ProjectPage:
    rows, more = _page(reports.projects(placer, now, query.after), query.after)
    return rq.ProjectPage(id=query.id, projects=rows, next=more)


def reservations(query: rq.ListReservations, placer: Placer, now: Now) -> rq.ReservationPage:
    rows, more = _page(reports.reservations(placer, now, query.after), query.after)
    return rq.ReservationPage(id=query.id, reservations=rows, next=more)


def _page(rows: Iterator[_Row], skipped: int) -> tuple[tuple[_Row, ...], int | None]:
    """Returns the rows of one page, and the `after` of the next page if there is one."""
    budget, page = PageBudget(), list[_Row]()
    for row in rows:
        if budget.is_full:
            return tuple(page), skipped + len(page)
        budget.add(row, _ROW_WORK)
        page.append(row)
    return tuple(page), None
