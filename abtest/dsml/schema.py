"""One tool's JSON Schema, and what it says about an invoke."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from abtest.dsml.calls import UNREADABLE, Invoke, json_value
from abtest.dsml.findings import Fault, Finding
from abtest.dsml.tidy import tidied

_WRAPPER_NAMES = frozenset({"arguments", "input", "args", "params", "parameters"})
_ANY_TYPE = frozenset({"string", "integer", "number", "boolean", "null", "array", "object"})
_TYPE_NAMES = {
    str: "string",
    int: "integer",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}


class ToolSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises ValueError if `schema` is no JSON Schema."""
        self._root = tidied(schema)
        self._validator = jsonschema_rs.validator_for(self._root, validate_formats=False, offline=True)
        self._types_by_schema: dict[int, frozenset[str]] = {}
        self.declared: dict[str, frozenset[str]] = {}
        """Each parameter, with the JSON types that it may have."""
        self.listed: dict[str, list[Any]] = {}
        """The values of those that are enumerations."""
        self._extra: frozenset[str] | None = None
        for part in self._parts(self._root, ("allOf", "anyOf", "oneOf"), set()):
            for name, declared in part.get("properties", {}).items():
                self.declared[name] = self.declared.get(name, frozenset()) | self._types(declared)
                if listed := [value for inner in self._parts(declared, (), set()) for value in inner.get("enum", [])]:
                    self.listed[name] = listed
            if part.get("additionalProperties", False) is not False:
                self._extra = self._types(part["additionalProperties"])
        self.required = [name for part in self._parts(self._root, (), set()) for name in part.get("required", [])]

    def faults(self, invoke: Invoke) -> list[Fault]:
        faults = []
        for name, value in invoke.arguments.items():
            allowed = self.declared.get(name, self._extra)
            if allowed is None:
                if len(invoke.arguments) == 1 and name in _WRAPPER_NAMES and _holds_an_object(value):
                    faults.append(Fault(Finding.WRAPPED_ARGUMENTS, invoke.offsets[name], name))
                faults.append(Fault(Finding.UNKNOWN_PARAMETER, invoke.offsets[name], name))
            elif value is not UNREADABLE and (actual := _type_of(value)) not in allowed:
                faults.append(Fault(Finding.WRONG_TYPE, invoke.offsets[name], f"{name}: {actual}"))
        faults += [
            Fault(Finding.MISSING_PARAMETER, invoke.offset, name)
            for name in self.required
            if name not in invoke.arguments
        ]
        if UNREADABLE not in invoke.arguments.values():
            faults += self._violations(invoke, {fault.offset for fault in faults})
        return faults

    def _violations(self, invoke: Invoke, explained: set[int]) -> list[Fault]:
        try:
            if self._validator.is_valid(invoke.arguments):
                return []
            for error in self._validator.iter_errors(invoke.arguments):
                offset = invoke.offsets[str(error.instance_path[0])] if error.instance_path else invoke.offset
                if offset not in explained and (error.instance_path or not explained):
                    return [Fault(Finding.SCHEMA_VIOLATION, offset, error.message[:200])]
        except ValueError as error:  # nested past the validator's limit, or half a surrogate pair
            return [Fault(Finding.SCHEMA_VIOLATION, invoke.offset, str(error)[:200])]
        return []

    def _parts(self, schema: Any, keywords: tuple[str, ...], seen: set[int]) -> Iterator[dict[str, Any]]:
        """`schema` and every schema that it reaches through $ref or the given combinators."""
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            for part in [self._target(schema), *(p for word in keywords for p in schema.get(word, []))]:
                yield from self._parts(part, keywords, seen)

    def _types(self, schema: Any) -> frozenset[str]:
        if not isinstance(schema, dict):
            return _ANY_TYPE
        if id(schema) not in self._types_by_schema:
            self._types_by_schema[id(schema)] = _ANY_TYPE  # what a $ref cycle sees
            stated = schema.get("type", _ANY_TYPE)
            allowed = frozenset([stated] if isinstance(stated, str) else stated)
            if "number" in allowed:
                allowed |= {"integer"}
            allowed &= self._types(self._target(schema))
            for keyword in ("anyOf", "oneOf"):
                if keyword in schema:
                    allowed &= frozenset().union(*map(self._types, schema[keyword]))
            self._types_by_schema[id(schema)] = allowed
        return self._types_by_schema[id(schema)]

    def _target(self, schema: dict[str, Any]) -> Any:
        """Where its $ref leads."""
        first, *steps = unquote(schema.get("$ref", "")).split("/")
        if first != "#":
            return _anchored(self._root, first[1:]) if first else None
        target = self._root
        for step in steps:
            if isinstance(target, list):
                target = dict(zip(map(str, range(len(target))), target, strict=True))
            if not isinstance(target, dict):
                return None
            target = target.get(step.replace("~1", "/").replace("~0", "~"))
        return target


def _anchored(schema: Any, name: str) -> Any:
    if isinstance(schema, dict) and schema.get("$anchor") == name:
        return schema
    inner = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    return next(filter(None, (_anchored(item, name) for item in inner)), None)


def _type_of(value: Any) -> str:
    if isinstance(value, float):
        return "integer" if value.is_integer() else "number"
    return "integer" if isinstance(value, Decimal) else _TYPE_NAMES[type(value)]


def _holds_an_object(value: Any) -> bool:
    return isinstance(json_value(value) if isinstance(value, str) else value, dict)
