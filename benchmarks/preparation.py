"""Time and memory to prepare 10,000 trials on long prompts, with V4's tokenizer.

Run: python -m benchmarks.preparation
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from abtest.spec.workload import Workload
from abtest.text import table
from abtest.workloads.suites import SUITES
from abtest.workloads.suites.parts import Order, log_lines
from tests.support.checkpoints import write_checkpoint
from tests.support.flash import V4_TOKENIZER

TRIALS = 10_000


def write_requests(path, count):
    """An agent's traffic: one long opening, and a task of its own in each request."""
    case = next(SUITES["coding-agent"](Order(Workload(suite="coding-agent", duplicate_metadata=True), 0, len)))
    opening = [message.as_openai() for message in case.messages[:-1]] + [
        {"role": "assistant", "content": log_lines(60, "")}
    ]
    with path.open("w") as file:
        for number in range(count):
            messages = [*opening, {"role": "user", "content": f"Look into ticket {number}."}]
            print(json.dumps({"messages": messages, "tools": [tool.as_openai() for tool in case.tools]}), file=file)


def measure(label, workload, folder):
    arms = {"a": {}, "b": {}}
    experiment = {"artifact": "./model", "endpoint": "http://127.0.0.1:9/v1", "vary": "endpoint", "arms": arms}
    (folder / "exp.yaml").write_text(json.dumps(experiment | {"workload": workload, "trials": TRIALS}))
    began = time.monotonic()
    process = subprocess.Popen(
        [sys.executable, "-m", "abtest", "lock", "exp.yaml"],
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    seconds, locked = time.monotonic() - began, json.loads((folder / "exp.lock").read_text())["arms"]
    assert status == 0 and locked["a"]["prompts"] == locked["b"]["prompts"]
    return [label, f"{seconds:.1f}", f"{usage.ru_maxrss / 1024:.0f}"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(folder / "model", tokenizer_json=V4_TOKENIZER.read_text())
        rows = [measure("coding-agent, 107 prompts", {"suite": "coding-agent", "duplicate_metadata": True}, folder)]
        for count in (1000, TRIALS):
            write_requests(folder / "requests.jsonl", count)
            rows.append(measure(f"{count:,} distinct requests", {"requests": "requests.jsonl"}, folder))
    print(table([["workload", "seconds", "peak MB"], *rows]))
