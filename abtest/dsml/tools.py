"""The tools offered to the model."""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from abtest.dsml.schema import ToolSchema
from abtest.errors import InputError

_SHELL_FENCE = r"(?:```|~~~)[ \t]*+(?i:bash|shell|sh|zsh|console|powershell|cmd)(?![\w-])"
_BARE_TAG = r"<(?:invoke|tool_calls?|function_calls)[ \t\r\n>]"
# A custom tool takes free text, which DSML can carry only as a parameter.
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


class Tool(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None

    def as_openai(self) -> dict[str, Any]:
        return {"type": "function", "function": msgspec.to_builtins(self)}


def read_tools(definitions: Any) -> list[Tool]:
    """As the chat API nests them, or flat as the Responses API has them. Those that a provider runs are left out."""
    try:
        tools = []
        for definition in msgspec.convert(definitions or [], list[dict[str, Any]]):
            kind = str(definition.get("type", "function")).lower()
            if kind in ("function", "custom"):
                tool = msgspec.convert(definition.get(kind, definition), Tool)
                schema = (
                    _FREE_TEXT
                    if kind == "custom"
                    else tool.parameters or msgspec.convert(definition.get("input_schema"), dict[str, Any] | None)
                )
                tools.append(Tool(tool.name, tool.description, tool.parameters if schema is None else schema))
            elif "function" in definition:
                raise InputError(f'tools: unknown type "{kind}"')
        return tools
    except msgspec.ValidationError as error:
        raise InputError(f"tools: {error}") from None


class Toolbox:
    def __init__(self, tools: Sequence[Tool]) -> None:
        self.schemas: dict[str, ToolSchema] = {}
        for tool in tools:
            if tool.name in self.schemas:
                raise InputError(f'two tools are named "{tool.name}"')
            try:
                self.schemas[tool.name] = ToolSchema(tool.parameters or {})
            except (ValueError, RecursionError) as error:
                place = "/".join(map(str, getattr(error, "instance_path", ())))
                reason = str(error).partition("\n")[0] + f" (at {place})" * bool(place)
                raise InputError(f'the parameters of "{tool.name}" are no JSON Schema: {reason}') from None

    @cached_property
    def call_as_text(self) -> re.Pattern[str]:
        """What a call looks like when it is written without DSML."""
        forms = [_SHELL_FENCE, _BARE_TAG]
        if self.schemas:
            name = "(?:" + "|".join(map(re.escape, self.schemas)) + ")"
            space = r"[ \t\r\n]*+"
            forms += [rf'"(?:name|tool|function)"{space}:{space}"{name}"', rf"(?<!\w){name}(?:\(|{space}\{{)"]
        return re.compile("|".join(forms))


def toolbox(tools: Sequence[Tool]) -> Toolbox:
    """Many cases offer the same tools, whose schemas then compile once."""
    return _toolbox(msgspec.json.encode(tools))


@lru_cache(maxsize=1024)
def _toolbox(tools: bytes) -> Toolbox:
    return Toolbox(msgspec.json.decode(tools, type=list[Tool]))
