"""Converts the arguments of an advance reservation to the form that is sent."""

from collections.abc import Callable
from typing import Any

from hopq.errors import InvalidInput
from hopq.specs.begin import timestamp
from hopq.specs.options import names_in, node_names_in


def fields(nodes: Any, begin: Any, users: Any, projects: Any, now: float) -> dict[str, Any]:
    """Returns those fields of `AddReservation`. `now` is the scheduler's. Raises InvalidInput."""
    names = _converted("nodes", node_names_in, nodes)
    return {
        "nodes": None if [name.lower() for name in names] == ["all"] else names,
        "begin": _converted("begin", lambda value: timestamp(value, now), begin),
        "users": _converted("users", names_in, users),
        "projects": _converted("projects", names_in, projects),
    }


def _converted(option: str, convert: Callable[[Any], Any], value: Any) -> Any:
    try:
        return convert(value)
    except (ValueError, TypeError) as error:
        raise InvalidInput(str(error), option) from None
