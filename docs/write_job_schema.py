"""Writes job.schema.json from the models and the help: `python docs/write_job_schema.py`."""

import json
from pathlib import Path
from typing import Any, get_args

from broker.protocol import limits
from broker.protocol.conditions import Milestone
from broker.protocol.specs import JobSpec, Occasion, StepSpec
from hopq.cli.submit import submit
from hopq.specs.job_file import STEP_KEYS, TOP_KEYS
from hopq.specs.options import JobWideOptions
from hopq.specs.workflow import JOINS

Schema = dict[str, Any]

_NUMBER = r"([0-9]+(\.[0-9]+)?|\.[0-9]+)"
_PIECE = " *[0-9]+( *- *[0-9]+( *: *[0-9]+)?)? *"
_THROTTLE = "% *0*[1-9][0-9]* *"
_OCCASION = f" *({'|'.join(get_args(Occasion))}|none) *"
_TEXT = {"type": ["string", "integer"]}


def _written(pattern: str, **number: Any) -> Schema:
    return {"anyOf": [{"type": "string", "pattern": f"^ *({pattern}) *$"}, number]}


def _one_or_more(each: Schema) -> Schema:
    return {"anyOf": [each, {"type": "array", "items": each}]}


# The models describe what these become. A person writes them in these forms.
_FORMS: dict[str, Schema] = {
    "duration": _written(
        f"{_NUMBER}|({_NUMBER} ?([mM][sS]|[wdhmsWDHMS]) ?)+|([0-9]+-)?[0-9]+(:[0-5][0-9]){{2}}",
        type="number",
        minimum=0,
    ),
    "size": _written(f"{_NUMBER} ?([kmgtpKMGTP][iI]?)?[bB]?", type="integer", minimum=0),
    "command": {
        "anyOf": [
            {"type": "string", "pattern": r"\S"},
            {"type": "array", "items": _TEXT, "minItems": 1},
        ]
    },
    "names": _one_or_more({"type": "string", "minLength": 1}),
    "jobs": _one_or_more(_written("[0-9]+( *, *[0-9]+)*", type="integer", minimum=0)),
    "table": {"type": "object", "additionalProperties": _TEXT},
}
_KEYS_BY_FORM = {
    "duration": "time_limit grace on_stop_timeout lost_after retry_delay hook_timeout "
    "detach_timeout",
    "size": "memory",
    "command": "command on_stop node_setup node_cleanup",
    "names": "on_node not_on_node propagate " + " ".join(JOINS),
    "table": "env label annotation",
}
_OWN_FORMS: dict[str, Schema] = {
    "array": {
        "anyOf": [
            {"type": "string", "pattern": f"^({_PIECE}(,{_PIECE})*({_THROTTLE})?| *{_THROTTLE})$"},
            *_one_or_more({"type": "integer", "minimum": 0, "maximum": limits.INDEX})["anyOf"],
        ]
    },
    "each_line": {
        "anyOf": [
            {"type": "string", "minLength": 1},
            {"type": "array", "items": _TEXT, "minItems": 1, "maxItems": limits.ITEMS},
        ]
    },
    "notify": _one_or_more({"type": "string", "pattern": f"^{_OCCASION}(,{_OCCASION})*$"}),
    "once": _one_or_more({"type": "string", "pattern": f"[0-9].*: *({'|'.join(Milestone)}) *$"}),
    "begin": {"type": ["string", "number"]},
    "shell": {"type": "boolean"},
    "stop_signal": _TEXT,
    "warn_signal": {"type": "string", "pattern": ".@."},
    "tolerate": _written(f"[0-9]+|{_NUMBER} ?%", type="integer", minimum=0),
    "straggler_limit": _written(f"{_NUMBER} ?[xX]?", type="number", exclusiveMinimum=1),
}
_HELP = {
    "command": "A string runs in the shell, and a list runs as it is.",
    "each_line": "A task for each line of this file, or each string of this list: HOPQ_ITEM.",
    "shell": "Join a list's words, and run them in the shell.",
}
_STEP_HELP = {
    "name": "The step's name, as in the id 12_NAME.",
    "after": "Start when these steps have succeeded.",
    "after_any": "Start when these steps have ended, however.",
    "after_failure": "Start when these steps have ended, if any of them failed.",
    "after_each": "Start each task when theirs with the same index has finished.",
    "always": "Run last, whatever happened, even after a cancel.",
}


def _from_model(model: Any) -> dict[str, Schema]:
    found = {}
    for key, field in model.model_json_schema()["properties"].items():
        kinds = [kind for kind in field.get("anyOf", [field]) if kind.get("type") != "null"]
        found[key] = {k: v for k, v in kinds[0].items() if k not in ("title", "default")}
    return found


def schema() -> Schema:
    of_step, of_job = _from_model(StepSpec), _from_model(JobSpec)
    forms = _OWN_FORMS | {
        key: {"$ref": f"#/definitions/{form}"}
        for form, keys in _KEYS_BY_FORM.items()
        for key in keys.split()
    }
    flags = {option.name: getattr(option, "help", None) or "" for option in submit.params}
    helps = {name: " ".join(text.split()) for name, text in flags.items()} | _HELP

    def described(kind: Schema, text: str) -> Schema:
        # In this draft, whatever stands beside a $ref is ignored.
        return {"description": text, **({"allOf": [kind]} if "$ref" in kind else kind)}

    step = {key: described((of_step | forms)[key], (helps | _STEP_HELP)[key]) for key in STEP_KEYS}
    step["name"]["pattern"] = "^(?!.*_[0-9]+$)[A-Za-z][A-Za-z0-9_-]{0,63}$"
    forms |= {join: {"$ref": "#/definitions/jobs"} for join in JOINS}
    top = {
        key: described((of_job | forms)[key], helps[key])
        if key in JobWideOptions.__annotations__
        else {"$ref": f"#/definitions/step/properties/{key}"}
        for key in TOP_KEYS
    }
    steps = {"type": "array", "items": {"$ref": "#/definitions/step"}}
    top["step"] = described(steps | {"minItems": 1, "maxItems": limits.STEPS}, "The job's steps.")
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "hopq job file",
        "type": "object",
        "properties": top,
        "additionalProperties": False,
        "anyOf": [
            {"required": ["command"]},
            {"required": ["step"], "properties": {"step": {"items": {"required": ["command"]}}}},
        ],
        "definitions": {
            "step": {"type": "object", "properties": step, "additionalProperties": False},
            **_FORMS,
        },
    }


def text() -> str:
    return json.dumps(schema(), indent=2) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("job.schema.json").write_text(text())
