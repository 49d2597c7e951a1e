"""Text for a terminal or a pipe."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

_EXCERPT = 600
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Model output and server logs may hold escape sequences, which a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def paragraphs(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def json_line(value: Any) -> str:
    """In ASCII, which any terminal and pipe passes unchanged."""
    return json.dumps(
        value,
        default=lambda item: msgspec.structs.asdict(item) if isinstance(item, msgspec.Struct) else str(item),
    )


def excerpt(text: str, offset: int) -> tuple[str, str]:
    """What comes just before a place in a long text, and just after."""
    start, end = max(0, offset - _EXCERPT), offset + _EXCERPT
    return "…" * (start > 0) + text[start:offset], text[offset:end] + "…" * (end < len(text))


def marked(text: str, offset: int) -> str:
    return "⟦here⟧".join(excerpt(text, offset))


def fenced(text: str) -> str:
    """A Markdown code block that nothing in the text can end."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{printable(text)}\n{fence}"
