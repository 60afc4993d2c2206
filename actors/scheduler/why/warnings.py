"""What a submitter is told at once, and would otherwise find out only by waiting."""

import re
from collections.abc import Callable

from actors.model.demand import Demand, Needs, Tenant, needs_of
from actors.scheduler.placement.context import PlacementContext
from actors.scheduler.why.obstacles import lasting_obstacle
from broker.protocol.ids import JobId
from broker.protocol.specs import JobSpec, StepSpec, varies_by_task
from broker.protocol.states import Reason
from broker.protocol.units import counted
from broker.protocol.views import Waiting

_MOST = 5  # warnings of each of the two kinds, before the rest are only counted
# Judging a step's needs can take a look at every node. So only as many distinct needs are judged as
# this many looks allow, within the bounds below.
_NODE_LOOKS = 100_000
_FEWEST_NEEDS, _MOST_NEEDS = 100, 1_000
_HARMLESS_SIGNALS = ("CHLD", "CONT", "URG", "WINCH")  # these end no process that lacks a handler


def about_options(spec: JobSpec) -> list[str]:
    """Warns of options that will not do what the submitter probably expects."""
    warnings = list(dict.fromkeys(each for step in spec.steps for each in _about_step(step)))
    if len(warnings) > _MOST:
        warnings[_MOST:] = [f"and {counted(len(warnings) - _MOST, 'more warning')}"]
    return warnings


def about_waiting(
    spec: JobSpec,
    owner: str,
    context: PlacementContext,
    explain: Callable[[Demand], Waiting],
) -> list[str]:
    """Warns of steps that no known node suits, that exceed a whole pool, or that have a barrier."""
    stuck: dict[tuple[Needs, str], list[str]] = {}  # the names of the steps, by needs and project
    judged: dict[tuple[Needs, str], bool] = {}  # whether each is stuck
    most = min(
        max(_NODE_LOOKS // (len(context.filter_cache.table.traits) or 1), _FEWEST_NEEDS),
        _MOST_NEEDS,
    )
    unjudged = 0
    for number, step in enumerate(spec.steps):
        needs, project = kind = needs_of(step), step.project or ""
        if kind not in judged:
            if len(judged) == most:
                unjudged = len(spec.steps) - number
                break
            judged[kind] = _is_stuck(Tenant(owner, project, needs.partition), needs, context)
        if judged[kind]:
            stuck.setdefault((needs._replace(grace=0), project), []).append(step.name)
    warnings = []
    for (needs, project), steps in list(stuck.items())[:_MOST]:
        why = explain(Demand(JobId(0), "", needs, 1, owner, project=project))
        where = ""
        if len(spec.steps) > 1:
            where = f" at step {steps[0]}" + f" and {len(steps) - 1:,} more" * (len(steps) > 1)
        warnings.append(f"it will wait{where}, because {why.detail}. To run it, {why.advice}")
    if others := sum(map(len, list(stuck.values())[_MOST:])):
        warnings.append(f"it will wait at {counted(others, 'more step')}; `hopq why` says what for")
    if unjudged:
        warnings.append(
            f"its steps ask for more than {most:,} different things, so the last "
            f"{counted(unjudged, 'step')} went unchecked; `hopq why` says if a step can never run"
        )
    return warnings


def _is_stuck(tenant: Tenant, needs: Needs, context: PlacementContext) -> bool:
    """Says whether a wait would surprise the submitter, who expects one for a reservation."""
    obstacle = lasting_obstacle(context.pools.resolve(tenant), needs, context)
    return obstacle is not None and obstacle.reason is not Reason.NODES_UNAVAILABLE


def _about_step(step: StepSpec) -> list[str]:
    warnings = []
    if step.warn_signal and not (step.time_limit or step.preemptible):
        warnings.append("the warning signal will not be sent, because there is no time limit")
    if step.warn_signal and _warning_may_kill_shell(step, step.warn_signal.signal):
        warnings.append(
            f"SIG{step.warn_signal.signal} may kill the shell, and so end the task before its "
            "program can act on the warning; start the program with `exec`, or `trap` the signal"
        )
    if step.retries and step.no_rerun:
        warnings.append("a failed task will not be retried, because of no_rerun")
    if step.straggler_limit and len(step.indices) < 3:
        warnings.append("the straggler limit does nothing without an array of 3 tasks or more")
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


def _warning_may_kill_shell(step: StepSpec, signal: str) -> bool:
    """Returns whether the command is for a Unix shell that neither execs nor sets a trap."""
    return (
        isinstance(step.command, str)
        and (step.label or {}).get("os") != "windows"
        and signal not in _HARMLESS_SIGNALS
        and not re.search(r"\b(exec|trap)\s", step.command)
    )
