"""The summary, for a terminal."""

import textwrap
from collections.abc import Iterator
from pathlib import Path

from abtest.analysis.answer import figures, points
from abtest.analysis.summary import Comparison, LoadAnalysis, Result, Summary, Tracking
from abtest.records.folder import REPORT
from abtest.reporting.tracking.store import DEFAULT_PORT
from abtest.text import paragraphs, table

_LOG_LINES = 12


def render_summary(summary: Summary) -> str:
    return paragraphs(
        [
            "\n".join(summary.answer),
            _results(summary) if summary.results else "",
            _delivery(summary) if summary.results else "",
            _held(summary),
            "\n".join(_load_effects(summary.loads)),
            _by_axis(summary),
            "\n".join(line for result in summary.results for line in _breakdowns(result)),
            "\n".join(line for found in summary.comparisons for line in _flips(found)),
            "\n".join(line for result in summary.results for line in _servers(result)),
            *(
                f"The end of {name}'s log:\n"
                + textwrap.indent("\n".join(arm.log_tail.splitlines()[-_LOG_LINES:]), "  ")
                for name, arm in summary.arms.items()
                if arm.log_tail
            ),
            "\n".join(f"- {note}" for note in summary.notes),
            "\n".join(_whereabouts(summary)),
        ]
    )


def _results(summary: Summary) -> str:
    rows = [["arm", "load", "valid", "well-formed", "grounded", "errors", "verdict", "top findings"]]
    rows += [
        [
            result.arm,
            result.load,
            f"{_rate(result.valid, result):>6}  {result.valid}/{result.completions}{after_parser(result)}",
            _rate(result.well_formed, result),
            _rate(result.grounded, result),
            str(result.errors),
            summary.verdict_of(result),
            top_findings(result),
        ]
        for result in summary.results
    ]
    return table(rows)


def top_findings(result: Result) -> str:
    return ", ".join(f"{finding} {count}" for finding, count in list(result.findings.items())[:3])


def after_parser(result: Result) -> str:
    if result.parsed_only:
        return " (parsed only)"
    unknown = result.errors_after_repair - result.errors
    repaired = "after repair" + f", {unknown} unknown" * (unknown > 0)
    counts = {"as delivered": result.delivered_valid, repaired: result.valid_after_repair}
    return "".join(f" ({count} {when})" for when, count in counts.items() if count is not None)


def _delivery(summary: Summary) -> str:
    def shown(value: float | None, format: str) -> str:
        return "-" if value is None else f"{value:{format}}"

    rows = [
        ["arm", "load", "in flight", "server ran", "cache hits", "preempted", "median s", "first token s", "tokens/s"]
    ]
    for result in summary.results:
        served = result.served
        rows.append(
            [
                result.arm,
                result.load,
                shown(served.mean_in_flight, ".1f"),
                shown(served.server_running, ".1f"),
                shown(served.cache_hit_share, ".0%"),
                shown(served.preemptions, "d"),
                shown(served.latency.get("p50"), ".3g"),
                shown(served.first_token.get("p50"), ".3g"),
                shown(served.tokens_per_second or None, ",.0f"),
            ]
        )
    known = [number for number, column in enumerate(zip(*rows, strict=True)) if set(column[1:]) != {"-"}]
    return table([[row[number] for number in known] for row in rows])


def _held(summary: Summary) -> str:
    rows = [
        [
            name,
            str(held.launches),
            *(f"{s:,.0f}" for s in (held.load, held.generate, held.idle)),
            f"{held.gpu_hours:.3g}",
        ]
        for name, arm in summary.arms.items()
        if (held := arm.held)
    ]
    return table([["arm", "launches", "loading s", "generating s", "idle s", "GPU-hours"], *rows]) if rows else ""


def _load_effects(loads: LoadAnalysis) -> Iterator[str]:
    """Those that the answer does not mention."""
    for effect in loads.effects:
        if not effect.hurts:
            yield f"{effect.arm}: load {effect.load} against {effect.reference} is not shown to hurt: {figures(effect)}"
        if effect.greedy_changed is not None:
            itself = effect.greedy_changed_at_reference
            yield f"{effect.arm}: {effect.greedy_changed:.1%} of greedy outputs change at load {effect.load}" + (
                f", and {itself:.1%} between repeats at load {effect.reference}" if itself is not None else ""
            )
    for check in loads.aftermaths:
        if not check.lasting:
            yield (
                f"{check.arm}: serially, {check.valid_before}/{check.trials} valid before load {check.load} "
                f"and {check.valid_after}/{check.trials} after"
            )


def _by_axis(summary: Summary) -> str:
    results = summary.results
    several = len({result.load for result in results}) > 1
    rows = [["axis", "level", *(f"{result.arm} at {result.load}" if several else result.arm for result in results)]]
    for axis, levels in results[0].axes.items() if results else ():
        for level in levels:
            cells = (result.axes[axis][level] for result in results)
            rows.append(
                [
                    axis,
                    level,
                    *(f"{c.valid / c.completions:.1%} of {c.completions}" if c.completions else "-" for c in cells),
                ]
            )
    return table(rows) if len(rows) > 1 else ""


def _breakdowns(result: Result) -> Iterator[str]:
    if result.boundaries:
        wrong = ", ".join(f"{name} {count}" for name, count in result.boundaries.items())
        yield f"{result.arm} at load {result.load}, first wrong boundary: {wrong}"
    if result.episodes:
        courses = ", ".join(f"{count} {course.replace('_', ' ')}" for course, count in result.episodes.items())
        yield f"{result.arm} at load {result.load}, episodes: {courses}"


def _rate(count: int, result: Result) -> str:
    return f"{count / result.completions:.1%}" if result.completions else "-"


def _flips(found: Comparison) -> Iterator[str]:
    spread = found.cases
    if found.only_baseline_valid or found.only_arm_valid:
        yield (
            f"{found.arm} at load {found.load}: {found.only_baseline_valid} pairs turned invalid and "
            f"{found.only_arm_valid} valid. Cases: {spread.worse} worse, {spread.same} the same, {spread.better} better"
            + "".join(f"; most of all {case.case} ({points(case.difference)} points)" for case in spread.largest[:1])
        )


def _servers(result: Result) -> Iterator[str]:
    if len(result.servers) > 1:
        shares = (f"{s.valid}/{s.trials - s.errors} (launch {s.launch}, replica {s.replica})" for s in result.servers)
        yield f"{result.arm} at load {result.load}, valid by server: {', '.join(shares)}"


def _whereabouts(summary: Summary) -> Iterator[str]:
    if summary.folder:
        yield f"Records: {summary.folder}"
        yield f"Report:  {Path(summary.folder, REPORT)}"
    if summary.mlflow:
        yield dashboard_line(summary.mlflow)


def dashboard_line(tracking: Tracking) -> str:
    if tracking.link:
        return f"MLflow:  run {tracking.run_id} at {tracking.link}"
    link = tracking.charts_at(f"http://127.0.0.1:{DEFAULT_PORT}")
    return f"MLflow:  run {tracking.run_id}, which `abtest ui` serves at {link}"
