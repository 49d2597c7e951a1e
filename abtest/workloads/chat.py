"""The messages of an OpenAI chat request, as clients really write them."""

import json
from typing import Any

import msgspec

from abtest.dsml.conversation import Message, PastCall
from abtest.errors import InputError

Content = str | list[str | dict[str, Any]] | None


class _Function(msgspec.Struct):
    name: str
    arguments: Any = None


class _Custom(msgspec.Struct):
    name: str
    input: str = ""


class _ToolCall(msgspec.Struct):
    function: _Function | None = None
    custom: _Custom | None = None
    id: str | int | None = None


class _Message(msgspec.Struct):
    role: str
    content: Content = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    tool_call_id: str | int | None = None
    tools: list[Any] | None = None


class _Request(msgspec.Struct):
    messages: list[_Message]


def read_messages(request: dict[str, Any]) -> list[Message]:
    try:
        written = msgspec.convert(request, _Request).messages
    except msgspec.ValidationError as error:
        raise InputError(f"not a chat request: {error}") from None
    return [_message(message) for message in written]


def _message(message: _Message) -> Message:
    text = content_text(message.content)
    match message.role.lower():
        case "system":
            return Message("system", text)
        case "developer":
            return Message("developer", text, has_tools=bool(message.tools))
        case "user":
            return Message("user", text)
        case "latest_reminder":
            return Message("latest_reminder", text)
        case "tool" | "function":
            return Message("tool", text, call_id=str(message.tool_call_id or ""))
        case "assistant":
            calls = message.tool_calls or ([_ToolCall(message.function_call)] if message.function_call else [])
            return Message(
                "assistant",
                text,
                message.reasoning_content or message.reasoning or None,
                tuple(map(_past_call, calls)),
            )
    raise InputError(f'unknown role "{message.role}"')


def _past_call(call: _ToolCall) -> PastCall:
    function = call.function or (_Function(call.custom.name, {"input": call.custom.input}) if call.custom else None)
    if function is None:
        raise InputError("a tool call in the history has no function")
    return PastCall(str(call.id or ""), function.name, _arguments_text(function.arguments))


def content_text(content: Content) -> str:
    if not isinstance(content, list):
        return content or ""
    return "\n\n".join(map(_part_text, content))


def _part_text(part: str | dict[str, Any]) -> str:
    if isinstance(part, str):
        return part
    text = part.get("text", part.get("refusal"))
    # V4 reads no images or files; its encoder leaves this note in their place.
    return text if isinstance(text, str) else f"[Unsupported {part.get('type')}]"


def _arguments_text(arguments: Any) -> str:
    if isinstance(arguments, str) and arguments.strip():
        return arguments
    return json.dumps(arguments or {}, ensure_ascii=False)
