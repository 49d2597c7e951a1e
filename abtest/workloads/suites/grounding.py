"""Does the model call the tool that is offered, or one that it remembers? Generated from the seed, along eight axes."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from typing import NamedTuple

from abtest.dsml.conversation import Message
from abtest.dsml.findings import Call
from abtest.dsml.judge import Expectation
from abtest.dsml.tools import Tool
from abtest.errors import InputError
from abtest.workloads.case import Case, fresh_identifier
from abtest.workloads.suites.parts import ASSISTANT, RULE, Order, aside, data, exchange, simple_tool

# The first level of each is the easy one, at which the axis rests while others vary.
_AXES = {
    "example": ("shown", "none"),
    "tool_names": ("natural", "random"),
    "parameter_names": ("natural", "random"),
    "similar_tools": ("none", "some"),
    "distance": ("near", "far"),
    "history": ("fresh", "invalid"),
    "thinking": ("off", "on", "switched"),
    "tool_count": ("4", "16", "64"),
}
_SMALL_TOOL_COUNTS = ("1", "2", "4")
_MOST_CASES = 20_000
_MOST_TOOLS = 1024
_LOOK_ALIKES = {
    "old": "Retired; do not use.",
    "test": "Returns made-up data, for tests only.",
    "bulk": "For nightly batch jobs only.",
}


class _Action(NamedTuple):
    name: str
    parameter: str
    description: str
    ask: str
    values: list[str]


def cases(order: Order) -> Iterator[Case]:
    axes = _AXES | ({"tool_count": _SMALL_TOOL_COUNTS} if order.small else {})
    # Unless it is an axis, thinking is the arm's to set.
    resting = {axis: levels[0] for axis, levels in axes.items() if axis != "thinking"}
    crossed = order.levels(axes, numeric=["tool_count"])
    each = order.workload.cases or (4 if order.small else 16)
    if math.prod(map(len, crossed.values())) * each > _MOST_CASES:
        raise InputError(f"these axes make over {_MOST_CASES:,} cases")
    if not all(1 <= int(count) <= _MOST_TOOLS for count in crossed.get("tool_count", [])):
        raise InputError(f"tool_count is from 1 to {_MOST_TOOLS}")
    cells = [dict(zip(crossed, levels, strict=True)) for levels in product(*crossed.values())]
    if not crossed:  # one axis at a time
        cells = [resting, *({axis: level} for axis in axes for level in axes[axis] if level != resting.get(axis))]
    for cell, number in product(cells, range(each)):
        name = "plain" if cell is resting else ",".join(f"{axis}={level}" for axis, level in cell.items())
        yield _case(f"{name}/{number + 1}", resting | cell, cell, number, order)


def _case(id: str, levels: Mapping[str, str], cell: dict[str, str], number: int, order: Order) -> Case:
    """Case `number` asks for the same thing in every cell, so that cells differ only in their levels."""
    key, actions = f"{order.seed}/{number}", [_Action(*row) for row in data("actions.yaml")]
    action = actions[number % len(actions)]
    target, *examples = sorted(action.values, key=lambda value: fresh_identifier("xxxx", key + value))
    tools = _tools(actions, number, levels, key)
    name, (parameter,) = tools[0].name, (tools[0].parameters or {})["properties"]
    thinking = levels.get("thinking")
    reasoning = "I should use a tool for this." if thinking == "on" else None
    history: list[Message] = []
    if levels["example"] == "shown":
        for value in examples[:2]:
            history += exchange(action.ask.format(value), Call(name, {parameter: value}), reasoning=reasoning)
    if levels["history"] == "invalid":
        invented = Call("bash", {"command": f"{action.name.partition('_')[2]} {examples[2]}"})
        history += exchange(
            action.ask.format(examples[2]), invented, result="Error: unsupported call.", reasoning=reasoning
        )
    if levels["distance"] == "far":
        history += aside(12 if order.small else 400, key)
    return Case(
        id,
        [ASSISTANT, *history, Message("user", action.ask.format(target))],
        sorted(tools, key=lambda tool: fresh_identifier("xxxx", key + str(tool.description))),
        Expectation(True, name, {parameter: target}),
        RULE,
        axes=cell,
        thinking=None if thinking is None else thinking != "off",
    )


def _tools(actions: list[_Action], number: int, levels: Mapping[str, str], key: str) -> list[Tool]:
    """The one that is asked for comes first."""
    action, *others = actions[number % len(actions) :] + actions[: number % len(actions)]
    rows = [(action.name, action.description, action.parameter)]
    for extra in range(int(levels["tool_count"]) - 1):
        other, region = others[extra % len(others)], extra // len(others)
        suffix, scope = (f"_region_{region}", f" Only for region {region}.") if region else ("", "")
        rows.append((other.name + suffix, other.description + scope, other.parameter))
    if levels["similar_tools"] == "some":
        rows += [
            (f"{action.name}_{end}", f"{action.description} {why}", action.parameter)
            for end, why in _LOOK_ALIKES.items()
        ]

    def named(axis: str, natural: str) -> str:
        return fresh_identifier("XXX_XXXX", f"{key}/{natural}").lower() if levels[axis] == "random" else natural

    return [
        simple_tool(named("tool_names", name), about, named("parameter_names", parameter))
        for name, about, parameter in rows
    ]
