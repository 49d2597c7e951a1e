"""The files of a run folder that are derived from its records."""

from abtest.analysis.failures import Exhibit, exhibits, failing_groups, sample
from abtest.analysis.summary import Summary
from abtest.analysis.tally import Tally
from abtest.files import write_atomically
from abtest.records import folder
from abtest.records.folder import RunFolder
from abtest.reporting.markdown import render_markdown

_FAILURES_SHOWN = 300


def save_summary(run: RunFolder, summary: Summary) -> None:
    write_atomically(run.path / folder.SUMMARY, summary.to_json().encode() + b"\n")
    write_atomically(run.path / folder.MARKDOWN, render_markdown(summary).encode() + b"\n")


def save_report(run: RunFolder, tally: Tally, summary: Summary) -> list[Exhibit]:
    """Returns the sample of failures that it shows."""
    from abtest.reporting.page.render import render_page

    groups = failing_groups(tally)
    failures = exhibits(run, tally.court, sample(tally, groups, _FAILURES_SHOWN))
    page = render_page(run, tally, summary, failures, sum(len(group.indices) for group in groups))
    write_atomically(run.path / folder.REPORT, page.encode())
    return failures
