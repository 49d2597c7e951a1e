"""The steps of each command, in order. Heavy imports wait until a command needs them."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from abtest.errors import InputError
from abtest.progress import Progress

if TYPE_CHECKING:
    from abtest.analysis.plan import Plan
    from abtest.analysis.summary import Summary
    from abtest.dsml.findings import Judgment
    from abtest.locking.lock import Lock
    from abtest.locking.resolve import Resolved
    from abtest.spec.file import ExperimentFile

StrPath = str | PathLike[str]

_SILENT = Progress()


def run(
    experiment: StrPath,
    *,
    out: StrPath | None = None,
    address: str | None = None,
    progress: Progress = _SILENT,
) -> Summary:
    """Lock, launch, collect, judge, compare and publish.

    `out` is a new folder, or the folder or MLflow id of a run to resume. `address` is a Ray cluster's.
    A server that fails is reported in the summary, not raised: see `Summary.finished`.
    """
    from abtest.cluster.driver import api_keys, drive
    from abtest.records.folder import RunFolder, holds_a_run
    from abtest.records.writer import check_usable, writing
    from abtest.reporting.retrieve import download, is_mlflow_id
    from abtest.spec.file import ExperimentFile

    file = ExperimentFile(Path(experiment))
    api_keys(file)
    if out is None:
        folder = _new_folder(file.experiment.name)
    else:
        folder = download(str(out)) if is_mlflow_id(Path(out)) else Path(out)
    check_usable(folder)
    resolved = _pinned(file, RunFolder(folder).lock if holds_a_run(folder) else None, progress)
    with writing(folder, resolved) as writer:
        progress.say(f"records go to {folder}; to resume, add --out {folder}")
        return drive(resolved, writer, address, progress)


def report(run: StrPath, *, progress: Progress = _SILENT) -> Summary:
    """Judge and compare again from a run's records, and publish. `run` is a folder or an MLflow id."""
    from abtest.analysis.summarize import summarize
    from abtest.cluster.ledger import read_tally
    from abtest.cluster.mirror import Mirror
    from abtest.records.writer import is_being_written
    from abtest.reporting.retrieve import find_run, is_mlflow_id

    is_a_copy = is_mlflow_id(Path(run))
    folder = find_run(Path(run))
    summary = summarize(read_tally(folder), folder.servers())
    summary.folder = str(folder.path)
    # A run that may still be going on is its own driver's to publish.
    if not is_being_written(folder.path) and (summary.finished or not is_a_copy):
        Mirror(folder, progress).close(summary, "FINISHED" if summary.finished else "FAILED")
    return summary


def lock(experiment: StrPath, *, progress: Progress = _SILENT) -> Path:
    """Pin the experiment afresh, and write the lock beside it."""
    from abtest.locking.confounds import refuse_confounds
    from abtest.locking.resolve import complete, resolve
    from abtest.spec.file import ExperimentFile

    file = ExperimentFile(Path(experiment))
    resolved = resolve(file, None, progress)
    refuse_confounds(resolved.lock, file)
    complete(resolved, None, progress).lock.write(file.lock_path)
    return file.lock_path


def plan(experiment: StrPath, *, progress: Progress = _SILENT) -> Plan:
    """What differs between arms, what they need and what can be detected. It downloads no weights."""
    from abtest.analysis.plan import make_plan
    from abtest.locking.confounds import refuse_confounds
    from abtest.locking.lock import read_lock
    from abtest.locking.resolve import resolve
    from abtest.spec.file import ExperimentFile

    file = ExperimentFile(Path(experiment))
    resolved = resolve(file, read_lock(file.lock_path) if file.lock_path.exists() else None, progress)
    refuse_confounds(resolved.lock, file)
    return make_plan(resolved)


def judge(completions: StrPath) -> Iterator[tuple[str | int | None, Judgment]]:
    """Judge a file of completions captured elsewhere: each one's id and judgment."""
    from abtest.workloads.captured import judge_captured

    return ((captured.id, judgment) for captured, judgment in judge_captured(Path(completions)))


def init(target: StrPath = ".") -> Path:
    """Write a starting experiment and its requests, into a folder or under the name of a .yaml file."""
    target = Path(target)
    experiment = target if target.suffix.lower() in (".yaml", ".yml") else target / "experiment.yaml"
    files = {experiment: "experiment.yaml", experiment.with_name("requests.jsonl"): "requests.jsonl"}
    for path in files:
        if path.exists():
            raise InputError(f"{path} already exists\n  Give init another folder.")
    experiment.parent.mkdir(parents=True, exist_ok=True)
    for path, name in files.items():
        path.write_bytes((Path(__file__).parent / "spec" / "starter" / name).read_bytes())
    return experiment


def _pinned(file: ExperimentFile, resumed: Lock | None, progress: Progress) -> Resolved:
    """The experiment, held to the lock of the run that it resumes, or else to the lock beside it."""
    from abtest.analysis.plan import problems, warnings
    from abtest.locking.confounds import refuse_confounds
    from abtest.locking.lock import read_lock
    from abtest.locking.resolve import complete, refuse_drift, resolve

    earlier = resumed
    if resumed:
        what, way_out = (
            "the run that it would resume",
            "Undo that, or give --out a new folder.",
        )
    else:
        earlier = read_lock(file.lock_path) if file.lock_path.exists() else None
        what, way_out = str(file.lock_path), f"If that is intended, run: abtest lock {file.path}"
    resolved = resolve(file, earlier, progress)
    if earlier is None:
        refuse_confounds(resolved.lock, file)
    resolved = complete(resolved, earlier, progress)
    if earlier is not None:
        refuse_drift(earlier, resolved.lock, what, way_out)
        refuse_confounds(resolved.lock, file)
    for name, arm in resolved.lock.arms.items():
        for problem in problems(arm):
            raise InputError(f'{file.at("arms", name, "runtime", "gpus")}: arm "{name}": {problem}')
        for warning in warnings(arm):
            progress.say(f"{name}: {warning}")
    return resolved


def _new_folder(name: str) -> Path:
    from abtest.reporting.retrieve import RUNS

    stem = re.sub(r"[^\w-]+", "-", name)[:60]
    return RUNS / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:4]}"
