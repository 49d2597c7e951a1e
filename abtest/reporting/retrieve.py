"""Find a run by its folder or its MLflow id."""

import re
import shutil
import tempfile
from pathlib import Path

from abtest.errors import InputError
from abtest.records import folder
from abtest.records.folder import RunFolder, holds_a_run
from abtest.reporting.publish import RUN_TAG
from abtest.reporting.store import mlflow_client, tracking_uri
from abtest.secrets import without_credentials

RUNS = Path("runs")


def is_mlflow_id(run: str | Path) -> bool:
    return re.fullmatch("[0-9a-f]{32}", str(run)) is not None and not Path(run).exists()


def find_run(run: str | Path) -> RunFolder:
    return RunFolder(download(str(run)) if is_mlflow_id(run) else Path(run))


def download(run_id: str) -> Path:
    """Into runs/, unless the copy there is further along. An arm's id stands for its parent's."""
    from mlflow.exceptions import MlflowException

    with mlflow_client() as client:
        try:
            tags = client.get_run(run_id).data.tags
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            store = without_credentials(tracking_uri())
            raise InputError(f"MLflow at {store} has no run {run_id}\n  Check MLFLOW_TRACKING_URI.") from None
        if RUN_TAG not in tags:
            raise InputError(f"MLflow run {run_id} is not one of abtest's")
        parent = tags.get("mlflow.parentRunId", run_id)
        path = RUNS / parent
        RUNS.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=RUNS, prefix=".download-") as draft:
            fetched = Path(client.download_artifacts(parent, "", draft))
            if not holds_a_run(fetched):
                raise InputError(f"MLflow run {run_id} has no records yet")
            if not holds_a_run(path) or _stored(fetched) > _stored(path):
                shutil.copytree(fetched, path, dirs_exist_ok=True)
    return path


def _stored(path: Path) -> list[int]:
    files = (path / name for name in (folder.TRIALS, folder.SERVERS))
    return [file.stat().st_size if file.exists() else 0 for file in files]
