"""Mirror a run to MLflow: a parent run, and a child for each arm. Doing it again adds no duplicates."""

import re
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from abtest.analysis.summary import Summary, Tracking
from abtest.dsml.findings import Finding
from abtest.files import snapshot, write_atomically
from abtest.records import folder
from abtest.records.folder import RunFolder
from abtest.reporting.pins import arm_params, experiment_params
from abtest.reporting.remote import HEARTBEAT_TAG, RUN_TAG, experiment_id
from abtest.reporting.store import TrackingError, mlflow_client, public_uri

if TYPE_CHECKING:
    from mlflow import MlflowClient

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]

_TRIALS_TAG = "abtest.trials"
_ARM_TAG = "abtest.arm"


class Publisher:
    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._tracking: Tracking | None = None
        self._children: dict[str, str] = {}
        self._uploaded: dict[str, tuple[int, int]] = {}

    def open(self) -> Tracking:
        if self._tracking is None:
            with mlflow_client() as client:
                self._tracking = self._find_or_create(client)
        return self._tracking

    def publish(self, summary: Summary, status: Status) -> Tracking:
        tracking = summary.mlflow = self.open()
        save_summary(self._run, summary)
        with mlflow_client() as client:
            trials = sum(result.trials for result in summary.results)
            if int(client.get_run(tracking.run_id).data.tags.get(_TRIALS_TAG, 0)) > trials:
                raise TrackingError(f"MLflow run {tracking.run_id} has more trials than this folder; use it instead")
            self._upload(client, tracking.run_id)
            client.set_tag(tracking.run_id, _TRIALS_TAG, trials)
            client.set_tag(tracking.run_id, "mlflow.note.content", "\n\n".join(map(_as_text, summary.answer))[:8000])
            for name, child in self._children.items():
                self._log_arm(client, child, name, summary)
                arm_status = {"ok": "FINISHED", "incomplete": status}.get(summary.arms[name].status, "FAILED")
                _set_status(client, child, arm_status)
            _set_status(client, tracking.run_id, status)
        return tracking

    def beat(self) -> None:
        """Shows a second writer, on another machine, that this one is alive."""
        if self._tracking:
            with mlflow_client() as client:
                client.set_tag(self._tracking.run_id, HEARTBEAT_TAG, time.time())

    def _find_or_create(self, client: "MlflowClient") -> Tracking:
        from mlflow.entities import Param

        lock, run_id = self._run.lock, self._run.manifest.id
        experiment = experiment_id(client, lock.name)
        found = client.search_runs([experiment], f"tags.`{RUN_TAG}` = '{run_id}'")
        known = {run.data.tags.get(_ARM_TAG): run.info.run_id for run in found}

        def run_for(arm: str | None, name: str, tags: dict[str, str], params: dict[str, str]) -> str:
            id: str = (
                known.get(arm)
                or client.create_run(experiment, tags={RUN_TAG: run_id} | tags, run_name=name).info.run_id
            )
            client.log_batch(id, params=[Param(*item) for item in params.items()])
            return id

        parent = run_for(None, lock.name, {}, experiment_params(lock))
        for arm in lock.arms:
            # Only children tagged as evaluations are unfolded and charted by MLflow's UI.
            tags = {_ARM_TAG: arm, "mlflow.parentRunId": parent, "mlflow.runType": "evaluation"}
            self._children[arm] = run_for(arm, arm, tags, arm_params(lock, arm))
        return Tracking(public_uri(), experiment, parent)

    def _log_arm(self, client: "MlflowClient", child: str, name: str, summary: Summary) -> None:
        from mlflow.entities import Metric, RunTag

        arm, logged = summary.arms[name], client.get_run(child).data.metrics
        step = sum(result.trials for result in summary.results if result.arm == name)
        metrics = dict(_metrics(summary, name))
        # A finding that a newer judge no longer makes would otherwise keep its old count.
        metrics = dict.fromkeys((key for key in logged if key.rpartition("/")[2] in list(Finding)), 0.0) | metrics
        now = int(time.time() * 1000)
        tags = {"status": arm.status, "cause": arm.cause, "hardware": arm.hardware, "driver": arm.driver}
        tags |= {f"engine.{key}": value for key, value in arm.engine_choices.items()}
        tags |= {f"verdict.{found.load}": found.verdict for found in summary.comparisons if found.arm == name}
        client.log_batch(
            child,
            metrics=[Metric(key, value, now, step) for key, value in metrics.items() if logged.get(key) != value],
            tags=[RunTag(key, value) for key, value in tags.items() if value],
        )

    def _upload(self, client: "MlflowClient", parent: str) -> None:
        path = self._run.path
        # The manifest goes last, as its presence says that the rest is there.
        names = [
            folder.LOCK,
            folder.EXPERIMENT,
            folder.CASES,
            folder.PROMPTS,
            folder.TRIALS,
            folder.SERVERS,
            folder.SUMMARY,
            folder.MANIFEST,
        ]
        for file in [*(path / name for name in names), *sorted((path / folder.LOGS).glob("*.log"))]:
            if file.exists() and self._uploaded.get(file.name) != (
                state := (file.stat().st_size, file.stat().st_mtime_ns)
            ):
                with snapshot(file) as copy:
                    client.log_artifact(parent, str(copy), folder.LOGS if file.parent != path else None)
                self._uploaded[file.name] = state


def save_summary(run: RunFolder, summary: Summary) -> None:
    write_atomically(run.path / folder.SUMMARY, summary.to_json().encode() + b"\n")


def _set_status(client: "MlflowClient", run_id: str, status: str) -> None:
    if client.get_run(run_id).info.status == status:
        return
    if status == "RUNNING":
        client.update_run(run_id, status)
    else:
        client.set_terminated(run_id, status)


def _metrics(summary: Summary, arm: str) -> Iterator[tuple[str, float]]:
    """Over all loads, and then for each load if there are several."""
    results = [result for result in summary.results if result.arm == arm]
    several = len(results) > 1
    for prefix, group in [
        ("", results),
        *((f"load_{result.load}/", [result]) for result in results if several),
    ]:
        yield f"{prefix}trials", sum(result.trials for result in group)
        yield f"{prefix}errors", sum(result.errors for result in group)
        if completions := sum(result.completions for result in group):
            yield f"{prefix}validity", sum(result.valid for result in group) / completions
            yield f"{prefix}well_formed", sum(result.well_formed for result in group) / completions
            yield f"{prefix}grounded", sum(result.grounded for result in group) / completions
            if repaired := [result.valid_after_repair for result in group if result.valid_after_repair is not None]:
                yield f"{prefix}validity_after_repair", sum(repaired) / sum(result.trials for result in group)
        for finding in {finding for result in summary.results for finding in result.findings}:
            yield f"{prefix}findings/{finding}", sum(result.findings.get(finding, 0) for result in group)
    for found in summary.comparisons:
        if found.arm == arm and found.difference is not None:
            prefix = f"load_{found.load}/" if several else ""
            yield f"{prefix}difference", found.difference
            yield f"{prefix}difference_low", found.interval[0]
            yield f"{prefix}difference_high", found.interval[1]


def _as_text(sentence: str) -> str:
    """A description is Markdown, and a sentence may quote a server."""
    return re.sub(r"[\\`*_\[\]<>#|~&]", r"\\\g<0>", sentence)
