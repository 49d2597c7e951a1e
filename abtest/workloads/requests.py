"""Cases from a file of the user's own requests."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from abtest.dsml.conversation import Message
from abtest.dsml.judge import Expectation
from abtest.dsml.tools import Tool, read_tools, toolbox
from abtest.errors import InputError
from abtest.files import read_json_values
from abtest.workloads.case import Case
from abtest.workloads.chat import read_messages

_READ = {"id", "messages", "tools", "functions", "expects_call", "expect"}


def read_requests(path: Path) -> Iterator[tuple[str, Case]]:
    """Each case, with its place in the file."""
    for number, (place, request) in enumerate(read_json_values(path), 1):
        try:
            yield place, _case(request, f"{path.stem}-{number}")
        except InputError as error:
            raise InputError(f"{place}: {error}") from None


def _case(request: Any, default_id: str) -> Case:
    if not isinstance(request, dict):
        raise InputError("a request should be a JSON object")
    try:
        msgspec.json.encode(request)
    except (UnicodeEncodeError, RecursionError):
        raise InputError("the request is nested too deeply, or holds half of a surrogate pair") from None
    messages = read_messages(request)
    if not messages or messages[-1].role == "assistant":
        raise InputError("the conversation should end with a user message or a tool result, for the model to answer")
    tools = read_tools(request.get("tools") or request.get("functions"))
    toolbox(tools)
    expect, rule = _expectation(request, messages, tools)
    return Case(
        str(request.get("id", default_id)),
        messages,
        tools,
        expect,
        rule,
        tuple(sorted(request.keys() - _READ)),
    )


def _expectation(request: dict[str, Any], messages: list[Message], tools: list[Tool]) -> tuple[Expectation, str]:
    try:
        expect = msgspec.convert(request.get("expect") or {}, Expectation)
        due = msgspec.convert(request.get("expects_call"), bool | None, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"expect or expects_call: {error}") from None
    if expect.tool is not None and expect.tool not in [tool.name for tool in tools]:
        raise InputError(f'expect.tool "{expect.tool}" is not among the tools')
    if expect.call is None and (due or expect.tool or expect.arguments):
        expect = msgspec.structs.replace(expect, call=True)
    if expect.call and not tools:
        raise InputError("a call is expected, but no tools are offered")
    if expect.call is not None or due is not None:
        return expect, "as the request states"
    if not tools:
        return expect, "no call is due, as no tools are offered"
    spoke_last = next((m.role for m in reversed(messages) if m.role in ("user", "tool")), "user")
    if spoke_last == "tool":
        return expect, "a call or an answer is right, as a tool result came last"
    return Expectation(call=True), "a call is due, as tools are offered and the user spoke last"
