"""How often load is blamed on a sound server: real vLLM, whose planted worker fails one seed in ten at any load.

Run: python -m benchmarks.sound_server
"""

import contextlib
import json
import tempfile
from pathlib import Path

import abtest
from tests.engines.conftest import PLANTED_WORKER, installed_for_the_cpu, running, write_v4_stand_in

RUNS = 20


def blames_load(url, seed):
    experiment = {
        "artifact": "./model",
        "arms": {"a": {"endpoint": url}},
        "encoding": {"thinking": False},
        "seed": seed,
    }
    experiment |= {"workload": {"suite": "echo", "size": "small"}, "sampling": {"max_tokens": 128}}
    Path("exp.yaml").write_text(json.dumps(experiment | {"load": {"concurrency": 8, "check": 8}, "trials": 96}))
    summary = abtest.run("exp.yaml")
    found = abtest.reproduce(summary.folder)
    return bool(
        summary.loads.onsets or summary.loads.aftermaths[0].lasting or (found.reproduced and not found.fails_alone)
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        model = write_v4_stand_in(Path(folder, "model"))
        with running("vllm", installed_for_the_cpu("vllm"), model, PLANTED_WORKER, PLANTED="seeds:10") as server:
            print(f"load was blamed in {sum(blames_load(server.url, seed) for seed in range(RUNS))} of {RUNS} runs")
