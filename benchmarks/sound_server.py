"""How often load is blamed on a sound server: real vLLM, whose planted worker fails one seed in N at any load.

Run: python -m benchmarks.sound_server [N]
N is 10 by default, which takes a minute or two a run. With 0 it never fails.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

import abtest
from tests.engines.conftest import PLANTED_WORKER, installed_for_the_cpu, running, write_v4_stand_in

RUNS = 20


def blames_load(url, seed):
    experiment = {"artifact": "./model", "arms": {"a": {"endpoint": url}}, "encoding": {"thinking": False}}
    experiment |= {"workload": {"suite": "echo", "size": "small"}, "sampling": {"max_tokens": 128}, "seed": seed}
    Path("exp.yaml").write_text(json.dumps(experiment | {"load": {"concurrency": 8, "check": 4}, "trials": 48}))
    summary = abtest.run("exp.yaml")
    failed = any(result.valid < result.trials for result in summary.results)
    found = failed and abtest.reproduce(summary.folder)
    needs_load = found and found.reproduced and not found.fails_alone
    return bool(summary.loads.onsets or summary.loads.aftermaths[0].lasting or needs_load)


if __name__ == "__main__":
    one_in, blamed = int([*sys.argv, 10][1]), 0
    fault = f"seeds:{one_in}" if one_in else "none"
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        model = write_v4_stand_in(Path(folder, "model"))
        with running("vllm", installed_for_the_cpu("vllm"), model, PLANTED_WORKER, PLANTED=fault) as server:
            for seed in range(RUNS):
                blamed += blames_load(server.url, seed)
                print(f"load was blamed in {blamed} of {seed + 1} runs", flush=True)
