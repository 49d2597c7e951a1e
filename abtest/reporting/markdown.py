"""The summary in Markdown: for a pull request, and as the description of the MLflow run."""

import re

from abtest.analysis.answer import points
from abtest.analysis.summary import Summary, Tracking
from abtest.reporting.terminal import after_parser, top_findings
from abtest.text import inline, paragraphs

# MLflow's limit on a tag, and GitHub's on a comment.
_DESCRIPTION_CHARACTERS = 8000
_COMMENT_CHARACTERS = 65_000
_VERDICTS_SPELT_OUT = 4
# A server's words may repeat the prompt, and this text is made to be posted.
_QUOTES_A_SERVER = re.compile(r"\d errors: |of the server's prompts|requests failed")


def render_markdown(summary: Summary) -> str:
    tracking = summary.mlflow
    notes = "\n".join(f"- {inline(note)}" for note in summary.notes if not _QUOTES_A_SERVER.search(note))
    parts = [f"### {inline(summary.name)}", *_answer(summary), _table(summary)]
    if tracking and tracking.link:
        parts.insert(2, _links(tracking, tracking.uri))
    return _fitted([*parts, f"<details><summary>Notes</summary>\n\n{notes}\n\n</details>"], _COMMENT_CHARACTERS)


def description(summary: Summary, tracking: Tracking) -> str:
    first, *rest = _answer(summary)
    # MLflow folds away all but the first lines, so the answer itself leads to the report.
    first = f"[{first}](<{tracking.report_at('.')}>)"
    return _fitted([first, *rest, _table(summary), _links(tracking, ".")], _DESCRIPTION_CHARACTERS)


def _answer(summary: Summary) -> list[str]:
    # The table has every verdict.
    sentences = (
        summary.answer[:_VERDICTS_SPELT_OUT] + summary.answer[max(_VERDICTS_SPELT_OUT, len(summary.comparisons)) :]
    )
    first, *rest = map(inline, sentences or ["No results yet."])
    return [f"**{first}**", *rest]


def _links(tracking: Tracking, server: str) -> str:
    return f"[Report](<{tracking.report_at(server)}>) · [Charts](<{tracking.charts_at(server)}>)"


def _table(summary: Summary) -> str:
    rows = [["Arm", "Load", "Valid", "Errors", "Difference in points (95% interval)", "Verdict", "Top findings"]]
    rows.append(["---"] * len(rows[0]))
    for result in summary.results:
        found = summary.comparison_of(result)
        difference = ""
        if found and found.difference is not None:
            difference = f"{points(found.difference)} ({points(found.interval[0])} to {points(found.interval[1])})"
        valid = (
            "" if result.validity is None else f"{result.validity:.1%} of {result.completions:,}{after_parser(result)}"
        )
        names = [inline(result.arm), inline(result.load)]
        rows.append([*names, valid, f"{result.errors:,}", difference, summary.verdict_of(result), top_findings(result)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows) if summary.results else ""


def _fitted(parts: list[str], limit: int) -> str:
    """Cut between parts only: a code span that lost its end would let what it quotes act as markup."""
    ending = "The report has the rest."
    if len(paragraphs(parts)) <= limit:
        return paragraphs(parts)
    kept: list[str] = []
    for part in parts:
        limit -= len(part) + 2
        if limit < len(ending):
            break
        kept.append(part)
    return paragraphs([*kept, ending])
