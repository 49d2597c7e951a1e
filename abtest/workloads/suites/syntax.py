"""Calls that are hard to write: parallel, nested, typed, long, full of markup, not ASCII, or deep in a context."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from abtest.dsml.conversation import Message
from abtest.dsml.findings import Call
from abtest.dsml.judge import Expectation
from abtest.dsml.tools import read_tools
from abtest.errors import InputError
from abtest.workloads.case import Case
from abtest.workloads.suites.parts import ASSISTANT, RULE, Order, aside, data, exchange, log_lines

_SMALL_CALLS_OF_A_KIND = 2
_SHARES_OF_THE_CONTEXT = (4, 2, 1)


def cases(order: Order) -> Iterator[Case]:
    kinds = data("syntax.yaml")
    for kind in order.levels({"syntax": list(kinds)}).get("syntax", kinds):
        tools = read_tools([kinds[kind]["tool"]])
        example, *calls = (
            _asked(call, kinds[kind].get("ask"), tools[0].name, order.seed) for call in kinds[kind]["calls"]
        )
        shown = [Call(tools[0].name, arguments) for arguments in (example[1].arguments, *example[1].more)]
        opening = [ASSISTANT, *(exchange(example[0], *shown) if order.small else [])]
        short = [
            Case(f"{kind}-{number}", [*opening, Message("user", ask)], tools, expect, RULE, axes={"syntax": kind})
            for number, (ask, expect) in enumerate(calls[:_SMALL_CALLS_OF_A_KIND] if order.small else calls, 1)
        ]
        if order.workload.context is None:
            yield from short
            continue
        yield from (replace(case, axes=case.axes | {"context": "short"}) for case in short)
        if order.measure(short[0]) > order.workload.context:
            raise InputError(f"context {order.workload.context} is shorter than the suite's own prompts")
        for tokens in (order.workload.context // share for share in _SHARES_OF_THE_CONTEXT):
            if order.measure(short[0]) < tokens:
                yield _lengthened(short[0], tokens, order)


def _asked(call: dict[str, Any], ask: str | None, tool: str, seed: int) -> tuple[str, Expectation]:
    arguments = call.get("arguments") or {"text": log_lines(call["lines"], str(seed))}
    text = call.get("ask") or str(ask).format(value=arguments["text"])
    return text, Expectation(True, tool, arguments, tuple(call.get("more", ())))


def _lengthened(case: Case, tokens: int, order: Order) -> Case:
    """To within a line or two of `tokens`, and never over."""

    def with_lines(count: int) -> Case:
        messages = [case.messages[0], *aside(count, str(order.seed)), *case.messages[1:]]
        return replace(case, id=f"{case.id}@{tokens}", messages=messages, axes=case.axes | {"context": str(tokens)})

    base, lines = order.measure(case), 50
    for _ in range(2):
        lines = max(1, lines * (tokens - base) // (order.measure(with_lines(lines)) - base))
    while lines and order.measure(with_lines(lines)) > tokens:
        lines -= 1
    return with_lines(lines)
