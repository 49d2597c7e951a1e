import asyncio
import socket
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import abtest
from abtest import InputError
from tests.support.completions import GOOD
from tests.support.processes import wait_for
from tests.support.scripted import failing


def everything(client, experiment):
    runs = client.search_runs([experiment])
    histories = {
        (run.info.run_name, key): [(m.step, m.value) for m in client.get_metric_history(run.info.run_id, key)]
        for run in runs
        for key in run.data.metrics
    }
    traces = sorted(trace.data.spans[0].name for trace in client.search_traces(locations=[experiment]))
    table = client.load_table(experiment, "failures.json")
    return histories, traces, len(table), [len(client.get_run(r.info.run_id).inputs.dataset_inputs) for r in runs]


def test_publishes_curves_failures_and_the_workload_just_once(hostile_run, client):
    summary = hostile_run(load=[1, 4])
    histories, traces, rows, datasets = before = everything(client, summary.mlflow.experiment_id)
    abtest.report("run")
    assert everything(client, summary.mlflow.experiment_id) == before
    serial, loaded = summary.results[1::2]
    assert [step for step, _ in histories["b", "load_4/validity"]] == [16, 24, 36, 54, 81, 100]
    assert histories["b", "load_4/validity_high"][-1] == (100, loaded.interval[1])
    assert histories["b", "load_4/difference_low"][-1] == (100, summary.comparisons[1].interval[0])
    assert histories["b", "by_concurrency/validity"] == [(1, serial.validity), (4, loaded.validity)]
    assert histories["b", "by_concurrency/latency_p50"][1] == (4, loaded.served.latency["p50"])
    assert Counter(name.rpartition("/")[0] for name in traces) >= Counter({"b/1": 3, "b/4": 3})
    assert rows == abtest.failures("run").total
    assert datasets == [1, 1, 1]


@pytest.mark.slow
def test_a_run_is_live_and_does_not_stay_running_once_its_driver_is_killed(serve, endpoints, client, tmp_path):
    async def slowly(body):
        await asyncio.sleep(0.1)
        return GOOD

    def runs():
        found = client.get_experiment_by_name(tmp_path.name)
        return client.search_runs([found.experiment_id]) if found else []

    command = [sys.executable, "-m", "abtest", "run", endpoints(serve(slowly), trials=100_000)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as driver:
        wait_for(lambda: any(run.data.metrics.get("validity") == 1 for run in runs()))
        assert {run.info.status for run in runs()} == {"RUNNING"}
        driver.kill()
    wait_for(lambda: [run.info.status for run in runs()] == ["KILLED", "KILLED"])


def test_a_run_whose_machine_vanished_is_ended_by_the_next_to_publish(serve, endpoints, client):
    lost, alive = (abtest.run(endpoints(serve(), trials=1)).mlflow.run_id for _ in range(2))
    for run, silent in ((lost, 3600), (alive, 60)):
        client.update_run(run, "RUNNING")
        client.set_tag(run, "abtest.heartbeat", time.time() - silent)
    abtest.run("exp.yaml")
    assert [client.get_run(run).info.status for run in (lost, alive)] == ["KILLED", "RUNNING"]


def test_publishes_a_parent_and_a_child_for_each_arm_just_once(serve, endpoints, client):
    summary = abtest.run(endpoints(serve(), serve(failing(0.8)), trials=80), out="run")
    abtest.report("run")
    runs = {run.info.run_name: run for run in client.search_runs([summary.mlflow.experiment_id])}
    parent, child = runs.pop(summary.name), runs["b"]
    assert [run.data.tags["mlflow.parentRunId"] for run in runs.values()] == [summary.mlflow.run_id] * 2
    assert {run.info.status for run in (parent, *runs.values())} == {"FINISHED"}
    assert parent.data.tags["mlflow.note.content"].startswith("[**b is worse than a")
    assert child.data.params.keys() >= {"tokenizer_sha256", "prompts_sha256", "sampling.temperature", "seed"}
    assert child.data.metrics["findings/unknown_tool"] == 80 - summary.results[1].valid
    assert child.data.metrics["validity"] == summary.results[1].validity
    artifacts = {artifact.path for artifact in client.list_artifacts(parent.info.run_id)}
    assert artifacts >= {"trials.jsonl", "experiment.lock", "summary.json", "report.html"}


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


def test_a_store_that_takes_no_spans_still_gets_the_run_and_loses_a_stale_verdict(
    serve, endpoints, client, monkeypatch
):
    def unsupported(*arguments):
        raise NotImplementedError

    monkeypatch.setattr("mlflow.tracing.client.TracingClient.log_spans", unsupported)
    tracking = abtest.run(endpoints(serve(), serve(failing(1)), trials=80), out="run").mlflow
    assert client.get_run(tracking.run_id).info.status == "FINISHED"
    (child,) = client.search_runs([tracking.experiment_id], "tags.verdict = 'worse'")
    servers = Path("run/servers.jsonl")
    servers.write_text(servers.read_text().replace('"finished"', '"refused"'))
    abtest.report("run")
    assert not {"verdict", "verdict.4"} & client.get_run(child.info.run_id).data.tags.keys()
