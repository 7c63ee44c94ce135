"""A JSON Schema for autocompletion in editors. Only the parser decides what is valid."""

import inspect
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from explorer.catalog import EVERYTHING
from explorer.custom.code.options import CUSTOM, LAYERS
from explorer.space.adaptive import Refinement, Tuning
from explorer.space.seeds import MoreSeeds

Schema = dict[str, Any]

# YAML 1.1 reads 1e-3 as text.
_NUMBER = {"type": ["number", "string"], "pattern": r"^([-+]?[\d.]+([eE][-+]?\d+)?|auto|none)$"}
_NUMBERS = {"$ref": "#/$defs/numbers"}


def json_schema() -> Schema:
    span = _mapping(dict.fromkeys(("min", "max", "per_decade"), _NUMBER), ["min", "max"])
    keys = {
        "name": {"type": "string", "description": "Names the store and the report."},
        **{kind: _one_or_list(_defined(kind)) for kind in CUSTOM},
        "train": _one_or_list({"type": "string", "description": "Your function, as file.py:name."}),
        "command": _one_or_list({"type": "string", "description": "A line with {lr} and {seed}."}),
        "config": {"type": "object", "description": "Your script's settings. A list is an axis."},
        "read": {"type": "object", "description": "The name that `command` prints for a metric."},
        "memory": _NUMBERS | {"description": "How far back the task makes the model remember."},
        "lr": {"anyOf": [_NUMBERS, span], "description": "A list, or {min, max, per_decade}."},
        "seeds": {
            "anyOf": [_NUMBERS, _options(MoreSeeds)],
            "description": "A count, a list, or {min, max}.",
        },
        "training": _one_or_list(_defined("training")),
        "probes": _one_or_list(_defined("probe")),
        "refine": {"anyOf": [{"type": "boolean"}, _options(Refinement)]},
        "tune": _options(Tuning),
        "against": {"type": "string", "description": "An option to take memory's place."},
        "exclude": _one_or_list({"type": "object", "description": "A combination not to run."}),
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "An Explorer search space",
        **_mapping(keys, ["lr"]),
        "anyOf": [{"required": list(CUSTOM)}, {"required": ["train"]}, {"required": ["command"]}],
        "$defs": {"numbers": _one_or_list(_NUMBER)} | {kind: _entries(kind) for kind in EVERYTHING},
    }


def _defined(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _entries(kind: str) -> Schema:
    if kind == "training":
        return _options(EVERYTHING[kind][kind])
    choices: list[Schema] = []
    for name, entry in EVERYTHING[kind].items():
        called = {"const": name, "description": inspect.getdoc(entry)}
        choices += [called, _options(entry, name=called)]
    if kind in CUSTOM:
        own = {"type": "string", "pattern": ":", "description": "Your own class, as file.py:Class."}
        keys = ["name", *(LAYERS if kind == "architecture" else ())]
        choices += [
            own,
            *({"type": "object", "properties": {key: own}, "required": [key]} for key in keys),
        ]
    return {"anyOf": choices}


def _options(model: type[BaseModel], **leading: Schema) -> Schema:
    described = model.model_json_schema()
    hidden = getattr(model, "derived", ())
    options = {k: _option(field) for k, field in described["properties"].items() if k not in hidden}
    return _mapping(leading | options, [*leading, *described.get("required", ())])


def _option(described: Schema) -> Schema:
    value = described.get("anyOf", [described])[0]
    words = {key: described[key] for key in ("description", "default") if key in described}
    if value["type"] in ("number", "integer"):
        return _NUMBERS | words
    if value["type"] == "boolean":
        return _one_or_list({"enum": [True, False, "auto"]}) | words
    if "enum" in value:
        return _one_or_list({"enum": value["enum"]}) | words
    return {"type": list(dict.fromkeys([value["type"], "array"]))} | words


def _mapping(properties: Schema, required: Iterable[str]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _one_or_list(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}]}
