"""The rules of partitions and projects that follow from the settings alone.

They are checked when a job is submitted or changed. A job that has been accepted keeps its time
limit and its priority, whatever the settings say later. The rules that depend on what is running,
or on the date, are in `actors/scheduler/`.
"""

from collections.abc import Collection, Iterator
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

from actors.model.demand import CPUS, GPUS, MEMORY, TASKS, Tenant, amounts_of, in_words
from actors.model.settings import LimitSettings, SchedulerSettings
from broker.protocol import limits
from broker.protocol.requests import Refuse
from broker.protocol.specs import JobOptions, StepOptions
from broker.protocol.units import format_duration

LIMIT_KEYS = {TASKS: "max_tasks", CPUS: "max_cpus", MEMORY: "max_memory", GPUS: "max_gpus"}
BUDGET_KEYS = {CPUS: "cpu_hours", GPUS: "gpu_hours"}
# The options of a step that some rule reads.
OPTIONS = (
    "partition", "project", "preemptible", "no_rerun", "time_limit", "priority", "cpus", "memory",
    "gpus", "grace", "on_stop_timeout",
)  # fmt: skip
ruled_options = attrgetter(*OPTIONS)
# An administrator may change a step in breach of the rules that read only these options.
OVERRULED_BY_ADMINS = (("time_limit",), ("priority",))

_NAMES_LISTED = 10


def resolve(tenant: Tenant, settings: SchedulerSettings) -> Tenant:
    """Returns the tenant whose rules apply. It differs if the settings have changed since a submit.

    A project that is not declared is only a name in the usage reports.
    """
    user, project, partition = tenant
    project = project if project in settings.projects else ""
    partition = partition or settings.default_partition or "" if settings.partitions else ""
    return tenant if (project, partition) == tenant[1:] else Tenant(user, project, partition)


def limits_on(tenant: Tenant, settings: SchedulerSettings) -> dict[Tenant, LimitSettings]:
    """Returns the limits of the tenant's project and partition, each under its *scope*.

    A scope is a tenant with some fields left empty, and covers every tenant that has the others.
    """
    user, project, partition = tenant
    found: dict[Tenant, LimitSettings] = {}
    if project in settings.projects:
        found[Tenant(project=project)] = settings.projects[project]
    if rules := settings.partitions.get(partition):
        found[Tenant(user, partition=partition)] = rules.per_user
        found[Tenant(partition=partition)] = rules.total
    return found


def limit_rule(scope: Tenant, name: str) -> str:
    """Returns the key in the settings that limits this amount in this scope."""
    if scope.partition:
        table = f"partitions.{scope.partition}.{'per_user' if scope.user else 'total'}"
    else:
        table = f"projects.{scope.project}" if scope.project else "scheduling"
    return f"{table}.{LIMIT_KEYS[name]}"


def scope_in_words(scope: Tenant) -> str:
    """Names whom a limit is for, as in "alice in partition debug"."""
    if scope.partition:
        return f"{scope.user} in " * bool(scope.user) + f"partition {scope.partition}"
    return f"project {scope.project}" if scope.project else scope.user


def defaults_for(step: StepOptions, owner: str, settings: SchedulerSettings) -> dict[str, Any]:
    """Returns the options that a new step gets from its partition and its owner's projects.

    They take precedence over `[defaults]`.
    """
    name = step.partition or settings.default_partition
    partition = settings.partitions.get(name or "")
    options: dict[str, Any] = {"partition": name}
    if step.project is None and (own := settings.projects_by_user.get(owner)):
        admitted = (each for each in own if not partition or partition.admits(owner, each))
        options["project"] = next(admitted, own[0])
    if partition and partition.preemptible and step.preemptible is None:
        options["preemptible"] = True
    elif step.no_rerun and step.preemptible is None:
        options["preemptible"] = None
    if partition and partition.max_priority is not None and step.priority is None:
        options["priority"] = min(settings.defaults.priority or 0, partition.max_priority)
    if partition and step.time_limit is None:
        given = filter(None, (settings.defaults.time_limit, partition.max_time))
        options["time_limit"] = partition.default_time or min(given, default=None)
    return options


def defaults_after_move(
    old: StepOptions, changes: StepOptions, settings: SchedulerSettings
) -> dict[str, Any]:
    """Returns the options that follow when an update moves a step to another partition."""
    left, entered = (settings.partitions.get(each.partition or "") for each in (old, changes))
    options: dict[str, Any] = {}
    if entered is None or entered is left:
        return options
    if changes.preemptible is None and (entered.preemptible or (left and left.preemptible)):
        options["preemptible"] = entered.preemptible
    if not (changes.time_limit or old.time_limit):
        options["time_limit"] = entered.default_time or entered.max_time
    return options


class Breach(NamedTuple):
    """A rule that a step breaks."""

    code: str  # of the refusal
    detail: str
    rule: str | None  # its key in the settings
    options: tuple[str, ...] = ()  # those that the rule reads, besides partition and project

    def refusal(self) -> Refuse:
        return Refuse(self.code, f"{self.detail} ({self.rule})" if self.rule else self.detail)


