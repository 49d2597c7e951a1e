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
from abtest.dsml.tools import Tool, Toolbox
from abtest.dsml.write import Writer

_SAMPLE_VALUES = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}, "null": None}

Aliases = bool | Mapping[str, str | None]


@cache
def _wording() -> dict[str, Any]:
    return tomllib.loads((files("abtest.workloads") / "defences.toml").read_text("utf-8"))


def _properties(tool: Tool) -> dict[str, Any]:
    return dict((tool.parameters or {}).get("properties", {}))


def _signatures(tools: Sequence[Tool]) -> str:
    def signature(tool: Tool) -> str:
        required = (tool.parameters or {}).get("required", [])
        return (
            f"- {tool.name}: {', '.join(name + ' (optional)' * (name not in required) for name in _properties(tool))}"
        )

    return "\n".join(signature(tool).removesuffix(": ") for tool in tools)


def footer(tools: Sequence[Tool], example_by: Writer | None) -> tuple[str, str]:
    """Its text, and the example's DSML, which alone may hold control tokens."""
    text = _wording()["footer"].format(tools=_signatures(tools)) + "\n"
    if example_by is None:
        return text, ""
    tool = tools[0]
    required = {name: _properties(tool).get(name) for name in (tool.parameters or {}).get("required", [])}
    sample = {name: _sample(schema if isinstance(schema, dict) else {}) for name, schema in required.items()}
    return text + _wording()["example"], example_by.block(Call(tool.name, sample)) + "\n"


def _sample(schema: dict[str, Any]) -> Any:
    return schema["enum"][0] if schema.get("enum") else _SAMPLE_VALUES.get(str(schema.get("type")), "...")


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


def with_aliases(call: Call, tools: Sequence[Tool], toolbox: Toolbox, aliases: Aliases) -> Call:
    """Names that are offered are never touched."""
    by_name = {tool.name: tool for tool in tools}
    tool = by_name.get(_alias(call.name, by_name, aliases) or "")
    if tool is None:
        return call
    arguments, declared = call.arguments, _properties(tool)
    renamed = Message("assistant", calls=(PastCall.of("", Call(tool.name, arguments)),))
    if judge_message(renamed, toolbox, Expectation(), truncated=False).finding == Finding.WRAPPED_ARGUMENTS:
        (inner,) = arguments.values()
        arguments = json_value(inner) if isinstance(inner, str) else inner
    names = {name: _alias(name, declared, aliases) for name in arguments}
    targets = [name for name in names.values() if name]
    if len(set(targets)) < len(targets):  # two values for one parameter: choosing would be a guess
        return Call(tool.name, arguments)
    return Call(tool.name, {new: arguments[old] for old, new in names.items() if new})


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
