"""The commands that read a run. `run` is a folder or an MLflow id."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from abtest.errors import InputError
from abtest.files import StrPath
from abtest.progress import SILENT, Progress

if TYPE_CHECKING:
    import pandas

    from abtest.analysis.failures import Exhibit
    from abtest.analysis.summary import Summary
    from abtest.records.combine import Pick


class Failures(NamedTuple):
    listed: list[Exhibit]
    total: int


def report(run: StrPath, *, progress: Progress = SILENT) -> Summary:
    """Judge and compare again from a run's records, write the report, and publish."""
    from abtest.analysis.summarize import summarize
    from abtest.analysis.tally import Tally
    from abtest.cluster.mirror import Mirror
    from abtest.records.writer import is_being_written
    from abtest.reporting.files import save_report
    from abtest.reporting.tracking.retrieve import find_run, is_mlflow_id

    is_a_copy, folder = is_mlflow_id(Path(run)), find_run(Path(run))
    summary = summarize(tally := Tally.of(folder), folder.servers())
    summary.folder = str(folder.path)
    # A run that may still be going on is its own driver's to publish.
    if is_being_written(folder.path) or (is_a_copy and not summary.finished):
        save_report(folder, tally, summary)
    else:
        Mirror(folder, tally, progress).close(summary, "FINISHED" if summary.finished else "FAILED")
    return summary


def failures(
    run: StrPath,
    *,
    arm: str | None = None,
    load: str | None = None,
    finding: str | None = None,
    limit: int | None = 50,
) -> Failures:
    """A run's failing trials. Each way of failing gets its turn, the commonest first."""
    from abtest.analysis.failures import OUTCOMES, exhibits, failing_groups, sample
    from abtest.analysis.tally import Tally
    from abtest.reporting.tracking.retrieve import find_run
    from abtest.spec.section import one_of

    folder, finding = find_run(Path(run)), finding and finding.lower()
    for kind, name, names in (("arm", arm, folder.lock.arms), ("load", load, folder.lock.loads)):
        one_of(kind, name, names)
    one_of("finding", finding, OUTCOMES)
    tally = Tally.of(folder)
    groups = [
        group
        for group in failing_groups(tally)
        if arm in (None, group.arm) and load in (None, group.load) and finding in (None, group.outcome)
    ]
    listed = exhibits(folder, tally.court, sample(tally, groups, limit))
    return Failures(listed, sum(len(group.indices) for group in groups))


def show(run: StrPath, trial: str) -> Exhibit:
    """One trial, as ARM/LOAD/INDEX, with its faults and its pair."""
    from abtest.analysis.failures import exhibits
    from abtest.analysis.ruling import Court
    from abtest.records.trial import TrialKey, parse_trial_id
    from abtest.reporting.tracking.retrieve import find_run

    folder = find_run(Path(run))
    for exhibit in exhibits(folder, Court(folder.lock, folder.cases), [TrialKey(*parse_trial_id(trial, folder.lock))]):
        return exhibit
    raise InputError(f"trial {trial} is planned, but has not been run")


def trials(run: StrPath) -> pandas.DataFrame:
    """A row for each trial. `valid` is missing for an error."""
    import pandas

    from abtest.reporting.table import trial_table
    from abtest.reporting.tracking.retrieve import find_run

    frame = trial_table(find_run(Path(run))).to_pandas()
    return frame.astype(dict.fromkeys(("valid", "valid_after_repair"), pandas.BooleanDtype()))


def export(run: StrPath, path: StrPath) -> Path:
    """Write the same rows to a .parquet or .csv file."""
    from abtest.reporting.table import write_table
    from abtest.reporting.tracking.retrieve import find_run

    write_table(find_run(Path(run)), Path(path))
    return Path(path)


def compare(
    *arms: StrPath,
    vary: Sequence[str] = ("artifact",),
    margin: float | None = None,
    out: StrPath | None = None,
    progress: Progress = SILENT,
) -> Summary:
    """Compare arms of different runs, each given as RUN:ARM. The first is the baseline. The result is a new run."""
    from abtest.analysis.summarize import confounds, summarize
    from abtest.analysis.tally import Tally
    from abtest.cluster.ledger import refusal
    from abtest.cluster.mirror import Mirror
    from abtest.records.combine import Combination
    from abtest.records.writer import writing
    from abtest.reporting.tracking.retrieve import new_folder
    from abtest.spec.experiment import variables

    if len(arms) < 2:
        raise InputError("give two or more arms, each as RUN:ARM")
    if margin is not None and not 0 < margin < 1:
        raise InputError("the margin is a share between 0 and 1, such as 0.02")
    combined = Combination(_picks([str(arm) for arm in arms]), variables(vary), margin)
    path = new_folder(combined.lock.name) if out is None else Path(out)
    if path.exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} already exists\n  Give --out a new folder.")
    tally = Tally(combined.lock, combined.contents.cases)
    tally.add(combined.trials())
    for confound in confounds(tally, combined.servers()).items():
        raise refusal(*confound)
    with writing(path, combined.contents) as writer:
        combined.write(writer)
        summary = summarize(tally, combined.servers())
        summary.folder = str(path)
        Mirror(writer.run, tally, progress).close(summary, "FINISHED")
    return summary


@contextmanager
def ui(run: StrPath | None = None, *, port: int | None = None) -> Iterator[str]:
    """Gives the link to a run's charts, or to the latest run's. Meanwhile it serves a store that has no server."""
    from abtest.reporting.tracking.retrieve import find_tracking
    from abtest.reporting.tracking.server import serving

    if (tracking := find_tracking(None if run is None else Path(run))) is None:
        tracking = report(run or "").mlflow
    if tracking is None:
        raise InputError(f"{run} is not in MLflow yet\n  To publish it: abtest report {run}")
    if tracking.link:
        yield tracking.link
    else:
        with serving(port) as server:
            yield tracking.charts_at(server)


def _picks(names: list[str]) -> list[Pick]:
    """A run given without an arm stands for its only one, or for the one that another names."""
    from abtest.analysis.summarize import summarize
    from abtest.analysis.tally import Tally
    from abtest.records.combine import Pick
    from abtest.reporting.tracking.retrieve import find_run
    from abtest.spec.section import one_of

    split = [(name, "") if Path(name).exists() or ":" not in name else name.rsplit(":", 1) for name in names]
    named, picks = next((arm for _, arm in split if arm), None), []
    runs = {name: find_run(Path(name)) for name, _ in split}
    summary_of = cache(lambda name: summarize(Tally.of(runs[name]), runs[name].servers()))
    for name, arm in split:
        run = runs[name]
        if not (arm := arm or (named if run.lock.candidates else run.lock.baseline) or ""):
            raise InputError(f"{name} has the arms {', '.join(run.lock.arms)}\n  Name one, as {name}:ARM.")
        one_of(f"arm of {name}", arm, run.lock.arms)
        own = summary_of(name)
        ended = [result.load for result in own.results if result.arm == arm and result.ended]
        picks.append(Pick(run, arm, ended, [load for other, load in own.loads.damaged_beforehand if other == arm]))
    return picks
