"""How steadily a server sees the set number of requests in flight.

Run: python -m benchmarks.concurrency
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from abtest.text import table
from tests.support.checkpoints import write_checkpoint
from tests.support.completions import GOOD, request
from tests.support.scripted import ScriptedServer

# With more in flight a real server takes longer over each, and ends some ten to thirty a second.
SECONDS_A_REQUEST = {1: 0.2, 64: 4, 1024: 60}
TRIALS = {1: 50, 64: 256, 1024: 1536}


def measure(concurrency, folder):
    changes = []

    async def script(body):
        changes.append((time.monotonic(), +1))
        await asyncio.sleep(SECONDS_A_REQUEST[concurrency] * (0.1 + body["seed"] % 1000 / 1000))
        changes.append((time.monotonic(), -1))
        return GOOD

    server = ScriptedServer(script).start()
    experiment = {"artifact": "./model", "encoding": {"thinking": False}, "arms": {"a": {"endpoint": server.url}}}
    experiment |= {"workload": {"requests": "requests.jsonl"}, "load": concurrency, "trials": TRIALS[concurrency]}
    (folder / "exp.yaml").write_text(json.dumps(experiment))
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}
    subprocess.run(
        [sys.executable, "-m", "abtest", "run", "exp.yaml"],
        cwd=folder,
        env=environment,
        check=True,
        capture_output=True,
    )
    server.stop()

    last_arrival = max(at for at, change in changes if change > 0)
    in_flight, stretches = 0, []
    for (at, change), (until, _) in pairwise(changes):
        in_flight += change
        if (stretches or in_flight == concurrency) and at < last_arrival:
            stretches.append((in_flight, until - at))
    steady = sum(seconds for _, seconds in stretches)
    full = sum(seconds for count, seconds in stretches if count == concurrency)
    mean = sum(count * seconds for count, seconds in stretches) / steady
    return [str(concurrency), f"{full / steady:.1%}", f"{mean / concurrency:.2%}", str(max(server.in_flight_seen))]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        write_checkpoint(Path(name, "model"))
        Path(name, "requests.jsonl").write_text(json.dumps(request()))
        rows = [measure(concurrency, Path(name)) for concurrency in TRIALS]
    print(table([["set", "time at exactly that", "mean in flight", "most seen"], *rows]))
