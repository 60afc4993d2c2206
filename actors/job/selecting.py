"""Finds the tasks that an id names."""

from collections.abc import Mapping
from itertools import islice

from broker.protocol.ids import Selector
from broker.protocol.requests import Refuse
from broker.protocol.specs import StepSpec


def select(steps: Mapping[str, StepSpec], selector: Selector) -> list[tuple[StepSpec, list[range]]]:
    """Each step that `selector` reaches, with the positions of its tasks."""
    if selector.step is None:
        return [(step, [range(len(step.indices))]) for step in steps.values()]
    step = steps.get(selector.step)
    if step is None:
        known = ", ".join(_all_of(each, selector) for each in islice(steps.values(), 5))
        known += ", ..." * (len(steps) > 5)
        raise Refuse("not_found", f"there is no task {selector}; job {selector.job} has {known}")
    if selector.indices is None:
        return [(step, [range(len(step.indices))])]
    try:
        spans = step.indices.positions(selector.indices)
    except ValueError as error:
        raise Refuse("invalid", str(error)) from None
    if not spans:
        known = _all_of(step, selector)
        raise Refuse("not_found", f"there is no task {selector}; job {selector.job} has {known}")
    return [(step, spans)]


def _all_of(step: StepSpec, selector: Selector) -> str:
    if not step.array:
        return step.task_id(selector.job, 0)
    text = str(Selector(selector.job, step.name, step.indices))
    return text if len(text) < 80 else text[:75] + "...]"
