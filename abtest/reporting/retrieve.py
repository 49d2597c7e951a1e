"""Find a run by its folder or its MLflow id."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from abtest.analysis.summary import Summary
from abtest.errors import InputError
from abtest.records import folder
from abtest.records.folder import RunFolder, holds_a_run
from abtest.records.writer import is_being_written
from abtest.reporting.remote import RemoteRun
from abtest.reporting.store import mlflow_client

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


@contextmanager
def destination(name: str, out: Path | None) -> Iterator[tuple[Path, str | None]]:
    """The folder to write a run to, and the id that MLflow already knows it by, if any."""
    if out is None:
        stem = re.sub(r"[^\w-]+", "-", name)[:60]
        yield RUNS / f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid4().hex[:4]}", None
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
