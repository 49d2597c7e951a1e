"""Text for a terminal or a pipe."""

import json
import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

MARK = "⟦here⟧"
_EXCERPT = 600
_PLAIN_WORD = re.compile(r"""(?i)(?!.*www\.)[("]?[-+±]?[^\W_]++(?:[-_,.'/×][^\W_]++)*+[%)".,:;]*|\d+:\d+|/""")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Model output and server logs may hold escape sequences, which a terminal would obey."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def date(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(unix_time))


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


def marked(text: str, offset: int | None) -> str:
    """With no place to mark, the end of the text, where a call would be."""
    return excerpt(text, len(text))[0] if offset is None else MARK.join(excerpt(text, offset))


def inline(text: str) -> str:
    """For a line of Markdown. A word that could be markup, a link, a mention or an emoji becomes code."""
    return " ".join(word if _PLAIN_WORD.fullmatch(word) else _code(word) for word in printable(text).split())


def _code(word: str) -> str:
    ticks = _more_ticks_than(word, 1)
    return f"{ticks} {word} {ticks}" if "`" in word else f"`{word}`"


def _more_ticks_than(text: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", text))])


def fenced(text: str) -> str:
    """A Markdown code block that nothing in the text can end."""
    fence = _more_ticks_than(text, 3)
    return f"{fence}\n{printable(text)}\n{fence}"