def access_breach(tenant: Tenant, settings: SchedulerSettings) -> Breach | None:
    """Returns why the user may not use the project or the partition, if there is a reason."""
    user, project, name = tenant
    if project and settings.projects:
        if project not in settings.projects:
            return Breach("invalid", _not_among("project", project, settings.projects), None)
        if not settings.projects[project].admits(user):
            detail = f"{user} is not a member of project {project}"
            return Breach("forbidden", detail, f"projects.{project}.users")
    if not name and settings.partitions:
        detail = f"there is no default partition, so name one of {_listed(settings.partitions)}"
        return Breach("invalid", detail, None)
    if name and name not in settings.partitions:
        return Breach("invalid", _not_among("partition", name, settings.partitions), None)
    if name and not (partition := settings.partitions[name]).admits(user, project):
        if partition.projects:
            detail = f"{user} may use partition {name} only for {_listed(partition.projects)}"
            return Breach("forbidden", detail, f"partitions.{name}.projects")
        return Breach(
            "forbidden", f"{user} may not use partition {name}", f"partitions.{name}.users"
        )
    return None


def breaches(step: StepOptions, owner: str, settings: SchedulerSettings) -> Iterator[Breach]:
    """Yields each rule that the step breaks."""
    tenant = Tenant(owner, step.project or "", step.partition or settings.default_partition or "")
    if breach := access_breach(tenant, settings):
        yield breach
    yield from _partition_breaches(step, tenant.partition, settings)
    if step.preemptible and step.no_rerun:
        detail = "a task with --no-rerun is never preempted, so it cannot be preemptible"
        yield Breach("invalid", detail, None, ("preemptible", "no_rerun"))
    amounts = amounts_of(step.cpus or 1, step.memory or 0, step.gpus or 0, ())
    for scope, most in limits_on(tenant, settings).items():
        for name, amount in amounts:
            if (limit := getattr(most, LIMIT_KEYS[name])) is not None and amount > limit:
                detail = (
                    f"a task needs {in_words(name, amount)}, and {scope_in_words(scope)} may have "
                    f"{in_words(name, limit)} at once"
                )
                yield Breach("invalid", detail, limit_rule(scope, name), (name[1:],))
    if project := settings.projects.get(tenant.project):
        for name, key in BUDGET_KEYS.items():
            if getattr(project, key) == 0 and name in dict(amounts):
                detail = f"project {tenant.project} has a budget of 0 {key[:3].upper()} hours"
                yield Breach("invalid", detail, f"projects.{tenant.project}.{key}", (name[1:],))


def time_breach(time_limit: float | None, name: str, settings: SchedulerSettings) -> Breach | None:
    """Returns a breach if the partition of this name does not allow such a time limit."""
    partition = settings.partitions.get(name)
    if partition is None or partition.max_time is None:
        return None
    if (time_limit or limits.SECONDS) <= partition.max_time:
        return None
    asked = "no time limit"
    if time_limit and time_limit < limits.SECONDS:
        asked = f"a time limit of {format_duration(time_limit)}"
    detail = (
        f"it asks for {asked}, and partition {name} allows {format_duration(partition.max_time)}"
    )
    return Breach("invalid", detail, f"partitions.{name}.max_time", ("time_limit",))


def hook_breach(job: JobOptions, name: str, settings: SchedulerSettings) -> Breach | None:
    """Returns a breach if the job's hooks could run for longer than this partition allows."""
    partition = settings.partitions.get(name)
    if partition is None or partition.max_time is None or not (job.node_setup or job.node_cleanup):
        return None
    longest = max(partition.max_time, settings.defaults.hook_timeout or settings.stop.hook_timeout)
    if (job.hook_timeout or 0) <= longest:
        return None
    detail = f"in partition {name}, hook_timeout may be at most {format_duration(longest)}"
    return Breach("invalid", detail, f"partitions.{name}.max_time")


def _partition_breaches(
    step: StepOptions, name: str, settings: SchedulerSettings
) -> Iterator[Breach]:
    if (partition := settings.partitions.get(name)) is None:
        return
    if breach := time_breach(step.time_limit, name, settings):
        yield breach
    # A task runs on while it is being stopped, so these would otherwise be a way round `max_time`.
    for option in ("grace", "on_stop_timeout") if partition.max_time else ():
        usual = getattr(settings.defaults, option) or getattr(settings.stop, option)
        if (getattr(step, option) or 0) > (longest := max(partition.max_time or 0, usual)):
            detail = f"in partition {name}, {option} may be at most {format_duration(longest)}"
            yield Breach("invalid", detail, f"partitions.{name}.max_time", (option,))
    if (most := partition.max_priority) is not None and (step.priority or 0) > most:
        detail = f"in partition {name}, only an administrator can give a priority above {most}"
        yield Breach("forbidden", detail, f"partitions.{name}.max_priority", ("priority",))
    if partition.preemptible and (step.no_rerun or not step.preemptible):
        detail = f"every task in partition {name} is preemptible"
        detail += ", and a task with --no-rerun cannot be" * bool(step.no_rerun)
        yield Breach(
            "invalid", detail, f"partitions.{name}.preemptible", ("preemptible", "no_rerun")
        )


def _not_among(kind: str, name: str, declared: Collection[str]) -> str:
    known = f"there are {_listed(declared)}" if declared else "the settings declare none"
    return f"there is no {kind} {name}; {known}"


def _listed(names: Collection[str]) -> str:
    return ", ".join(islice(names, _NAMES_LISTED)) + " and more" * (len(names) > _NAMES_LISTED)
