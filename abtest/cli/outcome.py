"""What a command prints of a summary, and how it then exits."""

from typing import TYPE_CHECKING, Any

import msgspec

from abtest.errors import AbtestError
from abtest.text import json_line, printable

if TYPE_CHECKING:
    from abtest.analysis.summary import Summary


class GateError(AbtestError):
    exit_status = 3


def print_json(value: Any) -> None:
    print(msgspec.json.format(json_line(value), indent=2))


def print_summary(summary: "Summary", as_json: bool, as_markdown: bool = False) -> None:
    from abtest.reporting.markdown import render_markdown
    from abtest.reporting.terminal import render_summary

    if as_json:
        print_json(summary)
    else:
        print(printable(render_markdown(summary) if as_markdown else render_summary(summary)))


def conclude(summary: "Summary", gate: bool, how_to_resume: str) -> None:
    if not summary.finished:
        causes = [f"{name}: {arm.cause}" for name, arm in summary.arms.items() if arm.cause]
        raise AbtestError("\n  ".join(["the run could not finish", *causes, f"To go on with it, {how_to_resume}"]))
    apply_gate(summary, gate)


def apply_gate(summary: "Summary", gate: bool) -> None:
    if gate and not summary.passes_gate:
        unfinished = [name for name, arm in summary.arms.items() if arm.status != "ok"]
        held = dict.fromkeys(found.arm for found in summary.comparisons if not found.passes_gate)
        reasons = [
            f"{reason}: {', '.join(names)}"
            for reason, names in (("did not finish", unfinished), ("not shown to be within the margin", held))
            if names
        ]
        raise GateError(f"gate failed: {'; '.join(reasons) or 'an arm is not compared'}")
