"""The mitigations, as pure functions of a request's own tools and history. None looks at what is expected."""

import tomllib
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from msgspec.structs import replace

from abtest.dsml.calls import json_value
from abtest.dsml.conversation import Message, PastCall
from abtest.dsml.delivered import judge_message
from abtest.dsml.findings import Call, Fault, Finding
from abtest.dsml.judge import Expectation
from abtest.dsml.scan import MARKER
from abtest.dsml.schema import ToolSchema
from abtest.dsml.tools import Tool, Toolbox, toolbox
from abtest.dsml.write import Writer

_SAMPLE_VALUES = {"string": "...", "integer": 1, "number": 1, "boolean": True, "array": [], "object": {}, "null": None}

Aliases = bool | Mapping[str, str | None]


@cache
def _wording() -> dict[str, Any]:
    return tomllib.loads((files("abtest.workloads") / "defences.toml").read_text("utf-8"))


def _signatures(tools: Sequence[Tool]) -> str:
    def signature(name: str, schema: ToolSchema) -> str:
        parameters = (key + " (optional)" * (key not in schema.required) for key in schema.declared)
        return f"- {name}: {', '.join(parameters)}".removesuffix(": ")

    return "\n".join(signature(*item) for item in toolbox(tools).schemas.items())


def footer(tools: Sequence[Tool], example_by: Writer | None) -> tuple[str, str]:
    """Its text, and the example's DSML, which alone may hold control tokens."""
    text = _wording()["footer"].format(tools=_signatures(tools)) + "\n"
    if example_by is None:
        return text, ""
    name, schema = next(iter(toolbox(tools).schemas.items()))
    sample = {key: _sample(schema, key) for key in schema.required}
    return text + _wording()["example"], example_by.block(Call(name, sample)) + "\n"


def _sample(schema: ToolSchema, name: str) -> Any:
    typed = [value for kind, value in _SAMPLE_VALUES.items() if kind in schema.declared.get(name, ())]
    return [*schema.listed.get(name, []), *typed, "..."][0]


def with_manifest(messages: list[Message], tools: Sequence[Tool]) -> list[Message]:
    last = max((n for n, message in enumerate(messages) if message.role == "user"), default=None)
    manifest = _wording()["manifest"].format(tools=_signatures(tools))
    return [replace(m, content=manifest + m.content) if n == last else m for n, m in enumerate(messages)]


def without_invalid_calls(messages: list[Message], tools: Toolbox) -> list[Message]:
    kept: list[Message] = []
    pending: list[tuple[PastCall, bool]] = []
    for message in messages:
        if message.role == "assistant":
            # By turn and in order, because clients reuse call ids.
            pending = [(call, _is_valid(call, tools)) for call in message.calls]
            calls = tuple(call for call, valid in pending if valid)
            leaked = MARKER.search(message.content)
            content = message.content[: max(leaked.start() - 3, 0)].rstrip() if leaked else message.content
            if calls or content or not (message.calls or leaked):
                kept.append(replace(message, content=content, calls=calls))
        elif message.role == "tool" and pending:
            answered = next((n for n, (call, _) in enumerate(pending) if call.id == message.call_id), 0)
            kept += [message] * pending.pop(answered)[1]
        else:
            kept.append(message)
    return kept


def _is_valid(call: PastCall, tools: Toolbox) -> bool:
    return judge_message(Message("assistant", calls=(call,)), tools, Expectation(), truncated=False).valid


def correction(fault: Fault, tools: Sequence[Tool]) -> str:
    problem = fault.finding.replace("_", " ") + (f" ({fault.detail})" if fault.detail else "")
    return str(_wording()["correction"].format(problem=problem, tools=_signatures(tools)))


def rejection() -> str:
    return str(_wording()["rejection"])


def with_aliases(call: Call, tools: Toolbox, aliases: Aliases) -> Call:
    """Names that are offered are never touched."""
    tool = _alias(call.name, tools.schemas, aliases)
    if tool not in tools.schemas:
        return call
    arguments, declared = call.arguments, tools.schemas[tool].declared
    renamed = Message("assistant", calls=(PastCall.of("", Call(tool, arguments)),))
    if judge_message(renamed, tools, Expectation(), truncated=False).finding == Finding.WRAPPED_ARGUMENTS:
        (inner,) = arguments.values()
        arguments = json_value(inner) if isinstance(inner, str) else inner
    names = {name: _alias(name, declared, aliases) for name in arguments}
    targets = [name for name in names.values() if name]
    if len(set(targets)) < len(targets):  # two values for one parameter: choosing would be a guess
        return Call(tool, arguments)
    return Call(tool, {new: arguments[old] for old, new in names.items() if new})


def _alias(name: str, offered: Collection[str], aliases: Aliases) -> str | None:
    if name in offered:
        return name
    if isinstance(aliases, Mapping):
        return aliases.get(name, name)
    alike = {_plain(word) for group in _wording()["synonyms"] if name.lower() in group for word in group}
    matches = [other for other in offered if _plain(other) in alike | {_plain(name)}]
    return matches[0] if len(matches) == 1 else name


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
