"""Completions captured elsewhere, as `abtest judge` reads them."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from abtest.dsml.findings import Judgment
from abtest.dsml.judge import Expectation, judge
from abtest.dsml.markup import END_OF_REASONING
from abtest.dsml.scan import Dialect
from abtest.dsml.tools import read_tools, toolbox
from abtest.errors import InputError
from abtest.files import read_json_values


class Captured(msgspec.Struct, frozen=True):
    raw: str
    tools: list[Any] | None
    id: str | int | None = None
    dialect: Dialect = "v4"
    thinking: bool | None = None
    finish_reason: str | None = None
    expects_call: bool | None = None
    """By default a call is due if tools are offered."""
    expect: Expectation = Expectation()

    @property
    def thinks(self) -> bool:
        return END_OF_REASONING in self.raw if self.thinking is None else self.thinking

    def judge(self) -> Judgment:
        tools = read_tools(self.tools)
        expect = self.expect.settled(bool(tools) if self.expects_call is None else self.expects_call)
        return judge(
            self.raw,
            toolbox(tools),
            expect,
            thinking=self.thinks,
            dialect=self.dialect,
            truncated=self.finish_reason == "length",
        )


def judge_captured(path: Path) -> Iterator[tuple[Captured, Judgment]]:
    """A line with no id gets its position as one."""
    number = 0
    for number, (place, line) in enumerate(read_json_values(path), 1):
        try:
            captured = msgspec.convert(_tidied(line, number), Captured, strict=False)
            yield captured, captured.judge()
        except (msgspec.ValidationError, InputError, UnicodeEncodeError, RecursionError) as error:
            raise InputError(f"{place}: {error}") from None
    if not number:
        raise InputError(f"{path}: it holds no completions")


def refuse_misspelt_expectation(line: dict[str, Any]) -> None:
    """Left as an unknown field, it would silently change what is expected."""
    for key in line.keys() - {"expect", "expects_call"}:
        if re.fullmatch(r"(?i)expect(s|ed)?[-_ ]?(calls?)?", key):
            raise InputError(f'unknown field "{key}"\n  Did you mean "expects_call" or "expect"?')


def _tidied(line: Any, number: int) -> Any:
    if not isinstance(line, dict):
        return line
    refuse_misspelt_expectation(line)
    names = {key: line[key].lower() for key in ("dialect", "finish_reason") if isinstance(line.get(key), str)}
    return {"id": number} | {key: value for key, value in line.items() if value is not None or key == "tools"} | names
