"""End the MLflow runs of a writer that died."""

import contextlib
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from abtest.reporting.tracking.remote import HEARTBEAT_TAG, RUN_TAG, WRITER_TAG, experiment_ids
from abtest.reporting.tracking.store import mlflow_client

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# Far above any difference between clocks. A writer that was only cut off sets RUNNING again by itself.
_SILENT_SECONDS = 15 * 60
_WATCHER = f"""
import signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.read()
from {__name__} import end_runs_of
end_runs_of(*sys.argv[1:])
"""


@contextlib.contextmanager
def watched(writer: str) -> Iterator[None]:
    """A process that outlives this one only if this one is killed, and then tells MLflow."""
    command, nowhere = [sys.executable, "-P", "-c", _WATCHER, writer], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True) as it:
        try:
            yield
        finally:
            it.kill()


def end_runs_of(writer: str) -> None:
    """A run that has been resumed meanwhile has another writer, and is left alone."""
    with mlflow_client() as client:
        for run in _running(client, f"tags.`{WRITER_TAG}` = '{writer}'", experiment_ids(client)):
            _end(client, run)


def end_silent_runs(client: "MlflowClient", experiments: list[str]) -> None:
    """For writers whose whole machine went away."""
    for run in _running(client, f"tags.`{HEARTBEAT_TAG}` != ''", experiments):
        if time.time() - float(run.data.tags[HEARTBEAT_TAG]) > _SILENT_SECONDS:
            _end(client, run)


def _running(client: "MlflowClient", condition: str, experiments: list[str]) -> list["Run"]:
    return list(client.search_runs(experiments, f"attributes.status = 'RUNNING' and {condition}"))


def _end(client: "MlflowClient", parent: "Run") -> None:
    client.set_tag(parent.info.run_id, "cause", "its writer died. Resume it with --out")
    family = f"tags.`{RUN_TAG}` = '{parent.data.tags[RUN_TAG]}'"
    for run in _running(client, family, [parent.info.experiment_id]):
        client.set_terminated(run.info.run_id, "KILLED")
