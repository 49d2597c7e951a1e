"""Find a dialect's exact tags in a completion."""

import re
from typing import Literal, NamedTuple

Dialect = Literal["v3.2", "v4", "v4.1"]

MARKER_TOKEN = "｜DSML｜"
# Wider than the token, so that damaged tags are noticed. Lookarounds keep it linear on runs of bars.
MARKER = re.compile(r"DSML(?<=[|｜]DSML)(?=[|｜])")

# A letter for each kind of tag, so that the grammar is a regular expression over a string of kinds.
BLOCK, END_BLOCK, INVOKE, END_INVOKE, PARAMETER, END_PARAMETER = "BbIiPp"


class Tag(NamedTuple):
    kind: str
    start: int
    end: int
    name: str
    is_string: bool


def _pattern(block: str, invoke: str, parameter: str) -> re.Pattern[str]:
    name = r'[^"<>\n]++'
    return re.compile(
        f'<(?:{MARKER_TOKEN}(?:(?P<B>{block})|(?P<I>{invoke} name="(?P<tool>{name})")'
        f'|(?P<P>{parameter} name="(?P<key>{name})" string="(?P<string>true|false)"))'
        f"|/{MARKER_TOKEN}(?:(?P<b>{block})|(?P<i>{invoke})|(?P<p>{parameter})))>"
    )


TAG_NAMES: dict[Dialect, tuple[str, str, str]] = {
    "v3.2": ("function_calls", "invoke", "parameter"),
    "v4": ("tool_calls", "invoke", "parameter"),
    "v4.1": (" calls", " invoke", " parameter"),
}
_TAGS = {dialect: _pattern(*names) for dialect, names in TAG_NAMES.items()}


def dialect_of(encoding: str) -> Dialect:
    return "v4.1" if encoding == "deepseek-v4.1" else "v4"


def scan(raw: str, dialect: Dialect) -> list[Tag]:
    return [
        Tag(tag.lastgroup or "", *tag.span(), tag["tool"] or tag["key"] or "", tag["string"] == "true")
        for tag in _TAGS[dialect].finditer(raw)
    ]


def outside_values(raw: str, tags: list[Tag]) -> list[tuple[int, int]]:
    """The stretches of `raw` that lie outside closed values."""
    stretches, start = [], 0
    for position in range(1, len(tags)):
        opener, closer = tags[position - 1], tags[position]
        if opener.kind == PARAMETER and closer.kind == END_PARAMETER and opener.end < closer.start:
            stretches.append((start, opener.end))
            start = closer.start
    stretches.append((start, len(raw)))
    return stretches
