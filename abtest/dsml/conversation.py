"""A conversation, reduced to what reaches the prompt."""

import json
from typing import Any, Literal

import msgspec

from abtest.dsml.findings import Call


class PastCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str

    @classmethod
    def of(cls, id: str, call: Call) -> "PastCall":
        return cls(id, call.name, json.dumps(call.arguments, ensure_ascii=False, default=str))


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    role: Literal["system", "developer", "user", "assistant", "tool", "latest_reminder"]
    content: str = ""
    reasoning: str | None = None
    calls: tuple[PastCall, ...] = ()
    call_id: str | None = None
    has_tools: bool = False
    """The tools are described at the end of this developer message, not in the system prompt."""

    def as_openai(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.reasoning is not None:
            message |= {"reasoning": self.reasoning, "reasoning_content": self.reasoning}
        if self.call_id is not None:
            message["tool_call_id"] = self.call_id
        if self.calls:
            message["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
                for call in self.calls
            ]
        return message


def user_spoke_last(messages: list[Message]) -> bool:
    """As against a tool. Reminders and system messages after either do not count."""
    return next((m.role for m in reversed(messages) if m.role in ("user", "tool")), "user") == "user"
