"""Runs under embedded Ray, with the scripted engine."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import psutil
import pytest

from abtest.records.folder import RunFolder
from tests.support.processes import is_running, listening_addresses, marked, wait_for

pytestmark = pytest.mark.ray


def env(**variables):
    return {"runtime": {"env": {name: str(value) for name, value in variables.items()}}}


def test_arms_that_fail_to_load_or_crash_do_not_stop_the_others(cli, experiment, tmp_path):
    arms = {
        "a": {"launches": 2},
        "broken": env(FAIL_TO_LOAD="unknown quantization"),
        "crashing": env(DIE_AFTER=25, MY_TOKEN="planted-secret"),
    }
    result = cli("run", experiment(arms, vary="runtime.env"), "--json", "--out", "run")
    summary = json.loads(result.stdout)
    assert result.returncode == 0
    assert {name: arm["status"] for name, arm in summary["arms"].items()} == {
        "a": "ok",
        "broken": "load_failed",
        "crashing": "ok",
    }
    assert summary["arms"]["broken"]["cause"] == "ValueError: unknown quantization (exit status 1)"
    assert summary["arms"]["broken"]["log_tail"].endswith("ValueError: unknown quantization")
    assert summary["arms"]["crashing"]["restarts"] == 1
    assert "crashing: 1 of its 2 servers died: RuntimeError: planted crash (exit status 9)" in summary["notes"]
    baseline, crashing = summary["results"]
    assert [share["trials"] for share in baseline["servers"]] == [20, 20]
    assert (crashing["trials"], crashing["valid"] + crashing["errors"]) == (40, 40)
    assert 1 <= crashing["errors"] <= 4
    stored = b"".join(path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
    assert b"'MY_TOKEN': '<redacted>'" in stored
    assert b"planted-secret" not in stored
    longer = cli("run", experiment(arms, vary="runtime.env", trials=80), "--out", "run")
    assert "must keep its 40 trials: the launches have split" in longer.stderr


def test_no_arm_runs_on_once_the_baseline_has_failed_to_load(cli, experiment):
    arms = {"a": env(FAIL_TO_LOAD="unknown quantization"), "b": env(DELAY=0.05)}
    result = cli("run", experiment(arms, vary="runtime.env", trials=100_000, stop_early=True), "--json", timeout=120)
    assert result.returncode == 1
    assert [arm["status"] for arm in json.loads(result.stdout)["arms"].values()] == ["load_failed", "incomplete"]


def test_refuses_arms_for_which_the_engine_picks_different_kv_dtypes(cli, experiment):
    result = cli("run", experiment({"a": {}, "b": {"artifact": {"quantize": "fp8"}}}, **env(KV_FOLLOWS_WEIGHTS=1)))
    assert result.returncode == 2
    assert "the engine's kv_dtype: bfloat16 in a, fp8 in b" in result.stderr


def test_a_stated_gpu_count_never_falls_back(cli, experiment):
    result = cli("run", experiment(runtime={"gpus": 64}))
    assert result.returncode == 2
    assert 'arm "a" can never fit: it needs 64×GPU on one node' in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_resumes(cli, experiment, ending):
    path, mark = experiment(trials=400, **env(DELAY=0.02)), uuid4().hex
    driver = subprocess.Popen(
        [sys.executable, "-m", "abtest", "run", path, "--out", "run"],
        env=os.environ | {"MARK": mark},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: Path("run/trials.jsonl").exists() and Path("run/trials.jsonl").stat().st_size)
    processes = {*marked("MARK", mark), *psutil.Process(driver.pid).children(recursive=True)}
    assert listening_addresses(processes) == {"127.0.0.1"}
    if ending == signal.SIGKILL:
        driver.kill()
        driver.wait()
    else:
        os.killpg(driver.pid, ending)  # as a terminal or `timeout` does
        for process in processes if ending == signal.SIGTERM else ():  # and as Slurm or systemd does
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        assert driver.communicate(timeout=45)[1].endswith("error: interrupted. Whatever was collected is kept.\n")
        assert Path("run/report.html").exists()
        arms = json.loads(Path("run/summary.json").read_text())["arms"].values()
        assert any(arm["held"]["generate"] for arm in arms if arm["held"])
    wait_for(lambda: not any(map(is_running, processes)) and not marked("MARK", mark), seconds=20)
    if ending == signal.SIGINT:  # it leaves what SIGTERM leaves
        return
    kept = Path("run/trials.jsonl").read_bytes()
    assert cli("run", path, "--out", "run").returncode == 0
    assert Path("run/trials.jsonl").read_bytes().startswith(kept)
    # A server that gets SIGTERM too may drop its last requests before the driver has let go.
    trials = [(t.arm, t.index) for t in RunFolder(Path("run")).trials() if t.completion or ending == signal.SIGTERM]
    assert sorted(trials) == [(arm, index) for arm in "ab" for index in range(400)]


def test_arms_that_differ_only_in_their_requests_share_a_launch_unless_load_is_the_question(cli, experiment):
    arms = {"a": {}, "footer": {"mitigations": ["footer"]}, "again": {}}
    summary = json.loads(cli("run", experiment(arms, vary="mitigations", load=[1, 4]), "--json", "--out", "run").stdout)
    assert [result["valid"] for result in summary["results"]] == [40] * 6
    assert [arm["held"]["launches"] for arm in summary["arms"].values()] == [2, 1, 2]
    run = RunFolder(Path("run"))
    shared = sorted((t.order, t.arm, t.index) for t in run.trials() if t.load == "1" and t.arm != "again")
    assert [sent[1:] for sent in shared] == [(arm, index) for index in range(40) for arm in ("a", "footer")]
    held, servers = summary["arms"]["a"]["held"], [server for server in run.servers() if server.arm == "a"]
    assert min(held["load"], held["generate"], held["idle"]) > 0
    assert held["load"] + held["generate"] + held["idle"] == pytest.approx(sum(s.ended - s.started for s in servers))
