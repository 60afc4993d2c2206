"""A compact view of many jobs: what each step asks for, and its tasks in groups."""

from typing import Annotated

from broker.protocol.base import Model, as_text
from broker.protocol.conditions import Conditions
from broker.protocol.ids import JobId
from broker.protocol.indices import IndexSet
from broker.protocol.text import OsText
from broker.protocol.views import JobInfo, TaskInfo


class StepOutline(Model):
    """What a step asks of the cluster. Only its owner and administrators see the paths."""

    name: str
    is_array: bool
    throttle: int | None = None
    cpus: int | None = None
    memory: int | None = None
    gpus: int | None = None
    resource: dict[str, int] | None = None
    priority: int | None = None
    time_limit: float | None = None
    label: dict[str, str] | None = None
    on_node: tuple[str, ...] | None = None
    not_on_node: tuple[str, ...] | None = None
    no_rerun: bool | None = None
    partition: str | None = None
    project: str | None = None
    reservation: str | None = None
    preemptible: bool | None = None
    cwd: OsText | None = None
    output: OsText | None = None
    error: OsText | None = None
    unlisted: int | None = None  # how many waiting tasks a brief overview leaves out


class TaskGroup(Model):
    """One task that has run, or consecutive tasks that have not run and have the same status."""

    step: str
    indices: Annotated[IndexSet, as_text(IndexSet, IndexSet.parse)]
    first: TaskInfo  # the group's first task, without its item and its output
    time_limit: float | None = None  # set if these tasks have a limit other than the step's


class Overview(Model):
    """A job with some of its tasks, and the steps that those tasks belong to."""

    job: JobInfo
    after: tuple[JobId, ...] | None = None
    after_any: tuple[JobId, ...] | None = None
    after_failure: tuple[JobId, ...] | None = None
    after_each: tuple[JobId, ...] | None = None
    once: Conditions | None = None
    steps: tuple[StepOutline, ...]
    groups: tuple[TaskGroup, ...]
