"""The findings that concern a completion's text and tags, whatever the tools are."""

import re
from collections.abc import Iterator
from itertools import pairwise

from abtest.dsml.findings import Fault, Finding
from abtest.dsml.repetition import find_loop
from abtest.dsml.scan import BLOCK, END_BLOCK, INVOKE, MARKER, PARAMETER, Tag, outside_values

END_OF_REASONING = "</think>"

_TEXT = re.compile(r"[^ \t\r\n]")
_SPECIAL_TOKEN = re.compile(r"<(?:｜[^｜<>\s]{1,40}｜|\|(?:im_start|im_end|endoftext)\|)>")
_THINK_TAG = re.compile("</?think>")
_BLOCKS = re.compile("(?:B(?:I(?:Pp)*+i)*+b)*+")
_UNFINISHED_BLOCK = re.compile("(?:B(?:I(?:Pp)*+i)*+(?:I(?:Pp)*+P?)?)?")


def body_start(raw: str, thinking: bool) -> int:
    if not thinking:
        return 0
    end = raw.find(END_OF_REASONING)
    return len(raw) if end < 0 else end + len(END_OF_REASONING)


def text_faults(raw: str, tags: list[Tag], thinking: bool, body: int) -> Iterator[Fault]:
    """Loops, the reasoning and leaked tokens. `tags` are those of the whole completion."""
    if thinking:
        for tag in tags:
            if tag.start < body and tag.kind in (BLOCK, INVOKE):
                yield Fault(Finding.CALL_IN_REASONING, tag.start)
                break
        if not raw.endswith(END_OF_REASONING, 0, body):
            yield Fault(Finding.UNCLOSED_REASONING, len(raw))
    if token := _SPECIAL_TOKEN.search(raw):
        yield Fault(Finding.SPECIAL_TOKEN_LEAK, token.start(), token[0])
    for start, end in outside_values(raw, tags):
        if loop := find_loop(raw, start, end):
            yield Fault(Finding.REPETITION, loop[0], f"period {loop[1]}")
        for think in _THINK_TAG.finditer(raw, start, end):
            if think.end() != body or think[0] != END_OF_REASONING:
                yield Fault(Finding.SPECIAL_TOKEN_LEAK, think.start(), think[0])
                break
        if start < body and (marker := MARKER.search(raw, start, min(end, body))):
            yield Fault(Finding.SPECIAL_TOKEN_LEAK, marker.start() - 1, "a marker in the reasoning")


def tag_faults(raw: str, tags: list[Tag], body: int) -> Iterator[Fault]:
    """The grammar. `tags` are those of the body."""
    stray = _stray_marker(raw, tags, body)
    if stray is not None:
        yield Fault(Finding.MALFORMED_TAG, stray, "a marker outside any exact tag")
    if not tags:
        return
    if tags[0].kind == INVOKE and (stray is None or stray > tags[0].start):
        yield Fault(Finding.MISSING_WRAPPER, tags[0].start)
    for before, after in pairwise(tags):
        if before.kind not in (PARAMETER, END_BLOCK) and (text := _TEXT.search(raw, before.end, after.start)):
            yield Fault(Finding.MALFORMED_TAG, text.start(), "text between tags")
            break
    kinds = "".join([tag.kind for tag in tags])
    if not _BLOCKS.fullmatch(kinds):
        fitting = _matched(_UNFINISHED_BLOCK, kinds, _matched(_BLOCKS, kinds, 0))
        yield Fault(Finding.UNBALANCED_TAGS, tags[fitting].start if fitting < len(tags) else len(raw))
    if END_BLOCK in kinds and (text := _TEXT.search(raw, tags[kinds.index(END_BLOCK)].end)):
        yield Fault(Finding.TRAILING_TEXT, text.start())


def _matched(pattern: re.Pattern[str], kinds: str, start: int) -> int:
    match = pattern.match(kinds, start)
    return match.end() if match else start


def _stray_marker(raw: str, tags: list[Tag], body: int) -> int | None:
    if raw.count("DSML", body) == len(tags):
        return None
    for start, end in zip([body, *(t.end for t in tags)], [*(t.start for t in tags), len(raw)], strict=True):
        if marker := MARKER.search(raw, start, end):
            return marker.start() - 1
    return None
