"""Peak memory of the driver and of the collector's Ray actor, at ten times the trials. The engine is scripted."""

import contextlib
import json
import os
import re
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from abtest.text import table
from benchmarks.cost import ABTEST
from tests.support import scripted_engine
from tests.support.checkpoints import write_checkpoint
from tests.support.completions import request

SIZES = (10_000, 100_000)


def peaks(folder, python, trials):
    experiment = {"artifact": "./model", "runtime": {"python": str(python)}, "encoding": {"thinking": False}}
    experiment |= {"arms": {"a": {}}, "workload": {"requests": "requests.jsonl"}, "load": 64, "trials": trials}
    (folder / "exp.yaml").write_text(json.dumps(experiment))
    variables, found = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/{trials}.db"}, Counter()
    nowhere = subprocess.DEVNULL
    driver = psutil.Popen([*ABTEST, "run", "exp.yaml"], cwd=folder, env=variables, stdout=nowhere, stderr=nowhere)
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, TypeError):
            actors = [child for child in driver.children(recursive=True) if "_Actor" in " ".join(child.cmdline())]
            for name, process in [("driver", driver), *(("collector", actor) for actor in actors)]:
                found[name] = (
                    int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
                )
        time.sleep(0.1)
    assert driver.returncode == 0
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(folder / "model")
        (folder / "requests.jsonl").write_text(json.dumps(request()))
        python = scripted_engine.install(folder / "engine")
        few, many = (peaks(folder, python, trials) for trials in SIZES)
    rows = [[name, f"{few[name]:.0f}", f"{many[name]:.0f}", f"{many[name] / few[name]:.2f}×"] for name in few]
    print(table([["process", *(f"MB at {trials:,}" for trials in SIZES), "ratio"], *rows]))
