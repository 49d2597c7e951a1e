"""Render with a checkpoint's own encoding/encoding_dsv4.py. That runs the repo's code."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from abtest.dsml.conversation import Message
from abtest.dsml.tools import Tool
from abtest.errors import InputError


@cache
def _encoder(code: bytes) -> Any:
    namespace: dict[str, Any] = {"__name__": "encoding_dsv4"}
    exec(compile(code, "encoding_dsv4.py", "exec"), namespace)
    return namespace["encode_messages"]


def render_with(
    code: bytes, messages: Sequence[Message], tools: Sequence[Tool], thinking: bool, effort: str | None
) -> str:
    written = [message.as_openai() for message in messages]
    if tools:  # that encoder takes them on a message
        carriers = [n for n, message in enumerate(messages) if message.has_tools]
        if not carriers and messages[0].role != "system":
            written.insert(0, {"role": "system", "content": ""})
        written[carriers[0] if carriers else 0]["tools"] = [tool.as_openai() for tool in tools]
    try:
        return str(_encoder(code)(written, thinking_mode="thinking" if thinking else "chat", reasoning_effort=effort))
    except Exception as error:  # someone else's code
        raise InputError(f"the checkpoint's encoder failed: {type(error).__name__}: {error}") from None
