"""A run's parent in MLflow: finding it, creating it, and telling whether someone is writing to it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from uuid import uuid4

from abtest.analysis.summary import Tracking
from abtest.errors import AbtestError, InputError
from abtest.reporting.tracking.store import TrackingError, has_server, local_store, mlflow_client, public_uri
from abtest.reporting.tracking.view import save_view

if TYPE_CHECKING:
    from mlflow import MlflowClient

RUN_TAG = "abtest.run"
"""The id in the run's manifest, on the parent and its children."""
WRITER_TAG = "abtest.writer"
"""Which process published last."""
HEARTBEAT_TAG = "abtest.heartbeat"
HEARTBEAT_SECONDS = 3


@dataclass(frozen=True)
class RemoteRun:
    tracking: Tracking
    manifest_id: str

    @classmethod
    def find(cls, run_id: str) -> "RemoteRun":
        """An arm's id stands for its parent's."""
        from mlflow.exceptions import MlflowException

        unknown = InputError(f"MLflow at {public_uri()} has no run {run_id}\n  Check MLFLOW_TRACKING_URI.")
        if (store := local_store()) and not store.exists():  # a client would create it
            raise unknown
        with mlflow_client() as client:
            try:
                run = client.get_run(run_id)
            except MlflowException as error:
                if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                    raise
                raise unknown from None
        if RUN_TAG not in run.data.tags:
            raise InputError(f"MLflow run {run_id} is not one of abtest's")
        parent = run.data.tags.get("mlflow.parentRunId", run_id)
        return cls(Tracking(public_uri(), run.info.experiment_id, parent), run.data.tags[RUN_TAG])

    @classmethod
    def create(cls, name: str) -> "RemoteRun":
        """For a job, so that its link is known before it starts."""
        manifest_id = uuid4().hex
        with mlflow_client() as client:
            experiment = experiment_id(client, name)
            run = client.create_run(experiment, tags={RUN_TAG: manifest_id}, run_name=name)
            client.update_run(run.info.run_id, "SCHEDULED")
            tracking = Tracking(public_uri(), experiment, run.info.run_id)
            save_view(client, tracking, name, {})
        return cls(tracking, manifest_id)

    def refuse_second_writer(self) -> None:
        """By watching the heartbeat, so no clocks need agree and a crashed writer holds nothing."""
        with mlflow_client() as client:
            run = client.get_run(self.tracking.run_id)
            beat = run.data.tags.get(HEARTBEAT_TAG)
            for _ in range(3 * HEARTBEAT_SECONDS if run.info.status == "RUNNING" and beat else 0):
                time.sleep(1)
                if client.get_run(self.tracking.run_id).data.tags.get(HEARTBEAT_TAG) != beat:
                    raise InputError(f"another abtest is writing to MLflow run {self.tracking.run_id}")

    @contextmanager
    def failed_on_error(self) -> Iterator[None]:
        """So that a job that fails before it has published anything does not look as if it were still to come."""
        try:
            yield
        except AbtestError as error:
            with suppress(TrackingError), mlflow_client() as client:
                if client.get_run(self.tracking.run_id).info.status == "SCHEDULED":
                    client.set_tag(self.tracking.run_id, "cause", str(error)[:8000])
                    client.set_terminated(self.tracking.run_id, "FAILED")
            raise


def experiment_id(client: "MlflowClient", name: str) -> str:
    from mlflow.exceptions import MlflowException

    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        try:
            return str(client.create_experiment(name))
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return experiment_id(client, name)
    if experiment.lifecycle_stage == "deleted":  # its name stays taken
        return experiment_id(client, f"{name}+")
    return str(experiment.experiment_id)


def experiment_ids(client: "MlflowClient") -> list[str]:
    pages = [client.search_experiments()]
    while pages[-1].token:
        pages.append(client.search_experiments(page_token=pages[-1].token))
    return [experiment.experiment_id for page in pages for experiment in page]


def refuse_local_store(name: str) -> None:
    """Results that a job leaves on a node would die with the cluster."""
    problem = None
    if not has_server():
        problem = "MLFLOW_TRACKING_URI does not name an MLflow server"
    else:
        with mlflow_client() as client:
            location = client.get_experiment(experiment_id(client, name)).artifact_location
        if urlsplit(location).scheme in ("", "file"):
            problem = f"MLflow would keep the records at {location}, on whichever node runs the job"
    if problem:
        raise InputError(
            f"the results would die with the cluster: {problem}\n"
            "  Point MLFLOW_TRACKING_URI at a server that serves artifacts or keeps them in an object store."
        )
