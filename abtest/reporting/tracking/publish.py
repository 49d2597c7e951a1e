"""Mirror a run to MLflow: a parent run, and a child for each arm. Doing it again adds no duplicates."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Literal
from uuid import uuid4

from abtest.analysis.failures import Exhibit
from abtest.analysis.summary import Summary, Tracking
from abtest.analysis.tally import Tally
from abtest.environments.cache import digest
from abtest.files import snapshot
from abtest.records import folder
from abtest.records.folder import RunFolder
from abtest.reporting.looks import looks_of
from abtest.reporting.markdown import description
from abtest.reporting.tracking import metrics
from abtest.reporting.tracking.abandoned import end_silent_runs
from abtest.reporting.tracking.failures import TRACES_PER_RUN, log_table, log_trace
from abtest.reporting.tracking.pins import arm_params, experiment_params
from abtest.reporting.tracking.remote import HEARTBEAT_TAG, RUN_TAG, WRITER_TAG, experiment_id
from abtest.reporting.tracking.store import TrackingError, mlflow_client, public_uri
from abtest.reporting.tracking.view import Sections, save_view, sections_for
from abtest.text import printable

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]

_TRIALS_TAG = "abtest.trials"
_ARM_TAG = "abtest.arm"
_TRACED_TAG = "abtest.traced"
# The manifest goes last, as its presence says that the rest is there.
_UPLOADED = (
    *(folder.LOCK, folder.EXPERIMENT, folder.CASES, folder.PROMPTS, folder.TRIALS, folder.SERVERS),
    *(folder.STOPS, folder.SUMMARY, folder.MARKDOWN, folder.REPORT, folder.MANIFEST),
)


class Publisher:
    def __init__(self, run: RunFolder, tally: Tally) -> None:
        self.writer = uuid4().hex
        self._run, self._tally = run, tally
        self._tracking: Tracking | None = None
        self._children: dict[str, str] = {}
        self._uploaded: dict[str, tuple[int, int]] = {}
        self._sections: Sections | None = None

    def open(self) -> Tracking:
        if self._tracking is None:
            with mlflow_client() as client:
                self._tracking = self._find_or_create(client)
        return self._tracking

    def publish(self, summary: Summary, status: Status, failures: Sequence[Exhibit]) -> None:
        tracking = self.open()
        with mlflow_client() as client:
            parent, trials = client.get_run(tracking.run_id), sum(result.trials for result in summary.results)
            if int(parent.data.tags.get(_TRIALS_TAG, 0)) > trials:
                raise TrackingError(f"MLflow run {tracking.run_id} has more trials than this folder; use it instead")
            self._upload(client, tracking.run_id, status == "RUNNING")
            tags = {_TRIALS_TAG: trials, WRITER_TAG: self.writer, HEARTBEAT_TAG: time.time(), "cause": None}
            tags["mlflow.runColor"] = "#FFFFFF"  # it has no data, yet stands in every legend
            _log(client, parent, tags | {"mlflow.note.content": description(summary, tracking)})
            for name, child in self._children.items():
                self._log_arm(client, client.get_run(child), name, summary, status)
            self._save_view(client, summary)
            if failures:
                log_table(client, tracking.run_id, failures)
            _set_status(client, parent, status)
        # Older servers and file stores take no spans, and the table has the same failures.
        with suppress(TrackingError), mlflow_client() as client:
            self._trace(client, parent, failures)

    def beat(self) -> None:
        """Shows a second writer, on another machine, that this one is alive."""
        if self._tracking:
            with mlflow_client() as client:
                client.set_tag(self._tracking.run_id, HEARTBEAT_TAG, time.time())

    def _find_or_create(self, client: "MlflowClient") -> Tracking:
        from mlflow.entities import Dataset, DatasetInput, InputTag, Param

        lock, run_id = self._run.lock, self._run.manifest.id
        experiment = experiment_id(client, lock.name)
        end_silent_runs(client, [experiment])
        found = client.search_runs([experiment], f"tags.`{RUN_TAG}` = '{run_id}'")
        known = {run.data.tags.get(_ARM_TAG): run for run in found}
        source, profile = json.dumps({"uri": folder.CASES}), json.dumps({"num_rows": len(lock.cases)})
        workload = Dataset("workload", digest(lock.cases)[:32], "local", source, profile=profile)

        def run_for(arm: str | None, name: str, tags: dict[str, str], params: dict[str, str]) -> str:
            run = known.get(arm) or client.create_run(experiment, tags={RUN_TAG: run_id} | tags, run_name=name)
            id: str = run.info.run_id
            # MLflow refuses a new value for a param, and a run can be resumed with more trials.
            client.log_batch(id, params=[Param(*item) for item in params.items() if item[0] not in run.data.params])
            client.log_inputs(id, [DatasetInput(workload, [InputTag("mlflow.data.context", "evaluation")])])
            return id

        parent = run_for(None, lock.name, {WRITER_TAG: self.writer}, experiment_params(lock))
        for arm, look in looks_of(lock.arms).items():
            # Only children tagged as evaluations are unfolded and charted by MLflow's UI.
            tags = {_ARM_TAG: arm, "mlflow.parentRunId": parent, "mlflow.runType": "evaluation"}
            tags["mlflow.runColor"] = look.colour
            self._children[arm] = run_for(arm, arm, tags, arm_params(lock, arm))
        return Tracking(public_uri(), experiment, parent)

    def _log_arm(self, client: "MlflowClient", child: "Run", name: str, summary: Summary, status: Status) -> None:
        arm = summary.arms[name]
        verdicts = {found.load: found.verdict for found in summary.comparisons if found.arm == name}
        tags = {"status": arm.status, "cause": arm.cause, "hardware": arm.hardware, "driver": arm.driver}
        tags |= {f"engine.{key}": value for key, value in arm.engine_choices.items()}
        tags |= {f"verdict.{load}": verdicts.get(load) for load in self._run.lock.main_loads}
        tags["verdict"] = "baseline" if name == self._run.lock.baseline else ", ".join(dict.fromkeys(verdicts.values()))
        points = list(metrics.over_trials(self._tally, summary, name, child.data.metrics))
        # A step holds one point, so a load gets its own only when it has ended.
        ended = [found for found in summary.results if found.arm == name and (found.ended or status == "FINISHED")]
        by_concurrency = list(metrics.over_concurrency(self._tally, ended))
        logged = {
            metrics.Point(key, metric.value, metric.step)
            for key in {point.key for point in by_concurrency} & child.data.metrics.keys()
            for metric in client.get_metric_history(child.info.run_id, key)
        }
        _log(client, child, tags, points + [point for point in by_concurrency if point not in logged])
        _set_status(client, child, {"ok": "FINISHED", "incomplete": status}.get(arm.status, "FAILED"))

    def _save_view(self, client: "MlflowClient", summary: Summary) -> None:
        sections = sections_for(self._run.lock, summary)
        if sections != self._sections:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(self._run.manifest.created))
            save_view(client, self.open(), f"{summary.name}, {when}", sections)
            self._sections = sections

    def _trace(self, client: "MlflowClient", parent: "Run", failures: Sequence[Exhibit]) -> None:
        """One for each way in which an arm failed under a load."""
        traced = json.loads(parent.data.tags.get(_TRACED_TAG, "[]"))
        for failure in failures:
            kind = f"{failure.arm}/{failure.load}/{failure.outcome}"
            if kind not in traced and sum(other.startswith(f"{failure.arm}/") for other in traced) < self._traces_each:
                log_trace(self.open(), self._children[failure.arm], failure)
                traced.append(kind)
                client.set_tag(parent.info.run_id, _TRACED_TAG, json.dumps(traced))

    @property
    def _traces_each(self) -> int:
        return max(1, TRACES_PER_RUN // len(self._children))

    def _upload(self, client: "MlflowClient", parent: str, growing: bool) -> None:
        path = self._run.path
        for file in [*(path / name for name in _UPLOADED), *sorted((path / folder.LOGS).glob("*.log"))]:
            if file.exists() and self._uploaded.get(file.name) != (
                state := (file.stat().st_size, file.stat().st_mtime_ns)
            ):
                with snapshot(file) if growing else nullcontext(file) as copy:
                    client.log_artifact(parent, str(copy), folder.LOGS if file.parent != path else None)
                self._uploaded[file.name] = state


def _log(client: "MlflowClient", run: "Run", tags: Mapping[str, object], points: Sequence[metrics.Point] = ()) -> None:
    """A tag with no value is taken away."""
    from mlflow.entities import Metric, RunTag

    for key in run.data.tags.keys() & {key for key, value in tags.items() if not value}:
        client.delete_tag(run.info.run_id, key)
    now, texts = int(time.time() * 1000), {key: printable(str(value))[:8000] for key, value in tags.items() if value}
    client.log_batch(
        run.info.run_id,
        metrics=[Metric(key, value, now, step) for key, value, step in points],
        tags=[RunTag(key, text) for key, text in texts.items() if run.data.tags.get(key) != text],
    )


def _set_status(client: "MlflowClient", run: "Run", status: str) -> None:
    if run.info.status == status:
        return
    if status == "RUNNING":
        client.update_run(run.info.run_id, status)
    else:
        client.set_terminated(run.info.run_id, status)
