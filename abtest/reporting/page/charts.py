"""The report's charts, as inline SVG."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from abtest.analysis.summary import Comparison, Result
from abtest.reporting.looks import looks_of

_INCHES_WIDE = 5.6
_INCHES_A_CHARACTER = 0.075
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "svg.fonttype": "none",
    "svg.hashsalt": "abtest",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#888888",
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
}

Line = Sequence[tuple[float, float]]


class Charts:
    def __init__(self, arms: Sequence[str]) -> None:
        self.looks = looks_of(arms)

    def differences(self, comparisons: Sequence[Comparison], margin: float, several_loads: bool) -> Markup:
        labels = [found.arm + f" at {found.load}" * several_loads for found in comparisons]

        def draw(axes: Axes) -> None:
            axes.axvspan(-100 * margin, 100 * margin, color="#dfe7ee", linewidth=0)
            axes.axvline(0, color="#555555", linewidth=0.8)
            for row, found in enumerate(comparisons):
                look = self.looks[found.arm]
                axes.plot([100 * bound for bound in found.interval], [row, row], color=look.colour, linewidth=2.5)
                axes.plot(100 * (found.difference or 0), row, marker=look.marker, color=look.colour, markersize=8)
                axes.text(1.02, row, found.verdict, transform=axes.get_yaxis_transform(), va="center", weight="bold")
            _rows(axes, labels)
            axes.set_xlabel(f"difference in validity from {_short(comparisons[0].baseline)}, in points")

        return _svg(draw, 0.7 + 0.38 * len(labels), labels, right=1.1)

    def findings(self, results: Sequence[Result], findings: Sequence[str]) -> Markup:
        def draw(axes: Axes) -> None:
            height = 0.8 / len(results)
            for number, result in enumerate(results):
                rates = [result.findings.get(finding, 0) / result.completions for finding in findings]
                rows = [row - 0.4 + height * (number + 0.5) for row in range(len(findings))]
                axes.barh(rows, rates, height * 0.9, color=self.looks[result.arm].colour)
                for row, rate in zip(rows, rates, strict=True):
                    axes.text(
                        rate,
                        row,
                        f"\u00a0{100 * rate:.{0 if rate > 0.1 else 1}f}% {_short(result.arm)}",
                        va="center",
                        size=8,
                    )
            _rows(axes, findings)
            _percent(axes.xaxis)
            axes.set_xlabel("share of completions")

        right = 0.4 + 0.85 * _INCHES_A_CHARACTER * max(len(_short(result.arm)) for result in results)
        return _svg(draw, 0.6 + len(findings) * (0.1 + 0.15 * len(results)), findings, right)

    def against_concurrency(self, results: Sequence[Result]) -> Markup:
        steps = sorted({result.concurrency for result in results})

        def draw(axes: Axes) -> None:
            for number, (arm, look) in enumerate(self.looks.items()):
                own = sorted((result for result in results if result.arm == arm), key=lambda it: it.concurrency)
                aside = 0.2 * ((number + 0.5) / len(self.looks) - 0.5)  # so that intervals do not hide each other
                places = [steps.index(result.concurrency) + aside for result in own]
                axes.plot(places, [result.validity or 0 for result in own], marker=look.marker, color=look.colour)
                lows, highs = ([result.interval[side] for result in own] for side in (0, 1))
                axes.vlines(places, lows, highs, color=look.colour, linewidth=1.2, alpha=0.7)
            axes.set_xticks(range(len(steps)), map(str, steps))
            _validity_over(axes, "requests in flight")

        return _svg(draw, 2.5, ["valid 100%"])

    def validity(self, lines: Mapping[str, Line], over: str) -> Markup:
        def draw(axes: Axes) -> None:
            for arm, line in lines.items():
                look = self.looks[arm]
                axes.plot([x for x, _ in line], [y for _, y in line], marker=look.marker, color=look.colour)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.xaxis.set_major_formatter("{x:,.0f}")
            _validity_over(axes, over)

        return _svg(draw, 2.5, ["valid 100%"])


def _rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), map(_short, labels))
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")


def _validity_over(axes: Axes, label: str) -> None:
    low, _ = axes.get_ylim()
    low = min(max(low, -0.03), 0.98)
    axes.set_ylim(low, 1 + 0.05 * (1 - low))
    _percent(axes.yaxis)
    axes.set(xlabel=label, ylabel="valid")
    axes.grid(axis="y")


def _percent(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(100 * share, 6):g}%"))


def _short(label: str) -> str:
    return label if len(label) <= 26 else f"{label[:12]}…{label[-13:]}"


def _svg(draw: Callable[[Axes], None], height: float, labels: Sequence[str], right: float = 0.25) -> Markup:
    """The margins are worked out from the labels, since matplotlib's own layout would draw everything twice."""
    left = 0.15 + _INCHES_A_CHARACTER * max(len(_short(label)) for label in labels)
    with matplotlib.style.context(["default", _STYLE]):
        figure, svg = Figure((_INCHES_WIDE, height)), io.StringIO()
        inner = (left / _INCHES_WIDE, 0.5 / height, 1 - (left + right) / _INCHES_WIDE, 1 - 0.55 / height)
        draw(figure.add_axes(inner))
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return Markup(svg.getvalue()[svg.getvalue().index("<svg") :])
