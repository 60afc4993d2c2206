"""Writes the wire protocol's JSON Schemas from its models: `python docs/write_schemas.py`."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from broker.protocol import codec, new_values
from broker.protocol.base import VERSION
from broker.protocol.events import Announcement
from broker.protocol.node_messages import Heartbeat, Probe, Report, ToWorker
from broker.protocol.requests import AnyReply, AnyRequest
from broker.protocol.upstream import FetchResults

FOLDER = Path(__file__).parent / "schemas"
FAMILIES = {
    "requests": AnyRequest,
    "replies": AnyReply,
    "events": Announcement,
    "from-nodes": Heartbeat | Report | FetchResults | Probe,
    "to-nodes": ToWorker,
}
# What pydantic writes for a bound on a value that a function of ours has parsed.
_BOUNDS = {"gt": "exclusiveMinimum", "ge": "minimum", "le": "maximum"}


def schema(name: str) -> dict[str, Any]:
    found = TypeAdapter(FAMILIES[name]).json_schema()
    models = (
        found.get("$defs", {}) | {"Announcement": found} if name == "events" else found["$defs"]
    )
    for kind in codec.kinds(FAMILIES[name]).values():
        model = models[kind.__name__]  # these two have defaults in Python, but not on the wire
        model["properties"]["v"] = {"const": VERSION}
        model["required"] = ["v", "type", *model.get("required", ())]
    if all(kind.for_clients for kind in codec.kinds(FAMILIES[name]).values()):
        _add_exact_fields(models)
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": f"hopq {name}"}
    return head | _tidied(found)


def _add_exact_fields(models: dict[str, Any]) -> None:
    """Describes the pairs of `new_values.py`: a field has old values, and its partner any."""
    for value in new_values.NEAREST:
        enum = type(value).__name__
        if enum not in models:
            continue
        models[enum]["enum"].remove(value)
        reference = {"$ref": f"#/$defs/{enum}"}
        for model in models.values():
            for name, field in list(model.get("properties", {}).items()):
                if reference in field.get("anyOf", [{"$ref": field.get("$ref")}]):
                    about = f"If present, this newer value is the real `{name}`."
                    exact = {"type": "string", "description": about, "examples": []}
                    partner = model["properties"].setdefault(new_values.EXACT + name, exact)
                    partner["examples"].append(value)


def text(name: str) -> str:
    """A line for each model, which keeps the files short and their changes readable."""
    whole = schema(name)
    models = (
        f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in whole.pop("$defs").items()
    )
    head = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in whole.items())
    return "{\n" + head + ' "$defs": {\n' + ",\n".join(models) + "\n }\n}\n"


def _tidied(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_tidied, node))
    if not isinstance(node, dict):
        return node
    return {
        _BOUNDS.get(key, key): _tidied(value)
        for key, value in node.items()
        if key != "title" or not isinstance(value, str)
    }


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for family in FAMILIES:
        (FOLDER / f"{family}.json").write_text(text(family))
