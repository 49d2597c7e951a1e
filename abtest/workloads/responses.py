"""A request to the Responses API, as the chat request that says the same."""

from typing import Any

import msgspec

from abtest.errors import InputError
from abtest.workloads.case import Case
from abtest.workloads.chat import Content, content_text

_SAME_IN_CHAT = ("stream", "temperature", "top_p", "top_k", "parallel_tool_calls", "chat_template_kwargs")


class _Item(msgspec.Struct):
    type: str = "message"
    role: str = ""
    content: Content = None
    summary: Content = None
    name: str = ""
    namespace: str | None = None
    call_id: str | None = None
    arguments: Any = None
    input: Any = None
    output: Any = None


class _Request(msgspec.Struct):
    input: str | list[_Item]
    instructions: str | None = None
    previous_response_id: str | None = None
    tools: list[dict[str, Any]] | None = None


def as_chat(body: dict[str, Any]) -> dict[str, Any]:
    try:
        request = msgspec.convert(body, _Request)
    except msgspec.ValidationError as error:
        raise InputError(f"not a Responses request: {error}") from None
    if request.previous_response_id:
        raise InputError("it goes on from previous_response_id, so most of its conversation is not in the file")
    messages: list[dict[str, Any]] = (
        [{"role": "system", "content": request.instructions}] if request.instructions else []
    )
    for item in [_Item(role="user", content=request.input)] if isinstance(request.input, str) else request.input:
        _add(item, messages)
    tools = [flat for tool in request.tools or [] for flat in _flattened(tool)]
    rest = {key: value for key, value in body.items() if key not in _Request.__struct_fields__}
    return rest | {"messages": messages, "tools": tools}


def for_the_chat_route(request: dict[str, Any], case: Case) -> dict[str, Any]:
    """What `as_chat` gave, as strictly as an engine wants it."""
    body = {key: request[key] for key in _SAME_IN_CHAT if key in request}
    body |= {"messages": [message.as_openai() for message in case.messages]}
    body |= {"tools": [tool.as_openai() for tool in case.tools] or None, "max_tokens": request.get("max_output_tokens")}
    if isinstance(choice := request.get("tool_choice"), dict):
        choice = {"type": "function", "function": {"name": choice["name"]}} if "name" in choice else None
    if isinstance(reasoning := request.get("reasoning"), dict):
        body["reasoning_effort"] = reasoning.get("effort")
    return {key: value for key, value in (body | {"tool_choice": choice}).items() if value is not None}


def _add(item: _Item, messages: list[dict[str, Any]]) -> None:
    """One assistant turn is several items: its reasoning, its text and each of its calls."""
    if item.type.endswith("_call_output"):
        output = item.output if isinstance(item.output, str | list) else msgspec.json.encode(item.output).decode()
        messages.append({"role": "tool", "tool_call_id": item.call_id, "content": output})
    elif item.type == "message" and item.role != "assistant":
        messages.append({"role": item.role, "content": item.content})
    elif item.type in ("message", "reasoning", "function_call", "custom_tool_call"):
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": [], "reasoning": "", "tool_calls": []})
        turn = messages[-1]
        if item.type == "message":
            turn["content"].append(content_text(item.content))
        elif item.type == "reasoning":
            turn["reasoning"] += content_text(item.content or item.summary)
        else:
            arguments = item.arguments if item.type == "function_call" else {"input": item.input}
            name = ".".join(filter(None, [item.namespace, item.name]))
            turn["tool_calls"].append({"id": item.call_id, "function": {"name": name, "arguments": arguments}})
    elif item.type == "item_reference":
        raise InputError("an item_reference stands for a part of the conversation that is not in the file")
    # What is left is the work of tools that the provider runs itself, which are not offered either.


def _flattened(tool: dict[str, Any]) -> list[Any]:
    if tool.get("type") != "namespace" or not isinstance(tool.get("tools"), list):
        return [tool]
    return [
        inner | {"name": f"{tool.get('name')}.{inner.get('name')}"}
        for inner in tool["tools"]
        if isinstance(inner, dict)
    ]
