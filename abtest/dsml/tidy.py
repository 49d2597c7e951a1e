"""Bring a tool's schema, as clients write it, to draft 2020-12."""

from typing import Any

_DATA = {"const", "enum", "default", "examples", "example"}
_SCHEMAS_BY_NAME = {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def tidied(schema: Any) -> Any:
    if isinstance(schema, list):
        return [tidied(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    tidy = {key: _keyword(key, value) for key, value in schema.items() if not _says_nothing(key, value)}
    if isinstance(tidy.get("items"), list):
        tidy["prefixItems"], tidy["items"] = tidy["items"], tidy.pop("additionalItems", True)
    for exclusive, bound in _BOUNDS.items():
        if isinstance(tidy.get(exclusive), bool) and tidy.pop(exclusive) and bound in tidy:
            tidy[exclusive] = tidy.pop(bound)
    return tidy


def _keyword(key: str, value: Any) -> Any:
    if key in _SCHEMAS_BY_NAME and isinstance(value, dict):
        return {name: tidied(item) for name, item in value.items()}
    return value if key in _DATA else tidied(value)


def _says_nothing(key: str, value: Any) -> bool:
    # A remote $ref is never fetched, so it constrains nothing.
    is_remote = key == "$ref" and isinstance(value, str) and not value.startswith("#")
    return (
        is_remote
        or key == "$schema"
        or (value is None and key != "const")
        or (key == "required" and isinstance(value, bool))
    )
