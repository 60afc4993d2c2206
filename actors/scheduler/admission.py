"""Completes a submitted job with the site's defaults, and checks it against the site's rules."""

import re
from typing import Any, NamedTuple

from actors.model import policy
from actors.model.bulk import Bulk
from actors.model.messages import Admission
from actors.model.settings import SchedulerSettings
from actors.model.sizes import JobSize
from broker.protocol import graph, limits, soft_limits
from broker.protocol.indices import Array
from broker.protocol.specs import JobOptions, JobSpec, StepOptions, StepSpec, given
from broker.protocol.text import printable

_DETACH_TIMEOUT = 3600.0


class ArrayLayout(NamedTuple):
    """A step's indices, and the name of the step whose list of items its tasks are given."""

    array: Array | None
    items_of: str | None


def array_layouts(spec: JobSpec) -> dict[str, ArrayLayout]:
    """Returns the layout of each step, by name.

    A step with `after_each` inherits the indices and the items of the step that it follows, unless
    it has its own.
    """
    if not any(step.after_each for step in spec.steps):
        return {s.name: ArrayLayout(s.array, s.name if s.items else None) for s in spec.steps}
    steps = {step.name: step for step in spec.steps}
    layouts: dict[str, ArrayLayout] = {}
    for name in graph.in_order(spec.steps):
        step = steps[name]
        upstream = [layouts[each] for each in step.after_each or ()]
        inherited = (Array(each.array.indices) for each in upstream if each.array)
        lists = (each.items_of for each in upstream if each.items_of is not None)
        layouts[name] = ArrayLayout(
            step.array or next(inherited, None), name if step.items else next(lists, None)
        )
    return layouts


def admit(spec: JobSpec, owner: str, settings: SchedulerSettings) -> Admission:
    """Returns the job as it is to be stored. Raises Refuse if the rules allow it for nobody."""
    completed, for_admins = complete(spec, owner, settings), None
    for step in {policy.ruled_options(step): step for step in completed.steps}.values():
        for breach in policy.breaches(step, owner, settings):
            named = breach._replace(detail=f"step {step.name}: " * bool(step.name) + breach.detail)
            if breach.options != ("priority",):
                raise named.refusal()
            for_admins = named.refusal()
        if too_long := policy.hook_breach(completed, step.partition or "", settings):
            raise too_long.refusal()
    bulk = Bulk.of(completed)
    return Admission(completed.without_bulk(), bulk, JobSize.of(completed, bulk), for_admins)


def complete(spec: JobSpec, owner: str, settings: SchedulerSettings) -> JobSpec:
    """Returns the job with a name, each step's layout, and a default for each open option."""
    stop, defaults = settings.stop, settings.defaults
    for_steps = {"cpus": 1, "grace": stop.grace, "on_stop_timeout": stop.on_stop_timeout}
    for_steps |= given(defaults, StepOptions)
    layouts = array_layouts(spec)
    steps = tuple(
        step.model_copy(
            update={name: value for name, value in for_steps.items() if getattr(step, name) is None}
            | policy.defaults_for(step, owner, settings)
            | {"label": (defaults.label or {}) | (step.label or {})}
            | layouts[step.name]._asdict()
            | (_for_interactive(step, defaults) if step.is_interactive else {})
            # The longest limit stands for none, so that a job can decline the site's default.
            | ({"time_limit": None} if step.time_limit == limits.SECONDS else {})
        )
        for step in spec.steps
    )
    for_job: dict[str, Any] = {"hook_timeout": stop.hook_timeout} | given(defaults, JobOptions)
    for_job |= given(spec, JobOptions)
    for_job["soft_limits"] = soft_limits.carried(spec.soft_limits, for_job.get("propagate"))
    name = spec.name or _name_after(spec.steps[0])
    return spec.model_copy(update=for_job | {"name": name, "steps": steps, "added_env": None})


def _for_interactive(step: StepSpec, defaults: StepOptions) -> dict[str, Any]:
    """Returns the options in which an interactive step departs from the site's defaults."""
    timeout = step.detach_timeout or defaults.detach_timeout or _DETACH_TIMEOUT
    return {"detach_timeout": timeout, "output": step.output, "error": step.error, "retries": None}


def _name_after(step: StepSpec) -> str:
    """Returns a name for a job that has none: the file name of the step's program."""
    program = step.command.split()[0] if isinstance(step.command, str) else step.command[0]
    return printable(re.split(r"[/\\]", program)[-1])[: limits.NAME_CHARS] or "job"
