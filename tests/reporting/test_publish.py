import socket
from pathlib import Path

import pytest

import abtest
from abtest import InputError
from tests.support.scripted import failing


@pytest.fixture
def client():
    import mlflow

    return mlflow.MlflowClient()


def test_publishes_a_parent_and_a_child_for_each_arm_just_once(serve, endpoints, client):
    summary = abtest.run(endpoints(serve(), serve(failing(0.8)), trials=80), out="run")
    abtest.report("run")
    runs = {run.info.run_name: run for run in client.search_runs([summary.mlflow.experiment_id])}
    parent, child = runs.pop(summary.name), runs["b"]
    assert [run.data.tags["mlflow.parentRunId"] for run in runs.values()] == [summary.mlflow.run_id] * 2
    assert {run.info.status for run in (parent, *runs.values())} == {"FINISHED"}
    assert parent.data.tags["mlflow.note.content"].startswith("b is worse than a")
    assert child.data.params.keys() >= {"tokenizer_sha256", "prompts_sha256", "sampling.temperature", "seed"}
    assert child.data.metrics["findings/unknown_tool"] == 80 - summary.results[1].valid
    assert [m.value for m in client.get_metric_history(child.info.run_id, "validity")] == [summary.results[1].validity]
    artifacts = {artifact.path for artifact in client.list_artifacts(parent.info.run_id)}
    assert artifacts >= {"trials.jsonl", "experiment.lock", "summary.json"}


def test_reports_from_an_mlflow_id_alone(serve, endpoints, tmp_path, monkeypatch):
    summary = abtest.run(endpoints(serve(), serve(failing(0.5))))
    (tmp_path / "laptop").mkdir()
    monkeypatch.chdir(tmp_path / "laptop")
    assert abtest.report(summary.mlflow.run_id).comparisons == summary.comparisons
    with pytest.raises(InputError, match=r"has no run 0{32}"):
        abtest.report("0" * 32)


def test_an_outage_loses_nothing_and_shows_no_password(serve, endpoints, monkeypatch):
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://me:planted@127.0.0.1:{closed.getsockname()[1]}")
        summary = abtest.run(endpoints(serve()), out="run")
    assert (summary.finished, summary.mlflow) == (True, None)
    assert "To publish: abtest report run" in summary.notes[-1]
    assert "planted" not in Path("run/summary.json").read_text()
    assert abtest.report("run").mlflow.run_id
