"""Write DSML: an example, the beginning of a forced call, and a grammar of the valid calls."""

import json
import re
from collections.abc import Sequence

from abtest.dsml.findings import Call
from abtest.dsml.scan import MARKER_TOKEN, TAG_NAMES, Dialect
from abtest.dsml.schema import ToolSchema
from abtest.dsml.tools import Tool, toolbox

_FREE_TEXT = "[^｜]*"
_SCALARS = {
    "integer": "-?(0|[1-9][0-9]*)",
    "number": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?",
    "boolean": "(true|false)",
    "null": "null",
}


class Writer:
    def __init__(self, dialect: Dialect) -> None:
        self._block, self._invoke, self._parameter = (MARKER_TOKEN + name for name in TAG_NAMES[dialect])

    def opening(self, tool: str | None = None) -> str:
        return f"\n\n<{self._block}>\n" + (f'<{self._invoke} name="{tool}">\n' if tool else "")

    def block(self, call: Call) -> str:
        parameters = "".join(
            self._value(name, isinstance(value, str), value if isinstance(value, str) else json.dumps(value))
            for name, value in call.arguments.items()
        )
        return f"{self.opening(call.name)}{parameters}</{self._invoke}>\n</{self._block}>".lstrip()

    def grammar(self, tools: Sequence[Tool], thinking: bool, begun: str) -> str:
        """A regular expression for what may follow the text that has `begun`. It does not compel a call."""
        invoke = (
            "(" + "|".join(f'<{self._invoke} name="{_literal(tool.name)}">\n{self._rest(tool)}' for tool in tools) + ")"
        )
        if not begun:
            reasoning = f"{_FREE_TEXT}</think>" if thinking else ""
            return f"{reasoning}{_FREE_TEXT}(<{self._block}>\n{invoke}+</{self._block}>)?"
        first = next((self._rest(tool) for tool in tools if begun.endswith(self.opening(tool.name))), invoke)
        return f"{first}{invoke}*</{self._block}>"

    def _rest(self, tool: Tool) -> str:
        """An invoke after its opener, with the parameters in their declared order."""
        schema = toolbox([tool]).schemas[tool.name]
        parameters = "".join(
            f"({self._values(schema, name)}){'' if name in schema.required else '?'}" for name in schema.declared
        )
        return f"{parameters}\n?</{self._invoke}>\n"

    def _values(self, schema: ToolSchema, name: str) -> str:
        texts = [_literal(value) for value in schema.listed.get(name, []) if isinstance(value, str)]
        patterns = _SCALARS | ({"string": f"({'|'.join(texts)})"} if texts else {})
        kinds = sorted(schema.declared[name])
        return "|".join(
            dict.fromkeys(
                self._value(_literal(name), kind == "string", patterns.get(kind, _FREE_TEXT)) for kind in kinds
            )
        )

    def _value(self, name: str, is_string: bool, text: str) -> str:
        return f'<{self._parameter} name="{name}" string="{json.dumps(is_string)}">{text}</{self._parameter}>\n'


def _literal(text: str) -> str:
    # Not re.escape, which also escapes spaces and dashes: the engines' regex dialects refuse that.
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)
