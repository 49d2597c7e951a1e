"""The experiment file's JSON Schema, for editors. The models decide what is valid; this follows them."""

import re
from typing import Any

from abtest.spec.experiment import OPEN_VARIABLES, VARIABLES, Experiment

Schema = dict[str, Any]

_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}


def experiment_schema() -> Schema:
    schema = Experiment.model_json_schema()
    parts, keys = schema["$defs"], schema["properties"]
    # An arm's settings may stand at the top level instead, and the name may come from the file's.
    for part in parts.values():
        part.pop("required", None)
    schema["required"] = ["arms", "workload"]
    parts["Runtime"]["properties"]["version"]["anyOf"].append({"type": "number"})
    parts["Runtime"]["properties"]["env"] = {"type": "object", "description": "The server's environment variables."}
    mitigations = parts["Mitigations"]["properties"]
    for part, key in ((mitigations, "footer"), (mitigations, "retry"), (parts["Load"]["properties"], "check")):
        part[key] = _or(part[key], {"type": "boolean"})
    parts["Workload"]["properties"]["axes"]["type"] = ["object", "array", "string"]
    del parts["Workload"]["properties"]["axes"]["additionalProperties"]
    one_mitigation = [{"enum": list(mitigations)}, parts["Mitigations"]]
    short_forms = {
        **{name: [_TEXT] for name in ("Artifact", "Runtime")},
        **{name: [_INTEGER] for name in ("Load", "Background")},
        "Encoding": [parts["Encoding"]["properties"]["name"]],
        "Arm": [{"type": "null"}],
        "Mitigations": [one_mitigation[0], {"type": "array", "items": {"anyOf": one_mitigation}}],
    }
    parts |= {name: _or(parts[name], *forms) for name, forms in short_forms.items()}
    open_ended = _TEXT | {"pattern": f"^({'|'.join(map(re.escape, OPEN_VARIABLES))})"}
    keys["vary"]["items"] = {"anyOf": [{"enum": VARIABLES}, open_ended]}
    keys["arms"]["additionalProperties"] = False
    keys |= {name: _or(keys[name], keys[name]["items"]) for name in ("vary", "workload", "load")}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **_without_noise(schema)}


def _or(schema: Schema, *others: Schema) -> Schema:
    return {"anyOf": [schema, *others]} | {key: schema[key] for key in schema.keys() & {"description"}}


def _without_noise(value: Any) -> Any:
    """Titles only repeat the keys, and pydantic leaves its own names for bounds on values that it converts."""
    if isinstance(value, list):
        return list(map(_without_noise, value))
    if not isinstance(value, dict):
        return value
    names = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
    return {
        names.get(key, key): _without_noise(item)
        for key, item in value.items()
        if key != "title" and not (key == "default" and (item is None or isinstance(item, dict | list)))
    }
