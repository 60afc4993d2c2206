"""What a dependent task is told of the tasks that it waited for: the file HOPQ_RESULTS."""

from typing import Literal

from broker.protocol.base import Message, Model, Number
from broker.protocol.ids import JobIdField, StepName, TaskId
from broker.protocol.states import Cause, State

Cursor = tuple[Number, Number]


class Upstream(Model):
    """One entry of that file. A task that never ran has its state, and no facts."""

    id: TaskId
    step: str | None = None
    index: int | None = None
    item: str | None = None
    state: State
    cause: Cause | None = None
    exit_code: int | None = None
    signal: int | None = None
    attempt: int | None = None
    node: str | None = None
    run_time: float | None = None


class Results(Model):
    """The entries that all of a step's tasks share."""

    version: Number  # launches of one step with equal versions have equal entries
    tasks: tuple[Upstream, ...] | None = None  # None: too many for a launch, so fetch them


class FetchResults(Message):
    """From a worker that holds an attempt of this step. It asks again until it is answered."""

    type: Literal["fetch_results"] = "fetch_results"
    cluster: str
    job: JobIdField
    step: StepName
    version: Number
    after: Cursor = (0, 0)


class ResultsPage(Message):
    """Repeats the fields of the request that it answers."""

    type: Literal["results_page"] = "results_page"
    job: JobIdField
    step: StepName
    version: Number
    after: Cursor
    tasks: tuple[Upstream, ...]
    next: Cursor | None = None
