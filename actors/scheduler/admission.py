"""Completes a submitted job with the site's defaults, so that nothing later has to guess."""

import re

from actors.settings import SchedulerSettings
from broker.protocol import limits
from broker.protocol.specs import JobOptions, JobSpec, StepOptions, StepSpec, given, varies_by_task
from broker.protocol.text import printable


def complete(spec: JobSpec, settings: SchedulerSettings) -> JobSpec:
    stop, defaults = settings.stop, settings.defaults
    for_steps = {"cpus": 1, "grace": stop.grace, "on_stop_timeout": stop.on_stop_timeout}
    for_steps |= given(defaults, StepOptions)
    steps = tuple(
        step.model_copy(
            update=for_steps
            | given(step, StepOptions)
            | {"label": (defaults.label or {}) | (step.label or {})}
        )
        for step in spec.steps
    )
    for_job = {"hook_timeout": stop.hook_timeout} | given(defaults, JobOptions)
    name = spec.name or _name_after(spec.steps[0])
    return spec.model_copy(
        update=for_job | given(spec, JobOptions) | {"name": name, "steps": steps}
    )


def warnings_for(step: StepSpec) -> list[str]:
    warnings = []
    if step.warn_signal and not step.time_limit:
        warnings.append("the warning signal will not be sent, because there is no time limit")
    for option, template in (("output", step.output), ("error", step.error)):
        if template and re.search("%[jAaN]", re.split(r"[/\\]", template)[-1]):
            warnings.append(f"% means nothing in the {option} file's name; use {{job}}, {{index}}")
        if not template or template.startswith("/dev/") or len(step.indices) == 1:
            continue
        if not varies_by_task(template):
            warnings.append(
                f"every task of the array will write to the same {option} file; "
                "put {index} in its name to keep them apart"
            )
    return warnings


def _name_after(step: StepSpec) -> str:
    program = step.command.split()[0] if isinstance(step.command, str) else step.command[0]
    return printable(re.split(r"[/\\]", program)[-1])[: limits.NAME_CHARS] or "job"
