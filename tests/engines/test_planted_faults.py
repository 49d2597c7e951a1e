"""Faults planted under real vLLM, which the code under test knows nothing of."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engines.conftest import PLANTED_WORKER, running

pytestmark = pytest.mark.engine


@pytest.fixture
def reproduce(cli, experiment, v4_stand_in):
    def run(fault, load, *options):
        runtime = {
            "python": None,
            "gpus": 0,
            "flags": {"max-model-len": 1024} | PLANTED_WORKER.flags,
            "env": PLANTED_WORKER.env | {"PLANTED": fault},
        }
        workload = {"suite": "echo", "size": "small", "axes": {"shape": "hex"}}
        settings = {"artifact": str(v4_stand_in), "sampling": {"temperature": 0, "max_tokens": 128}}
        path = experiment({"a": {}}, runtime=runtime, workload=workload, load=load, trials=96, **settings)
        assert cli("run", path, "--out", "run").returncode == 0
        result = cli("reproduce", "run", "--json", *options, timeout=900)
        assert result.returncode == 0, result.stderr
        print(result.stderr)
        return json.loads(result.stdout)

    return run


def test_finds_a_batch_threshold_and_its_script_reproduces_it(reproduce, cpu_python, v4_stand_in):
    found = reproduce("batch:11", 24)
    assert found["triggers"] == ["concurrency"]
    assert abs(found["least_concurrency"] - 11) <= 2
    with running("vllm", cpu_python("vllm"), v4_stand_in, PLANTED_WORKER, PLANTED="batch:11") as server:
        script = [sys.executable, "-I", "-S", Path(found["bundle"], "reproduce.py").absolute(), server.url]
        result = subprocess.run(script, capture_output=True, text=True, env={}, cwd="/")
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.startswith("alone: 0 of ")


@pytest.mark.parametrize(
    ("fault", "load", "triggers"),
    [
        ("after:70", 8, ["request_count"]),
        ("cache", 8, ["cache_hit"]),
        ("abort", {"concurrency": 8, "cancel": 0.2}, ["abort"]),
        ("swap", 8, ["concurrency", "cross_talk"]),
    ],
    ids=["after", "cache", "abort", "swap"],
)
def test_names_the_trigger(reproduce, fault, load, triggers):
    found = reproduce(fault, load)
    assert (found["triggers"], found["least_concurrency"]) == (triggers, 2 if fault == "swap" else 1)
    assert found["after_requests"] == (70 if fault == "after:70" else None)
