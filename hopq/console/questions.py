"""What the page can ask. Each model is a query string, and answers itself through the client."""

from itertools import islice
from time import time
from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field

from hopq import Client, JobDetails, State

_MOST_ROWS = 1_000
_MOST_STRETCHES = 2_000
_NODE_EVENTS = 100
_STATE_NUMBERS = {state: number for number, state in enumerate(State)}


class Question(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    slow: ClassVar[bool] = False  # it may take many round trips, or wait for a node

    def ask(self, client: Client) -> object:
        raise NotImplementedError


class Cluster(Question):
    """Every tab asks this all the time, and learns from it whether the cluster is there."""

    def ask(self, client: Client) -> object:
        return {"user": client.user, "nodes": client.nodes()}


class Shares(Question):
    def ask(self, client: Client) -> object:
        shares = client.shares()
        return {"users": shares.users, "resources": shares.resources}


class Jobs(Question):
    """A page of them, the newest first."""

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


class Job(Question):
    id: str
    step: str | None = None

    def ask(self, client: Client) -> object:
        return _without_environment(client.job(self.id, step=self.step))


class Progress(Question):
    id: str

    def ask(self, client: Client) -> object:
        return client.progress(self.id)


class Ranges(Question):
    """The states of one step's tasks, as a flat list: a state's number, how many, and so on."""

    id: str
    slow = True

    def ask(self, client: Client) -> object:
        runs = client.ranges(self.id)
        flat = [number for run in runs for number in (_STATE_NUMBERS[run.state], run.count)]
        return {"states": list(State), "runs": flat}


class Tasks(Question):
    id: str
    state: State | None = None
    rows: Annotated[int, Field(ge=1, le=_MOST_ROWS)] = 100

    def ask(self, client: Client) -> object:
        tasks = islice(client.iter_tasks(self.id, state=self.state), self.rows)
        tails = {"stdout_tail", "stderr_tail"}
        return [task.model_dump(mode="json", exclude=tails, exclude_none=True) for task in tasks]


class Task(Question):
    id: str

    def ask(self, client: Client) -> object:
        return client.task(self.id)


class History(Question):
    id: str
    version: str = ""  # changed by the page when it knows that an earlier answer is out of date
    slow = True

    def ask(self, client: Client) -> object:
        events = list(islice(client.history(self.id), _MOST_ROWS))
        return {"events": events, "more": len(events) == _MOST_ROWS}


class Node(Question):
    name: Annotated[str, Field(pattern="^[A-Za-z]")]

    def ask(self, client: Client) -> object:
        return {
            "tasks": client.node_tasks(self.name),
            "events": list(client.history(self.name, last=_NODE_EVENTS)),
        }


class Timeline(Question):
    seconds: Annotated[int, Field(ge=1, le=366 * 86_400)]
    slow = True

    def ask(self, client: Client) -> object:
        found = client.timeline(time() - self.seconds, limit=_MOST_STRETCHES)
        return {"attempts": found.attempts, "complete": found.complete, "now": time() * 1000}


def _without_environment(job: JobDetails) -> object:
    """The page never shows it, and it is where secrets are kept."""
    return job.model_dump(mode="json", exclude_none=True, exclude={"steps": {"__all__": {"env"}}})
