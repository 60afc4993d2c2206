"""The scheduler's sections of the settings."""

import contextlib
import difflib
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from broker.protocol import limits
from broker.protocol.base import MistakeAt, Section, quote
from broker.protocol.specs import (
    Command,
    JobOptions,
    Labels,
    Name,
    Period,
    PolicyName,
    Priority,
    Resources,
    StepOptions,
)
from broker.protocol.units import Duration, Size, parse_duration, parse_size

Count = Annotated[int, Field(ge=0, strict=True)]

_DAY = 86_400.0


def _parse_count(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{quote(str(value))} is not a count; write 200000 without quotes")
    return value


def _or_unlimited(parse: Callable[[Any], int]) -> BeforeValidator:
    """Validates a quota, which the word "unlimited" switches off."""

    def validate(value: Any) -> int:
        try:
            return limits.BYTES if str(value).strip().lower() == "unlimited" else parse(value)
        except ValueError as error:
            raise ValueError(f'{error}, or "unlimited"') from None

    return BeforeValidator(validate)


CountQuota = Annotated[int, _or_unlimited(_parse_count)]
SizeQuota = Annotated[int, _or_unlimited(parse_size)]


class LivenessSettings(Section):
    heartbeat: Annotated[Duration, Field(ge=0.05)] = 2.0
    suspect_after: Period = 6.0
    lease: Period = 30.0
    max_lost_after: Duration = 600.0
    abandon_after: Period = 7 * _DAY
    max_losses: Count = 3  # times that a task is run again after losing its node

    @model_validator(mode="before")
    @classmethod
    def _follow_a_short_lease(cls, given: Any) -> Any:
        """What is left open shrinks to fit what is given."""
        with contextlib.suppress(ValueError, TypeError, AttributeError):  # the fields will say why
            given = dict(given.items())
            if "lease" in given:
                given.setdefault("suspect_after", min(parse_duration(given["lease"]) / 2, 6))
            if "suspect_after" in given:
                given.setdefault("heartbeat", min(parse_duration(given["suspect_after"]) / 3, 2))
        return given

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not self.heartbeat < self.suspect_after <= self.lease:
            raise ValueError("heartbeat must be less than suspect_after, and that at most lease")
        return self


class StopSettings(Section):
    grace: Duration = 15.0
    on_stop_timeout: Period = 15.0
    kill_timeout: Period = 60.0
    hook_timeout: Period = 300.0


class LaunchSettings(Section):
    auto_release: Count = 0


class HistorySettings(Section):
    keep: Period = 30 * _DAY


class NotifySettings(Section):
    command: Command | None = None
    timeout: Period = 30.0
    stderr_lines: Annotated[int, Field(ge=0, le=20, strict=True)] = 10  # of each failed task


class AccessSettings(Section):
    admins: tuple[Name, ...] | None = None  # None: whoever runs the scheduler


class LimitSettings(Section):
    """The most that some tasks may have on nodes at once."""

    max_tasks: Count | None = None
    max_cpus: Count | None = None
    max_gpus: Count | None = None
    max_memory: Size | None = None


class UserSettings(LimitSettings):
    """What one user may have on nodes and in the queue at once, and their weight in fair share."""

    max_priority: Priority | None = None  # administrators may ask for any
    weight: Annotated[float, Field(gt=0)] | None = None  # None: 1
    max_jobs: CountQuota | None = None
    max_steps: CountQuota | None = None
    max_stored: SizeQuota | None = None


class SchedulingSettings(UserSettings):
    """The keys of UserSettings here hold for every user whose own table leaves them open."""

    max_jobs: CountQuota = 200_000
    max_steps: CountQuota = 500_000
    max_stored: SizeQuota = 2 * 2**30
    half_life: Period = _DAY
    gpu_weight: Annotated[float, Field(ge=0)] = 8.0  # the CPUs that a GPU counts as
    reserve_after: Duration = 10.0  # until room is held for a task with no foreseeable start
    preempt_after: Duration = 60.0  # how long a preemptible task runs before it must give way
    preempt_grace: Duration = 120.0  # the longest that each stage of stopping it may then take
    resources: Resources = Field(default_factory=dict)  # counted across the cluster
    users: dict[Name, UserSettings] = Field(default_factory=dict)

    def of(self, user: str) -> UserSettings:
        own = self.users.get(user) or UserSettings()
        return own.model_copy(update={key: getattr(self, key) for key, v in own if v is None})


class PartitionSettings(Section):
    """Some nodes, and the rules for the work that runs on them."""

    default: bool = False
    labels: Labels | None = None  # that its nodes have; None: partition=NAME
    default_time: Period | None = None
    max_time: Period | None = None
    max_nodes: Annotated[int, Field(ge=1, strict=True)] | None = None  # for one task
    max_priority: Priority | None = None  # administrators may ask for any
    users: tuple[Name, ...] | None = None  # with neither this nor `projects`, everyone may use it
    projects: tuple[PolicyName, ...] | None = None
    preemptible: bool = False  # all of its tasks are
    per_user: LimitSettings = Field(default_factory=LimitSettings)
    total: LimitSettings = Field(default_factory=LimitSettings)

    @model_validator(mode="after")
    def _check_times(self) -> Self:
        if self.default_time and self.max_time and self.default_time > self.max_time:
            raise MistakeAt("it is longer than max_time", "default_time")
        return self

    def node_labels(self, name: str) -> dict[str, str]:
        """Returns the labels that make a node one of this partition's, which is called `name`."""
        return {"partition": name} if self.labels is None else self.labels

    def admits(self, user: str, project: str) -> bool:
        if self.users is None and self.projects is None:
            return True
        return user in (self.users or ()) or project in (self.projects or ())


class ProjectSettings(LimitSettings):
    """A group of users whose work shares limits, a budget and a place in fair share."""

    users: tuple[Name, ...] | None = None  # None: anyone may name it, and it is nobody's default
    weight: Annotated[float, Field(gt=0)] = 1.0
    cpu_hours: Annotated[float, Field(ge=0)] | None = None  # for each calendar month, in UTC
    gpu_hours: Annotated[float, Field(ge=0)] | None = None

    def admits(self, user: str) -> bool:
        return self.users is None or user in self.users


class Defaults(StepOptions, JobOptions):
    model_config = ConfigDict(extra="forbid")


class SchedulerSettings(Section):
    liveness: LivenessSettings = Field(default_factory=LivenessSettings)
    stop: StopSettings = Field(default_factory=StopSettings)
    launch: LaunchSettings = Field(default_factory=LaunchSettings)
    scheduling: SchedulingSettings = Field(default_factory=SchedulingSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    notify: NotifySettings = Field(default_factory=NotifySettings)
    access: AccessSettings = Field(default_factory=AccessSettings)
    defaults: Defaults = Field(default_factory=Defaults)
    partitions: dict[PolicyName, PartitionSettings] = Field(default_factory=dict)
    projects: dict[PolicyName, ProjectSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        defaults = [name for name, each in self.partitions.items() if each.default]
        if len(defaults) > 1:
            reason = f"{defaults[0]} is the default partition already, and there can be only one"
            raise MistakeAt(reason, "partitions", defaults[1], "default")
        for name, partition in self.partitions.items():
            if "," in name:
                reason = "the name cannot have a comma, which `sbatch -p` puts between partitions"
                raise MistakeAt(reason, "partitions", name)
            for project in partition.projects or ():
                self._check_project(project, "partitions", name, "projects")
        if self.defaults.partition:
            raise MistakeAt("give that partition `default = true` instead", "defaults", "partition")
        if self.defaults.reservation:
            raise MistakeAt("a reservation cannot be a default", "defaults", "reservation")
        if self.projects and self.defaults.project:
            self._check_project(self.defaults.project, "defaults", "project")
        return self

    def _check_project(self, name: str, *place: str) -> None:
        if name not in self.projects:
            near = difflib.get_close_matches(name, self.projects, 1)
            hint = f"did you mean {near[0]}?" if near else f"declare it under [projects.{name}]"
            raise MistakeAt(f"there is no project {name}; {hint}", *place)

    @cached_property
    def default_partition(self) -> str | None:
        return next((name for name, each in self.partitions.items() if each.default), None)

    @cached_property
    def projects_by_user(self) -> dict[str, list[str]]:
        """The projects that list each user, in the order of the file."""
        found: dict[str, list[str]] = {}
        for name, project in self.projects.items():
            for user in project.users or ():
                found.setdefault(user, []).append(name)
        return found


# Returns the settings that are in force. A reload replaces them between two batches, so whatever
# outlives a batch keeps this function, and not the settings or a value that is taken from them.
CurrentSettings = Callable[[], SchedulerSettings]


class RebootPlan(Section):
    """How `node reboot` works at this site. It is set in `[node]`, beside the node's scripts."""

    command: Command | None = None
    on_scheduler: bool = False
    boot_timeout: Period = 900.0
