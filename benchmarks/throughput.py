"""Tokens a second from one real vLLM on the CPU: under abtest, and under a bare loop that sends the same requests."""

import asyncio
import json
import os
import tempfile
import time
from pathlib import Path

import aiohttp

from abtest.artifacts.locate import locate
from abtest.records.folder import RunFolder
from abtest.text import table
from benchmarks.cost import ABTEST, cost
from tests.engines.conftest import MODEL, installed_for_the_cpu, running

TRIALS, IN_FLIGHT, ROUNDS = 64, 16, 5
SAMPLING = {"temperature": 0.6, "max_tokens": 128}


def under_abtest(folder, url):
    experiment = {"artifact": MODEL, "arms": {"a": {"endpoint": url}}, "sampling": SAMPLING, "load": IN_FLIGHT}
    experiment |= {"encoding": {"special_tokens": "chatml", "thinking": False}, "trials": TRIALS}
    experiment["workload"] = {"requests": str(Path(__file__).parents[1] / "experiments/quickstart.jsonl")}
    (folder / "exp.yaml").write_text(json.dumps(experiment))
    summary = json.loads(cost([*ABTEST, "run", "exp.yaml", "--json"], folder).output)
    return summary["results"][0]["served"]["tokens_per_second"], RunFolder(folder / summary["folder"])


async def bare(url, run):
    prompts, hashes = run.prompts(), run.lock.arms["a"].prompts
    trials = sorted(run.trials(), key=lambda trial: trial.index)
    bodies = iter(
        [{"model": "stand-in", "prompt": prompts[hashes[t.case]].ids, "seed": t.seed} | SAMPLING for t in trials]
    )

    async def fill_slot():
        tokens = 0
        for body in bodies:
            async with session.post(f"{url}/completions", json=body) as response:
                tokens += (await response.json())["usage"]["completion_tokens"]
        return tokens

    async with aiohttp.ClientSession() as session:
        began = time.monotonic()
        return sum(await asyncio.gather(*(fill_slot() for _ in range(IN_FLIGHT)))) / (time.monotonic() - began)


if __name__ == "__main__":
    weights, rates = locate(MODEL, Path.cwd()).folder(), []
    # The client has a core to itself, as it has beside a GPU.
    server = running(
        "vllm",
        installed_for_the_cpu("vllm"),
        weights,
        capture="tokens",
        OMP_NUM_THREADS=str(max(1, os.cpu_count() - 1)),
    )
    with server as it, tempfile.TemporaryDirectory() as name:
        for _ in range(1 + ROUNDS):
            ours, run = under_abtest(Path(name), it.url)
            rates.append((ours, asyncio.run(bare(it.url, run))))
    del rates[0]  # it warms up
    rows = [[f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.1%}"] for ours, theirs in rates]
    ours, theirs = map(sum, zip(*rates, strict=True))
    print(table([["abtest", "bare loop", "ratio"], *rows, ["", "in all", f"{ours / theirs:.1%}"]]))
