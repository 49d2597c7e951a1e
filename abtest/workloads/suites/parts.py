"""What suites build their cases from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any

from ruamel.yaml import YAML

from abtest.dsml.conversation import Message, PastCall
from abtest.dsml.findings import Call
from abtest.dsml.tools import Tool
from abtest.errors import InputError
from abtest.spec.section import suggestion
from abtest.spec.workload import Workload
from abtest.workloads.case import Case, fresh_identifier

RULE = "the suite states what is expected"
ASSISTANT = Message("system", "You are a helpful assistant.")

Measure = Callable[[Case], int]
"""A case's length in tokens, as the baseline renders it."""


@dataclass(frozen=True)
class Order:
    workload: Workload
    seed: int
    measure: Measure

    @property
    def small(self) -> bool:
        return self.workload.size == "small"

    def levels(self, axes: Mapping[str, Sequence[str]], numeric: Sequence[str] = ()) -> dict[str, list[str]]:
        """Of the axes that the workload names. A `numeric` axis takes any whole number."""
        chosen = {}
        for axis, levels in self.workload.axes.items():
            if axis not in axes:
                raise InputError(f'{self.workload.suite} has no axis "{axis}"\n  {suggestion(axis, axes)}')
            spelt = (
                {True: "on", False: "off"}[level] if isinstance(level, bool) else str(level).lower()
                for level in levels or axes[axis]
            )
            chosen[axis] = list(dict.fromkeys(spelt))
            for level in chosen[axis]:
                if level not in axes[axis] and not (axis in numeric and level.isdigit()):
                    raise InputError(f'the axis {axis} has no level "{level}"\n  {suggestion(level, axes[axis])}')
        return chosen


@cache
def text(name: str) -> str:
    return (files("abtest.workloads.suites") / "data" / name).read_text("utf-8").strip()


@cache
def data(name: str) -> Any:
    return YAML(typ="safe").load(text(name))


def simple_tool(name: str, description: str, parameter: str) -> Tool:
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return Tool(name, description, schema)


def exchange(ask: str, *calls: Call, result: str = "ok", reasoning: str | None = None) -> list[Message]:
    """A request, the calls that answered it, and their results."""
    past = tuple(PastCall.of("call_" + fresh_identifier("xxxxxxxx", f"{ask}{n}"), call) for n, call in enumerate(calls))
    results = (Message("tool", result, call_id=call.id) for call in past)
    return [Message("user", ask), Message("assistant", "", reasoning, past), *results]


def log_lines(count: int, key: str) -> str:
    """Text that takes up room and asks for nothing. A line is some 25 tokens."""
    return "\n".join(
        fresh_identifier("99:99:99 worker-9 job xxxxxx done in 999 ms", f"{key}/{n}") for n in range(count)
    )


def aside(lines: int, key: str) -> list[Message]:
    if not lines:
        return []
    return [
        Message("user", f"For reference only, last night's log:\n{log_lines(lines, key)}"),
        Message("assistant", "Noted."),
    ]
