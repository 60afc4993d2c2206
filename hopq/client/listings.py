"""The queries whose answer is put together from several pages, or depends on the scheduler's age.

The methods of `Client` with the same names describe the arguments.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from broker.protocol import limits
from broker.protocol import requests as rq
from broker.protocol.overview import Overview
from broker.protocol.text import printable
from broker.protocol.views import Event, JobDetails, RunningTask, TaskInfo, UsageHistory
from hopq.client import targets
from hopq.client.connection import SchedulerConnection
from hopq.client.results import Shares, Timeline
from hopq.errors import InvalidInput, Refused, Unreachable
from hopq.specs.options import Id


def job(connection: SchedulerConnection, job: Id, step: str | None, steps: bool) -> JobDetails:
    pages = connection.pages(
        rq.GetJob,
        rq.JobReply,
        job=targets.selector(job).job,
        step=step,
        after=0 if steps else limits.STEPS,  # the number of steps to skip
        env_apart=True,
    )
    parts, added_env = [], None
    for page in pages:
        parts.append(page.job)
        added_env = added_env or page.added_env
    all_steps = tuple(each.with_env(added_env) for part in parts for each in part.steps)
    counts = {name: each for part in parts for name, each in part.step_counts.items()}
    return parts[0].model_copy(update={"steps": all_steps, "step_counts": counts})


def tasks(
    connection: SchedulerConnection, of: Id, only: dict[str, Any] | None = None
) -> Iterator[TaskInfo]:
    for page in connection.pages(rq.ListTasks, rq.TaskPage, of=targets.selector(of), only=only):
        yield from page.tasks


def task(connection: SchedulerConnection, task: Id, attempt: int | None) -> TaskInfo:
    of = targets.selector(task)
    if attempt is not None:
        targets.require_upgrade(connection, "describe an earlier attempt")
        return connection.ask(rq.ListTasks, rq.TaskPage, of=of, attempt=attempt).tasks[0]
    found = tasks(connection, task)
    first = next(found)
    if next(found, None):
        raise InvalidInput(f"{of} has several tasks; name one, such as {first.id}")
    return first


def overview(
    connection: SchedulerConnection, ids: Sequence[Id], **query: Any
) -> Iterator[Overview]:
    selectors = [targets.selector(each) for each in ids]
    for batch in targets.in_batches(selectors) or [[]]:  # no ids means every job
        for page in connection.pages(rq.GetOverview, rq.OverviewPage, of=batch, **query):
            yield from page.jobs


def running(
    connection: SchedulerConnection, ids: Sequence[Id], user: str | None, node: str | None
) -> Iterator[RunningTask]:
    selectors = [targets.selector(each) for each in ids]
    targets.require_upgrade(connection, "say what running tasks use")
    for batch in targets.in_batches(selectors) or [[]]:  # no ids means every job
        for page in connection.pages(
            rq.ListRunning, rq.RunningPage, of=batch, owner=user, node=node
        ):
            yield from page.tasks


def usage_history(connection: SchedulerConnection, task: Id) -> UsageHistory:
    of = targets.selector(task)
    targets.require_upgrade(connection, "say what running tasks use")
    try:
        reply = connection.ask(rq.GetUsageHistory, rq.UsageHistoryReply, of=of)
    except Unreachable as error:
        if error.part != "scheduler":
            raise
        connection.ensure_reachable(afresh=True)  # the worker replies, so either may be silent
        raise Unreachable("node", f"the node of {of} does not answer") from None
    if reply.history is None:
        raise Refused(printable(reply.error or f"the node of {of} gives no history"))
    return reply.history


def timeline(
    connection: SchedulerConnection,
    since: datetime | timedelta | float,
    limit: int,
    nodes: Sequence[str],
) -> Timeline:
    if isinstance(since, timedelta):
        since = max(time.time() - since.total_seconds(), 0)
    if nodes:
        targets.require_upgrade(connection, "give the timeline of chosen nodes")
    query = {"since": as_timestamp(since), "limit": limit, "nodes": targets.as_list(nodes)}
    reply = connection.ask(rq.GetTimeline, rq.Timeline, None, **query)
    return Timeline(**{name: getattr(reply, name) for name in Timeline.model_fields})


def history(
    connection: SchedulerConnection, subject: Id, last: int | None, before: int | None
) -> Iterator[Event]:
    is_node = isinstance(subject, str) and subject[:1].isalpha()
    if before is not None or (last and not is_node):
        targets.require_upgrade(connection, "give the latest part of a history")
    query: dict[str, Any] = {"node": subject} if is_node else {"of": targets.selector(subject)}
    for page in connection.pages(rq.GetHistory, rq.EventPage, last=last, before=before, **query):
        yield from page.events


def shares(connection: SchedulerConnection) -> Shares:
    pages = list(connection.pages(rq.GetShares, rq.Shares, after=0))
    users = {share.user: share for page in pages for share in page.users}
    return Shares(users=tuple(users.values()), resources=pages[0].resources)


def as_timestamp(moment: datetime | float | None) -> float | None:
    return moment.timestamp() if isinstance(moment, datetime) else moment
