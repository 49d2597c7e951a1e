"""What a server's parser made of a completion, against the raw output of the same generation."""

from typing import Any, Literal

from abtest.dsml.calls import json_value
from abtest.dsml.conversation import Message
from abtest.dsml.findings import Call, Finding, Judgment, is_grounded
from abtest.dsml.judge import same_json
from abtest.dsml.markup import END_OF_REASONING
from abtest.dsml.scan import MARKER

Handling = Literal["faithful", "repaired", "mistyped", "altered", "leaked", "lost"]
HANDLINGS: tuple[Handling, ...] = ("faithful", "repaired", "mistyped", "altered", "leaked", "lost")
"""From best to worst."""


def delivered_calls(message: Message) -> list[dict[str, Any]]:
    """Arguments that are no JSON object stay text."""
    parsed = ((call, json_value(call.arguments or "{}")) for call in message.calls)
    return [
        {"name": call.name, "arguments": value if isinstance(value, dict) else call.arguments} for call, value in parsed
    ]


def handling(raw: str, judged: Judgment, message: Message, delivered: Judgment) -> Handling:
    """`judged` is of the raw output, and `delivered` of the message."""
    leaked = MARKER.search(message.content) or (END_OF_REASONING in message.content and judged.calls is not None)
    if leaked or any(MARKER.search(call.arguments) for call in message.calls):
        return "leaked"
    if judged.calls is None:
        if message.calls:
            # In broken markup a parameter only seems to be missing, so that is no excuse for dropping it.
            excused = {fault.finding for fault in judged.faults} - {Finding.MISSING_PARAMETER}
            new = {fault.finding for fault in delivered.faults} - excused
            return "altered" if new or delivered.calls is None else "repaired"
        return "lost" if MARKER.search(raw) else "faithful"
    got = delivered_calls(message)
    if len(got) < len(judged.calls) or (
        not got and not message.content.strip() and raw.rpartition(END_OF_REASONING)[2].strip()
    ):
        return "lost"
    if len(got) == len(judged.calls) and all(map(_is_same, judged.calls, got)):
        return "faithful"
    if not is_grounded(judged.finding) and is_grounded(delivered.finding):
        return "repaired"
    return (
        "mistyped"
        if len(got) == len(judged.calls) and all(map(_differs_only_in_type, judged.calls, got))
        else "altered"
    )


def _is_same(call: Call, got: dict[str, Any]) -> bool:
    return call.name == got["name"] and same_json(call.arguments, got["arguments"])


def _differs_only_in_type(call: Call, got: dict[str, Any]) -> bool:
    def retyped(one: Any, other: Any) -> bool:
        return isinstance(one, str) and not isinstance(other, str) and same_json(json_value(one), other)

    theirs = got["arguments"]
    return (
        call.name == got["name"]
        and isinstance(theirs, dict)
        and theirs.keys() == call.arguments.keys()
        and all(
            same_json(v, theirs[k]) or retyped(v, theirs[k]) or retyped(theirs[k], v) for k, v in call.arguments.items()
        )
    )
