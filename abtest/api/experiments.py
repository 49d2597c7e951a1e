"""The commands that plan and run an experiment."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from abtest.errors import InputError
from abtest.files import StrPath
from abtest.progress import SILENT, Progress

if TYPE_CHECKING:
    from abtest.analysis.plan import Plan
    from abtest.analysis.summary import Summary
    from abtest.cluster.jobs import Job
    from abtest.locking.resolve import Resolved
    from abtest.spec.file import ExperimentFile


def run(
    experiment: StrPath | ExperimentFile,
    *,
    out: StrPath | None = None,
    address: str | None = None,
    gate: bool = False,
    progress: Progress = SILENT,
    wait_for_mlflow: float = 0,
) -> Summary:
    """Lock, launch, collect, judge, compare and publish.

    `out` is a new folder, or the folder or MLflow id of a run to resume. `address` is a Ray cluster's.
    With `gate`, an arm stops early only once `Summary.passes_gate` is settled too.
    `wait_for_mlflow` makes publishing a must, and is the seconds to wait for it once the GPUs are released.
    A server that fails is reported in the summary, not raised: see `Summary.finished`.
    """
    from abtest.cluster.connect import check_address
    from abtest.cluster.driver import drive
    from abtest.locking.pinned import pinned
    from abtest.records.folder import RunFolder, holds_a_run
    from abtest.records.writer import Contents, check_usable, writing
    from abtest.reporting.tracking.retrieve import destination
    from abtest.spec.file import ExperimentFile
    from abtest.spec.keys import api_keys

    file = experiment if isinstance(experiment, ExperimentFile) else ExperimentFile(Path(experiment))
    api_keys(file)
    check_address(address)
    with destination(file.experiment.name, None if out is None else Path(out)) as (folder, run_id):
        check_usable(folder)
        resolved = pinned(file, RunFolder(folder).lock if holds_a_run(folder) else None, progress)
        _refuse_what_cannot_load(resolved, progress)
        with writing(folder, Contents.of(resolved), run_id) as writer:
            progress.say(f"records go to {folder}; to resume, use --out {out or folder}")
            return drive(resolved, writer, address, progress, wait_for_mlflow, gate)


def submit(
    experiment: StrPath,
    address: str,
    *,
    out: str | None = None,
    gate: bool = False,
    cluster_tracking_uri: str | None = None,
    progress: Progress = SILENT,
) -> Job:
    """Check the experiment, and start it as a Ray job that outlives this process.

    `out` is the MLflow id of a run to resume. `cluster_tracking_uri` is MLflow's address from inside the cluster.
    """
    from abtest.cluster.jobs import JobsApi
    from abtest.locking.pinned import checked
    from abtest.reporting.tracking.remote import RemoteRun, refuse_local_store
    from abtest.reporting.tracking.store import tracking_uri
    from abtest.spec.file import ExperimentFile
    from abtest.spec.keys import api_keys
    from abtest.workloads.assemble import requests_of

    file = ExperimentFile(Path(experiment))
    api_keys(file)
    sources = [arm.artifact.source for arm in file.experiment.arms.values()]
    if out or any(name.startswith("/") and not Path(name).exists() for name in sources):
        for number, workload in enumerate(file.experiment.workload):
            if workload.requests:
                requests_of(file, number)
        progress.say("the artifacts and the lock will be checked on the cluster")
    else:
        _refuse_what_cannot_load(checked(file, progress), progress)
    refuse_local_store(file.experiment.name)
    jobs = JobsApi(address)
    remote = RemoteRun.find(out) if out else RemoteRun.create(file.experiment.name)
    with remote.failed_on_error():
        return jobs.submit(file, remote.tracking, cluster_tracking_uri or tracking_uri(), gate)


def lock(experiment: StrPath, *, progress: Progress = SILENT) -> Path:
    """Pin the experiment afresh, and write the lock beside it."""
    from abtest.locking.confounds import refuse_confounds
    from abtest.locking.resolve import complete, resolve
    from abtest.spec.file import ExperimentFile

    file = ExperimentFile(Path(experiment))
    resolved = resolve(file, None, progress)
    refuse_confounds(resolved.lock, file.at)
    complete(resolved, None, progress).lock.write(file.lock_path)
    return file.lock_path


def plan(experiment: StrPath, *, progress: Progress = SILENT) -> Plan:
    """What differs between arms, what they need and what can be detected. It downloads no weights."""
    from abtest.analysis.plan import make_plan
    from abtest.locking.pinned import checked
    from abtest.spec.file import ExperimentFile

    return make_plan(checked(ExperimentFile(Path(experiment)), progress))


def init(target: StrPath = ".") -> Path:
    """Write a starting experiment, its requests and its schema, into a folder or under the name of a .yaml file."""
    target = Path(target)
    experiment = target if target.suffix.lower() in (".yaml", ".yml") else target / "experiment.yaml"
    files = {experiment: "experiment.yaml", experiment.with_name("requests.jsonl"): "requests.jsonl"}
    for path in files:
        if path.exists():
            raise InputError(f"{path} already exists\n  Give init another folder.")
    experiment.parent.mkdir(parents=True, exist_ok=True)
    for path, name in files.items():
        path.write_bytes((Path(__file__).parents[1] / "spec" / "starter" / name).read_bytes())
    experiment.with_name("experiment.schema.json").write_text(json.dumps(schema(), indent=1) + "\n", encoding="utf-8")
    return experiment


def schema() -> dict[str, Any]:
    """The experiment file's JSON Schema."""
    from abtest.spec.schema import experiment_schema

    return experiment_schema()


def _refuse_what_cannot_load(resolved: Resolved, progress: Progress) -> None:
    from abtest.analysis.plan import problems, warnings

    for name in resolved.lock.arms:
        for problem in problems(resolved, name):
            raise InputError(f'{resolved.file.at("arms", name, "runtime")}: arm "{name}": {problem}')
        for warning in warnings(resolved, name):
            progress.say(f"{name}: {warning}")
