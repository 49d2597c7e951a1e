"""Put the page together."""

import base64
import hashlib
import tomllib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup, escape

from abtest.analysis.answer import most_urgent_first, points
from abtest.analysis.failures import Exhibit
from abtest.analysis.loads import concurrency_sweep
from abtest.analysis.summary import Bin, Comparison, Result, Summary
from abtest.analysis.tally import Tally
from abtest.locking.lock import Lock
from abtest.records.folder import RunFolder
from abtest.reporting.page import tables
from abtest.reporting.page.charts import Charts
from abtest.reporting.terminal import after_parser
from abtest.text import date, excerpt, printable

_FOLDER = Path(__file__).parent
# With these the page stays under 5 MB, whatever the run.
_FAILURE_BYTES = 2_000_000
_DIFFERENCES_DRAWN = 40
_LOADS_DRAWN = 4
_ARMS_DRAWN = 8
_FINDINGS_DRAWN = 6
_LONGEST_TEXT = 2000


class Plot(NamedTuple):
    title: str
    svg: Markup


def render_page(run: RunFolder, tally: Tally, summary: Summary, failures: Sequence[Exhibit], failing: int) -> str:
    lock, charts = run.lock, Charts(list(run.lock.arms))
    urgent = most_urgent_first(summary.comparisons)
    drawn = [found for found in urgent if found.difference is not None][:_DIFFERENCES_DRAWN]
    by_load = _worst_loads_first(summary, urgent)
    script = (_FOLDER / "filter.js").read_text("utf-8")
    return (
        _environment()
        .get_template("report.html.j2")
        .render(
            lock=lock,
            manifest=run.manifest,
            summary=summary,
            urgent=urgent,
            looks=charts.looks,
            differences=drawn and charts.differences(drawn, lock.margin, len(lock.main_loads) > 1),
            drawn=len(drawn),
            example=_example(failures, urgent),
            findings=list(_findings(charts, by_load)),
            finding_counts=summary.finding_counts,
            under_load=list(_under_load(charts, lock, summary, by_load)),
            breakdowns=[tables.breakdown(tally, results) for results in by_load],
            pins=tables.pins(lock, summary),
            failures=list(_within_size(failures, charts)),
            failing=failing,
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
    )
    environment.filters |= {
        "points": points,
        "percent": lambda share: "-" if share is None else f"{share:.1%}",
        "count": lambda number: "-" if number is None else f"{number:,.0f}",
        "figure": lambda number: f"{number:,.0f}" if (number or 0) >= 100 else f"{number:.3g}" if number else "-",
        "date": date,
        "excerpt": excerpt,
        "after_parser": after_parser,
        # Few systems outside East Asia have a font with DSML's wide bar, so the page draws it.
        "bars": lambda text: escape(_as_text(text)).replace("｜", Markup("<i>｜</i>")),
    }
    environment.globals["meanings"] = tomllib.loads((_FOLDER / "meanings.toml").read_text("utf-8"))
    return environment


def _as_text(value: Any) -> Any:
    if type(value) is not str:
        return value
    return printable(value if len(value) <= _LONGEST_TEXT else value[:_LONGEST_TEXT] + "…")


def _worst_loads_first(summary: Summary, urgent: Sequence[Comparison]) -> list[list[Result]]:
    """The results of the loads that get charts and tables of their own."""
    ran = [result for result in summary.results if result.completions]
    names = [found.load for found in urgent if found.verdict == "worse"]
    names += [result.load for result in sorted(ran, key=lambda result: result.validity or 0)]
    return [[result for result in ran if result.load == load] for load in list(dict.fromkeys(names))[:_LOADS_DRAWN]]


def _example(failures: Sequence[Exhibit], urgent: Sequence[Comparison]) -> Exhibit | None:
    """The commonest failure of the arm that the answer is about."""
    subject = (urgent[0].arm, urgent[0].load) if urgent and urgent[0].verdict == "worse" else None
    return min(failures, key=lambda failure: (failure.arm, failure.load) != subject, default=None)


def _findings(charts: Charts, by_load: Sequence[Sequence[Result]]) -> Iterator[Plot]:
    for results in by_load:
        rates: dict[str, float] = {}
        for result in results:
            rates |= {name: max(rates.get(name, 0), n / result.completions) for name, n in result.findings.items()}
        if names := sorted(rates, key=lambda name: -rates[name])[:_FINDINGS_DRAWN]:
            worst = sorted(results[1:], key=lambda result: result.validity or 0)[: _ARMS_DRAWN - 1]
            shown = [results[0], *(result for result in results if result in worst)]
            yield Plot(f"At load {results[0].load}", charts.findings(shown, names))


def _under_load(charts: Charts, lock: Lock, summary: Summary, by_load: Sequence[Sequence[Result]]) -> Iterator[Plot]:
    def line(bins: Sequence[Bin]) -> list[tuple[float, float]]:
        return [((found.low + found.high) / 2, found.valid / found.completions) for found in bins]

    sweep = concurrency_sweep(lock)
    if swept := [result for result in summary.results if result.load in sweep and result.completions]:
        if len(sweep) > 1:
            yield Plot("Against concurrency, with 95% intervals", charts.against_concurrency(swept))
        elif lock.loads[sweep[0]].shape != "fixed":  # the number in flight varied within it
            lines = {result.arm: line(result.by_in_flight) for result in swept}
            yield Plot(f"Against concurrency, within load {sweep[0]}", charts.validity(lines, "requests in flight"))
    for results in by_load:
        lines = {result.arm: line(result.by_order) for result in results}
        yield Plot(f"Over time, at load {results[0].load}", charts.validity(lines, "requests sent to the server"))


def _within_size(failures: Sequence[Exhibit], charts: Charts) -> Iterator[tuple[Exhibit, Markup]]:
    macros: Any = _environment().get_template("parts.html.j2").make_module({"looks": charts.looks})
    size = 0
    for failure in failures:
        html = macros.failure(failure)
        if (size := size + len(html.encode())) > _FAILURE_BYTES:
            return
        yield failure, html
