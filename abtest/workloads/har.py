"""The model requests in a browser's or proxy's HAR file. Its headers, cookies and URLs are never kept."""

import base64
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from abtest.dsml.scan import MARKER
from abtest.errors import InputError

_MODEL_ROUTE = re.compile(r"/(chat/completions|responses)/?(\?|$)")


class _Body(msgspec.Struct):
    text: str | None = None
    encoding: str | None = None

    def decoded(self) -> str:
        text = self.text or ""
        return base64.b64decode(text).decode(errors="replace") if self.encoding == "base64" else text


class _Request(msgspec.Struct, rename="camel"):
    url: str
    method: str = "POST"
    post_data: _Body | None = None


class _Response(msgspec.Struct):
    status: int = 0
    content: _Body | None = None


class _Entry(msgspec.Struct):
    request: _Request
    response: _Response | None = None


def is_har(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("log"), dict) and "entries" in value["log"]


def recorded_requests(har: dict[str, Any]) -> Iterator[tuple[int, Any, bool | None]]:
    """Each entry's number, its request, and whether its reply shows that a call was due."""
    try:
        entries = msgspec.convert(har["log"]["entries"], list[_Entry])
    except msgspec.ValidationError as error:
        raise InputError(f"not a HAR file: {error}") from None
    for number, entry in enumerate(entries, 1):
        if entry.request.method.upper() == "POST" and _MODEL_ROUTE.search(entry.request.url):
            try:
                body = json.loads((entry.request.post_data or _Body()).decoded())
            except (ValueError, RecursionError):
                raise InputError(f"entry {number}: the request's body was not recorded, or is not JSON") from None
            yield number, body, _called(entry.response)


def _called(response: _Response | None) -> bool | None:
    """None if the reply is missing, failed or was cut off."""
    if response is None or response.status != 200 or response.content is None:
        return None
    with contextlib.suppress(ValueError):
        return reply_called(response.content.decoded())
    return None


def reply_called(text: str) -> bool | None:
    """For a chat or Responses reply, whole or streamed."""
    fields: list[tuple[str, Any]] = []

    def note(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields.extend(pairs)
        return dict(pairs)

    with contextlib.suppress(ValueError, RecursionError):
        for event in re.findall(r"^data: ?(\{.*)", text, re.MULTILINE) or [text]:
            json.loads(event, object_pairs_hook=note)
    said = "".join(value for key, value in fields if key in ("content", "text", "delta") and isinstance(value, str))
    # Markup in the text is a call that the recorded server lost.
    calls = (
        value in ("function_call", "custom_tool_call") if key == "type" else key == "tool_calls" and value
        for key, value in fields
    )
    if any(calls) or MARKER.search(said):
        return True
    ended = ("finish_reason", "stop") in fields or ("status", "completed") in fields
    return False if ended and said.strip() else None
