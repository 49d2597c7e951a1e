"""A conversation, reduced to what reaches the prompt."""

from typing import Any, Literal

import msgspec


class PastCall(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str


class Message(msgspec.Struct, frozen=True, omit_defaults=True):
    role: Literal["system", "user", "assistant", "tool", "latest_reminder"]
    content: str = ""
    reasoning: str | None = None
    calls: tuple[PastCall, ...] = ()
    call_id: str | None = None

    def as_openai(self) -> dict[str, Any]:
        message: dict[str, Any] = {"role": self.role, "content": self.content}
        if self.reasoning is not None:
            message |= {"reasoning": self.reasoning, "reasoning_content": self.reasoning}
        if self.call_id is not None:
            message["tool_call_id"] = self.call_id
        if self.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in self.calls
            ]
        return message
