"""Failing trials, for a terminal."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

from abtest.analysis.failures import Exhibit
from abtest.text import MARK, marked, paragraphs, printable, table

_NARROWEST_COLUMN = 50
_GLIMPSE = 30


def render_list(failures: Sequence[Exhibit], total: int) -> str:
    if not failures:
        return "No failing trial was found."
    rows = [[found.trial, found.outcome, _one_line(found.case)[: 2 * _GLIMPSE], _glimpse(found)] for found in failures]
    more = f"{len(failures):,} of {total:,} failing trials. " * (len(failures) < total)
    return paragraphs([table([["trial", "finding", "case", "at"], *rows]), f"{more}To see one: abtest show RUN TRIAL"])


def render_exhibit(exhibit: Exhibit, width: int) -> str:
    heading = (
        f"{exhibit.trial}: case {exhibit.case}, seed {exhibit.seed}, "
        f"{exhibit.in_flight} in flight, {exhibit.seconds:.3g} s"
    )
    sides = [printable(_side(one)) for one in (exhibit, exhibit.pair) if one]
    column = (width - 3) // 2
    return paragraphs(
        [
            heading,
            "The last message:\n" + textwrap.indent(marked(exhibit.asked, None), "  "),
            _beside(sides[0], sides[1], column) if exhibit.pair and column >= _NARROWEST_COLUMN else paragraphs(sides),
        ]
    )


def _side(exhibit: Exhibit) -> str:
    lines = [f"{exhibit.arm}: {exhibit.outcome}" + f", in request {exhibit.request}" * (exhibit.request > 1)]
    lines += [f"  {f.finding} at {f.offset}" + f" ({f.detail})" * bool(f.detail) for f in exhibit.faults]
    lines += [f"  error: {exhibit.error}"] * bool(exhibit.error)
    text, at = exhibit.text, exhibit.offset
    lines += ["-" * 20, text if at is None else text[:at] + MARK + text[at:]]
    lines += ["-" * 20, f"as delivered: {exhibit.as_delivered}"] * bool(exhibit.delivered)
    return "\n".join(lines)


def _beside(left: str, right: str, width: int) -> str:
    columns = (
        [part for line in side.expandtabs(4).split("\n") for part in chop_cells(line, width) or [""]]
        for side in (left, right)
    )
    return "\n".join(
        f"{one}{' ' * (width - cell_len(one))} │ {other}".rstrip() for one, other in zip_longest(*columns, fillvalue="")
    )


def _glimpse(exhibit: Exhibit) -> str:
    if (at := exhibit.offset) is None:
        return _one_line(exhibit.error or exhibit.as_delivered)[: 2 * _GLIMPSE]
    return _one_line(exhibit.text[max(0, at - _GLIMPSE) : at] + MARK + exhibit.text[at : at + _GLIMPSE])


def _one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
