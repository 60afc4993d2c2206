"""What the page can ask. Each model is a query string, and answers itself through the client."""

from itertools import islice
from time import time
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from hopq import Client, JobDetails, NotFound, Refused, State, Timeline
from hopq.terminal.more_resources import suggestions
from hopq.terminal.why import remedy

_MOST_ROWS = 1_000
_MOST_STRETCHES = 2_000
_EVENTS_IN_A_PAGE = 100
_TIMELINE_NODES = 50
_STATE_NUMBERS = {state: number for number, state in enumerate(State)}


class Query(BaseModel):
    """The parameters of one GET request. Equal queries share an answer in the cache."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    slow: ClassVar[bool] = False  # it may take many round trips, or wait for a node

    def ask(self, client: Client) -> object:
        raise NotImplementedError


class ClusterQuery(Query):
    """The user and the nodes. Every tab polls this, and so notices an outage."""

    def ask(self, client: Client) -> object:
        return {"user": client.user, "nodes": client.nodes()}


class SharesQuery(Query):
    """Each user's usage, and the resources that are counted across the cluster."""

    def ask(self, client: Client) -> object:
        shares = client.shares()
        return {"users": shares.users, "resources": shares.resources}


class PartitionsQuery(Query):
    def ask(self, client: Client) -> object:
        return client.partitions()


class ProjectsQuery(Query):
    """The projects, without each member's share, which the page does not show."""

    def ask(self, client: Client) -> object:
        return [each.model_dump(mode="json", exclude={"members"}) for each in client.projects()]


class ReservationsQuery(Query):
    def ask(self, client: Client) -> object:
        return client.reservations()


class JobsQuery(Query):
    """A page of jobs, the newest first."""

    state: str = ""  # with commas between several
    user: str | None = None
    node: str | None = None
    name: str | None = None
    before: Annotated[int, Field(ge=1)] | None = None
    rows: Annotated[int, Field(ge=1, lt=_MOST_ROWS)] = 100

    def ask(self, client: Client) -> object:
        jobs = client.jobs(
            all=True,
            state=self.state.split(",") if self.state else None,
            user=self.user,
            node=self.node,
            name_has=self.name,
            before=self.before,
            last=self.rows + 1,
        )
        return {"jobs": jobs[::-1][: self.rows], "more": len(jobs) > self.rows}


class JobQuery(Query):
    """A job's details, with all of its steps or with just one, and the advice of `hopq why`."""

    id: str
    step: str | None = None

    def ask(self, client: Client) -> object:
        job = client.job(self.id, step=self.step)
        return _without_environment(job) | {"remedy": remedy(job, job)}


class OutlinesQuery(Query):
    """What anyone may know of the first steps that an id names, such as their partitions."""

    id: str
    slow = True

    def ask(self, client: Client) -> object:
        first = next(client.overview(self.id, all=True), None)
        return first.steps if first else ()


class ProgressQuery(Query):
    """The counts and the stragglers of a job, or of some of its tasks."""

    id: str

    def ask(self, client: Client) -> object:
        return client.progress(self.id)


class SuggestionsQuery(Query):
    """What `hopq why` suggests for the tasks that ran out of memory or of time."""

    id: str
    slow = True

    def ask(self, client: Client) -> object:
        return suggestions(client, client.progress(self.id))


class RangesQuery(Query):
    """The states of one step's tasks, run-length encoded as [state, count, state, count, ...]."""

    id: str
    slow = True

    def ask(self, client: Client) -> object:
        runs = client.ranges(self.id)
        flat = [number for run in runs for number in (_STATE_NUMBERS[run.state], run.count)]
        return {"states": list(State), "runs": flat}


class TasksQuery(Query):
    """The first tasks that an id names, without their last lines of output."""

    id: str
    state: State | None = None
    rows: Annotated[int, Field(ge=1, le=_MOST_ROWS)] = 100

    def ask(self, client: Client) -> object:
        tasks = islice(client.iter_tasks(self.id, state=self.state), self.rows)
        tails = {"stdout_tail", "stderr_tail"}
        return [task.model_dump(mode="json", exclude=tails, exclude_none=True) for task in tasks]


class TaskQuery(Query):
    """One task's details with the advice of `hopq why`, or the details of one of its attempts."""

    id: str
    attempt: Annotated[int, Field(ge=1)] | None = None

    def ask(self, client: Client) -> object:
        task = client.task(self.id, attempt=self.attempt)
        if self.attempt is not None:
            return task
        return dict(task) | {"remedy": remedy(task, client.job(task.id, steps=False))}


class UsageHistoryQuery(Query):
    """What a running task has used over time, or None if its node has nothing to tell."""

    id: str
    slow = True

    def ask(self, client: Client) -> object:
        try:
            history = client.usage_history(self.id)
        except Refused:  # it has ended since the page asked
            return None
        return {"attempt": history.attempt, "points": history.points}


class HistoryQuery(Query):
    """The latest events of a job, a task or a node, or the latest that came before one."""

    id: str
    before: Annotated[int, Field(ge=1)] | None = None
    version: str = ""  # the page changes this to get past a cached answer that is out of date
    slow = True

    def ask(self, client: Client) -> dict[str, object]:
        events = list(client.history(self.id, last=_EVENTS_IN_A_PAGE + 1, before=self.before))
        return {"events": events[-_EVENTS_IN_A_PAGE:], "more": len(events) > _EVENTS_IN_A_PAGE}


class NodeQuery(Query):
    """A node's tasks and its latest events. A node that has been removed still has its events."""

    name: Annotated[str, Field(pattern="^[A-Za-z]")]

    def ask(self, client: Client) -> object:
        history = HistoryQuery(id=self.name).ask(client)  # refuses a node that has never joined
        try:
            return history | {"tasks": client.node_tasks(self.name)}
        except NotFound:
            return history | {"removed": True}


class TimelineQuery(Query):
    """The attempts that ran in the last `seconds`: on any node, or on one page of nodes."""

    seconds: Annotated[int, Field(ge=1, le=366 * 86_400)]
    page: Annotated[int, Field(ge=1)] | None = None
    find: str = ""  # a part of the names of the nodes that are paged
    slow = True

    def ask(self, client: Client) -> object:
        since = time() - self.seconds
        names = [] if self.page is None else self._matching_nodes(client, since)
        last_page = (len(names) - 1) // _TIMELINE_NODES + 1
        skip = (min(self.page or 1, last_page) - 1) * _TIMELINE_NODES
        shown = names[skip : skip + _TIMELINE_NODES]
        found = Timeline(attempts=(), complete=True)
        if shown or self.page is None:
            found = client.timeline(since, limit=_MOST_STRETCHES, nodes=shown)
        page = {"nodes": shown, "matching": len(names), "rows": _TIMELINE_NODES}
        return dict(found) | page | {"now": time() * 1000}

    def _matching_nodes(self, client: Client, since: float) -> list[str]:
        """Returns the cluster's nodes, and then the removed ones that were busy in the period."""
        names = [node.name for node in client.nodes()]
        names += sorted({*client.timeline(since, limit=1).nodes} - {*names})
        return [name for name in names if self.find.lower() in name.lower()]


def _without_environment(job: JobDetails) -> dict[str, object]:
    """Returns a job without its environment, which may hold secrets and is never shown."""
    return job.model_dump(mode="json", exclude_none=True, exclude={"steps": {"__all__": {"env"}}})
