"""A real head, two workers with declared GPUs, and a real MLflow server. The engine is the scripted one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import abtest
from abtest.records.folder import RunFolder
from benchmarks.faults import FAULTS, Chaos
from infra.local_cluster import local_cluster, postgres_programs

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def running(tmp_path_factory, session_folder):
    on_postgres = bool(postgres_programs() or os.environ.get("CI"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ABTEST_CACHE", str(session_folder / "cache"))
        with local_cluster(tmp_path_factory.mktemp("mlflow"), [2, 2], on_postgres) as parts:
            yield parts


@pytest.fixture
def nodes(running, monkeypatch):
    nodes, mlflow = running
    for name, value in (nodes.client_variables | {"MLFLOW_TRACKING_URI": mlflow.url}).items():
        monkeypatch.setenv(name, value)
    return nodes


def test_a_detached_job_is_reported_from_its_mlflow_id_and_leaks_no_secret(
    nodes, cli, experiment, tmp_path, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_planted1")
    arms = {"a": {"replicas": 2}, "b": {"runtime": {"env": {"FAILURE_RATE": "0.9"}}}}
    (started := tmp_path / "started").mkdir()
    env = {"MY_KEY": "planted2", "AWAIT_A_SECOND_SERVER_IN": str(started)}  # or the first may end before it starts
    runtime = {"gpus": 2, "gpu_type": "H100", "env": env}
    path = experiment(arms, vary="runtime.env", runtime=runtime, trials=160)
    submitted = json.loads(cli("submit", path, "--address", nodes.dashboard, "--detach", "--json").stdout)
    Path("requests.jsonl").unlink()
    (tmp_path / "laptop").mkdir()
    monkeypatch.chdir(tmp_path / "laptop")
    follow = "import sys, time; from ray.job_submission import JobSubmissionClient as C; c = C(sys.argv[1])\n"
    follow += "while not (job := c.get_job_info(sys.argv[2])).status.is_terminal(): time.sleep(0.5)\n"
    follow += "print(job, c.get_job_logs(sys.argv[2]))"
    job = subprocess.check_output(
        [sys.executable, "-c", follow, nodes.dashboard, submitted["job"]], text=True, timeout=120
    )
    assert "SUCCEEDED" in job, job

    summary = json.loads(cli("report", submitted["mlflow"]["run_id"], "--json").stdout)
    assert summary["comparisons"][0]["verdict"] == "worse"
    assert [share["trials"] for share in summary["results"][0]["servers"]] == [80, 80]
    servers = sorted(RunFolder(Path(summary["folder"])).servers(), key=lambda server: server.started)
    assert servers[1].started < servers[0].ended  # two fit side by side
    assert servers[2].started > min(servers[0].ended, servers[1].ended)  # and the third has to queue
    assert "'CUDA_VISIBLE_DEVICES': '0,1'" in next(Path(summary["folder"], "logs").iterdir()).read_text()
    assert "planted" not in job
    session = nodes.cluster.head_node.get_session_dir_path()
    leaks = subprocess.run(["grep", "-rlE", "-D", "skip", "planted[12]", session, "."], capture_output=True, text=True)
    assert leaks.stdout == ""


def test_following_a_job_returns_its_exit_status_and_a_server_may_span_nodes(nodes, cli, experiment):
    result = cli(
        "submit", experiment(runtime={"gpus": 4, "nodes": 2}), "--address", nodes.dashboard, "--gate", "--json"
    )
    assert result.returncode == 3, result.stderr
    assert f"{nodes.dashboard}/#/jobs/" in result.stderr
    summary = abtest.report(json.loads(result.stdout)["mlflow"]["run_id"])
    assert [result.valid for result in summary.results] == [40, 40]
    log = Path(summary.folder, "logs/a-0.log").read_text()
    assert log.count("--nnodes 2") == 2
    assert log.count("--headless") == 1


def test_a_job_adds_trials_to_an_earlier_jobs_run(nodes, cli, experiment):
    def submit(trials, *options):
        path = experiment({"a": {}}, runtime={"gpus": 1}, trials=trials)
        result = cli("submit", path, "--address", nodes.dashboard, "--json", *options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)["mlflow"]["run_id"]

    first = submit(8)
    assert submit(20, "--out", first) == first
    assert abtest.trials(first).groupby("server").size().tolist() == [8, 12]


def test_says_at_once_that_a_gpu_type_is_not_there(nodes, cli, experiment):
    result = cli("run", experiment(runtime={"gpu_type": "B200"}), "--address", nodes.address)
    assert result.returncode == 2
    assert "can never fit: it needs 1×B200 on one node" in result.stderr


def test_waits_visibly_and_with_a_limit_for_a_busy_cluster(nodes, cli, experiment):
    hog = "import ray, sys; ray.init(sys.argv[1]);"
    hog += "ray.get(ray.util.placement_group([{'GPU': 2}] * 2).ready()); print(); input()"
    with subprocess.Popen(
        [sys.executable, "-c", hog, nodes.address], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        result = cli("run", experiment(runtime={"gpus": 1}, queue_timeout=2), "--address", nodes.address)
        other.communicate(b"\n")
    assert result.returncode == 1
    assert "a: waiting for 1×GPU on one node" in result.stderr
    assert 'arm "a" waited 2 s' in result.stderr


def test_refuses_a_submit_whose_results_would_die_with_the_cluster(nodes, cli, experiment, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    result = cli("submit", experiment(), "--address", nodes.dashboard)
    assert result.returncode == 2
    assert "the results would die with the cluster" in result.stderr


def test_refuses_a_submit_with_the_wrong_token(nodes, cli, experiment, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "wrong")
    result = cli("submit", experiment(), "--address", nodes.dashboard)
    assert result.returncode == 2
    assert "needs its token" in result.stderr


def test_no_fault_loses_or_doubles_a_trial_or_leaves_a_process(running, nodes, tmp_path):
    report = Chaos(*running, tmp_path / "chaos").endure(list(FAULTS))
    assert (report.lost, report.doubled, report.outlived) == (0, 0, 0)
    assert report.stored == report.planned == report.in_mlflow
