"""Cases from a file of the user's own requests."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from abtest.dsml.conversation import Message, user_spoke_last
from abtest.dsml.judge import Expectation
from abtest.dsml.tools import Tool, read_tools, toolbox
from abtest.errors import InputError
from abtest.files import read_json_values
from abtest.workloads.captured import refuse_misspelt_expectation
from abtest.workloads.case import Case, Step
from abtest.workloads.chat import read_messages
from abtest.workloads.har import is_har, recorded_requests
from abtest.workloads.responses import as_chat, for_the_chat_route


class _Labels(msgspec.Struct):
    """What a user may add to a request, or to the batch line around it."""

    id: str | int | None = None
    expects_call: bool | None = None
    expect: Expectation = Expectation()
    steps: tuple[Step, ...] = ()
    axes: dict[str, str | int] = {}


_ENVELOPE = {"body", "custom_id", "method", "url", "called", "recorded"}
_READ = {*_Labels.__struct_fields__, "messages", "tools", "functions"}


class Request(NamedTuple):
    place: str
    case: Case
    body: dict[str, Any]
    """As a chat request, without the labels."""
    recorded: Any
    """What the proxy saw of its reply."""


def read_requests(path: Path) -> Iterator[tuple[str, Case]]:
    """Each case, with its place in the file."""
    return ((request.place, request.case) for request in read_whole_requests(path))


def read_whole_requests(path: Path) -> Iterator[Request]:
    for number, (place, request, called) in enumerate(_requests(path), 1):
        try:
            yield read_request(request, f"{path.stem}-{number}", called)._replace(place=place)
        except InputError as error:
            raise InputError(f"{place}: {error}") from None


def read_request(request: Any, default_id: str, called: bool | None = None) -> Request:
    if not isinstance(request, dict):
        raise InputError("a request should be a JSON object")
    recorded = None
    if isinstance(request.get("body"), dict):  # a line of a batch, or of a recording
        called, recorded = request.get("called"), request.get("recorded")
        request = (
            request["body"]
            | {"id": request.get("custom_id")}
            | {k: v for k, v in request.items() if k not in _ENVELOPE}
        )
    with _unencodable_as_bad_input():
        if "messages" not in request and "input" in request:
            case = _case(request := as_chat(request), default_id, called)
            return Request("", case, for_the_chat_route(request, case), recorded)
        return Request("", _case(request, default_id, called), without_labels(request), recorded)


def without_labels(body: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in body.items() if key not in _Labels.__struct_fields__}


@contextmanager
def _unencodable_as_bad_input() -> Iterator[None]:
    try:
        yield
    except (UnicodeEncodeError, RecursionError):
        raise InputError("the request is nested too deeply, or holds half of a surrogate pair") from None


def _requests(path: Path) -> Iterator[tuple[str, Any, bool | None]]:
    for place, value in read_json_values(path):
        if not is_har(value):
            yield place, value, None
            continue
        try:
            with _unencodable_as_bad_input():
                yield from ((f"{path}: entry {n}", body, called) for n, body, called in recorded_requests(value))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def _case(request: dict[str, Any], default_id: str, called: bool | None) -> Case:
    labels, messages = _labels(request), read_messages(request)
    if not messages or messages[-1].role == "assistant":
        raise InputError("the conversation should end with a user message or a tool result, for the model to answer")
    msgspec.json.encode([messages, labels])
    # Agents send the same system prompt and tools with every request. One copy of each is kept.
    messages = [replace(message, content=sys.intern(message.content)) for message in messages]
    listed = request.get("tools") or request.get("functions") or _tools_on_messages(request["messages"])
    tools = _shared_tools(msgspec.json.encode(listed))
    expect, rule = _expectation(labels, called, messages, tools, request.get("tool_choice"))
    return Case(
        default_id if labels.id is None else str(labels.id),
        messages,
        tools,
        expect,
        rule,
        _overridden(request, listed, tools),
        axes={axis: str(level) for axis, level in labels.axes.items()},
        turns=len(labels.steps) + 1,
        steps=tuple(Step(step.result, _checked(step.expect.settled(), tools)) for step in labels.steps),
    )


@lru_cache(maxsize=1024)
def _shared_tools(listed: bytes) -> list[Tool]:
    tools = read_tools(msgspec.json.decode(listed))
    toolbox(tools)
    return tools


def _labels(request: dict[str, Any]) -> _Labels:
    refuse_misspelt_expectation(request)
    try:
        return msgspec.convert(
            {key: value for key, value in request.items() if value is not None}, _Labels, strict=False
        )
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None


def _tools_on_messages(messages: list[dict[str, Any]]) -> list[Any]:
    """As DeepSeek's own encoder takes them."""
    return [tool for message in messages if isinstance(message.get("tools"), list) for tool in message["tools"]]


def _overridden(request: dict[str, Any], listed: list[dict[str, Any]], tools: list[Tool]) -> tuple[str, ...]:
    fields = sorted(request.keys() - _READ)
    if any(tool.get("function", tool).get("strict") for tool in listed):
        fields.append("strict")
    if len(tools) < len(listed):
        fields.append("tools that the provider runs")
    return tuple(fields)


def _checked(expect: Expectation, tools: list[Tool]) -> Expectation:
    if expect.tool is not None and expect.tool not in [tool.name for tool in tools]:
        raise InputError(f'expect.tool "{expect.tool}" is not among the tools')
    if expect.call and not tools:
        raise InputError("a call is expected, but no tools are offered")
    return expect


def _expectation(
    labels: _Labels, called: bool | None, messages: list[Message], tools: list[Tool], tool_choice: Any
) -> tuple[Expectation, str]:
    expect = _checked(labels.expect.settled(labels.expects_call), tools)
    if expect.call is not None or labels.expects_call is not None:
        return expect, "the request states what is expected"
    if not tools:
        return expect, "no call is due, as no tools are offered"
    if tool_choice == "none":
        return expect, "no call is due, as tool_choice is none"
    if called is not None:
        return Expectation(call=called or None), "a call is due if the recorded reply made one"
    if not user_spoke_last(messages):
        return expect, "a call or an answer is right, as a tool result came last"
    return Expectation(call=True), "a call is due, as tools are offered and the user spoke last"
