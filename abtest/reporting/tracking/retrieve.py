"""Find a run by its folder or its MLflow id."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from abtest.analysis.summary import Summary, Tracking
from abtest.errors import InputError
from abtest.records import folder
from abtest.records.folder import RunFolder, holds_a_run
from abtest.records.writer import is_being_written
from abtest.reporting.tracking.abandoned import end_silent_runs
from abtest.reporting.tracking.remote import RUN_TAG, RemoteRun, experiment_ids
from abtest.reporting.tracking.store import local_store, mlflow_client, public_uri

RUNS = Path("runs")


def is_mlflow_id(run: str | Path) -> bool:
    return re.fullmatch("[0-9a-f]{32}", str(run)) is not None and not Path(run).exists()


def find_run(run: str | Path) -> RunFolder:
    if not is_mlflow_id(run):
        return RunFolder(Path(run))
    path = download(RemoteRun.find(str(run)))
    if not holds_a_run(path):
        raise InputError(f"MLflow run {run} has no records yet")
    return RunFolder(path)


def find_tracking(run: Path | None) -> Tracking | None:
    """Of a run, or of the latest. None for a folder that this store has not seen."""
    if run is None and (store := local_store()) and not store.exists():
        raise InputError(f"{store} does not exist\n  Go to where you ran abtest, or name a run's folder.")
    if run is not None and is_mlflow_id(run):
        return RemoteRun.find(str(run)).tracking
    condition = f"tags.`{RUN_TAG}` " + ("!= ''" if run is None else f"= '{RunFolder(run).manifest.id}'")
    with mlflow_client() as client:
        experiments = experiment_ids(client)
        end_silent_runs(client, experiments)
        for found in client.search_runs(experiments, condition, max_results=1):
            return RemoteRun.find(found.info.run_id).tracking
    if run is None:
        raise InputError(f"MLflow at {public_uri()} has no run of abtest's")
    return None


def new_folder(name: str) -> Path:
    stem = re.sub(r"[^\w-]+", "-", name)[:60]
    return RUNS / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:4]}"


@contextmanager
def destination(name: str, out: Path | None) -> Iterator[tuple[Path, str | None]]:
    """The folder to write a run to, and the id that MLflow already knows it by, if any."""
    if out is None:
        yield new_folder(name), None
    elif is_mlflow_id(out):
        remote = RemoteRun.find(str(out))
        remote.refuse_second_writer()
        with remote.failed_on_error():
            yield download(remote), remote.manifest_id
    else:
        yield out, None


def download(run: RemoteRun) -> Path:
    """Into runs/, unless the copy there is further along. The folder is absent if MLflow has no records yet."""
    path = RUNS / run.tracking.run_id
    RUNS.mkdir(exist_ok=True)
    with mlflow_client() as client, tempfile.TemporaryDirectory(dir=RUNS, prefix=".download-") as draft:
        if folder.MANIFEST in [artifact.path for artifact in client.list_artifacts(run.tracking.run_id)]:
            fetched = Path(client.download_artifacts(run.tracking.run_id, "", draft))
            if not holds_a_run(path) or (_stored(fetched) > _stored(path) and not is_being_written(path)):
                shutil.copytree(fetched, path, dirs_exist_ok=True)
    return path


def published_summary(run_id: str) -> Summary | None:
    with mlflow_client() as client, tempfile.TemporaryDirectory(prefix="abtest-") as draft:
        if folder.SUMMARY not in [artifact.path for artifact in client.list_artifacts(run_id)]:
            return None
        return Summary.from_json(Path(client.download_artifacts(run_id, folder.SUMMARY, draft)).read_bytes())


def _stored(path: Path) -> list[int]:
    files = (path / name for name in (folder.TRIALS, folder.SERVERS))
    return [file.stat().st_size if file.exists() else 0 for file in files]
