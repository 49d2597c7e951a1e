"""Read invokes and their values out of a completion's tags."""

import json
import math
from decimal import Decimal
from typing import Any, NamedTuple, NoReturn

from abtest.dsml.findings import Fault, Finding
from abtest.dsml.scan import END_PARAMETER, INVOKE, PARAMETER, Tag

UNREADABLE = object()
"""Stands for a value that is not JSON, so that the parameter still counts as given."""


class Invoke(NamedTuple):
    name: str
    offset: int
    arguments: dict[str, Any]
    offsets: dict[str, int]


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _number(text: str) -> float | Decimal:
    value = float(text)
    return value if math.isfinite(value) else Decimal(text)


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant, parse_float=_number)


def json_value(text: str) -> Any:
    """The value of one RFC 8259 text, or UNREADABLE."""
    try:
        return _DECODER.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return UNREADABLE


def read_invokes(raw: str, tags: list[Tag]) -> tuple[list[Invoke], list[Fault]]:
    invokes: list[Invoke] = []
    faults: list[Fault] = []
    for position, tag in enumerate(tags):
        if tag.kind == INVOKE:
            invokes.append(Invoke(tag.name, tag.start, {}, {}))
        elif tag.kind == END_PARAMETER and invokes and (opener := tags[position - 1]).kind == PARAMETER:
            text = raw[opener.end : tag.start]
            value = text if opener.is_string else json_value(text)
            if value is UNREADABLE:
                faults.append(Fault(Finding.BAD_JSON_VALUE, opener.end, opener.name))
            if opener.name in invokes[-1].arguments:
                faults.append(Fault(Finding.DUPLICATE_PARAMETER, opener.start, opener.name))
            invokes[-1].arguments[opener.name] = value
            invokes[-1].offsets[opener.name] = opener.start
    return invokes, faults
