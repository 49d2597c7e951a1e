"""Break a run on a local cluster in every way we know, at random moments, and check what it stored.

Run: python -m benchmarks.faults [ROUNDS]
"""

import contextlib
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil

from abtest.records.folder import RunFolder
from infra.local_cluster import local_cluster
from tests.support import scripted_engine
from tests.support.checkpoints import write_checkpoint
from tests.support.completions import request
from tests.support.processes import is_running, marked, wait_for

FAULTS = ("server", "actor", "node", "driver", "mlflow", "disk", "record")
TRIALS_PER_FAULT = 400
GRACE_SECONDS = 10


@dataclass
class Report:
    faults: Counter
    planned: int
    stored: int = 0
    in_mlflow: int = 0
    errors: int = 0
    lost: int = 0
    doubled: int = 0
    outlived: int = 0
    slowest_clean_up: float = 0


class Chaos:
    def __init__(self, nodes, mlflow, folder, seed=0):
        self.nodes, self.mlflow, self.folder, self.random = nodes, mlflow, folder, random.Random(seed)
        self.trials, self.pace = folder / "run/trials.jsonl", folder / "slow"
        self.variables = os.environ | nodes.client_variables | {"MLFLOW_TRACKING_URI": mlflow.url}
        self.driver, self.seen = None, set()

    def endure(self, faults):
        self.write_experiment(TRIALS_PER_FAULT * len(faults))
        self.report = Report(Counter(faults), planned=2 * TRIALS_PER_FAULT * len(faults))
        try:
            for fault in faults:
                self.wait_until_collecting()
                time.sleep(self.random.random())
                self.remember()
                getattr(self, f"break_{fault}")()
            self.pace.unlink()
            self.start_driver()
            assert self.driver.wait(300) == 0, (self.folder / "driver.log").read_text()[-3000:]
        finally:
            self.driver.kill()
        self.expect_gone(self.engines())
        self.remember()
        return self.count()

    def break_server(self):
        self.random.choice([p for p in self.engines() if "serve" in p.cmdline() and "-I" not in p.cmdline()]).kill()

    def break_actor(self):
        raylets = [process for node in self.workers() for process in self.raylet(node).children()]
        self.random.choice([process for process in raylets if "_Actor" in process.cmdline()[0]]).kill()

    def break_node(self):
        busy = [n for n in self.workers() if any("_Actor" in p.cmdline()[0] for p in self.raylet(n).children())]
        node = self.random.choice(busy)
        agents = self.raylet(node).children()
        self.nodes.add(2)
        self.nodes.cluster.remove_node(node, allow_graceful=False)
        self.expect_gone(agents)

    def break_driver(self):
        self.driver.kill()
        self.after_driver()

    def break_mlflow(self):
        self.mlflow.stop()
        self.wait_until_collecting()
        self.mlflow.start()

    def break_disk(self):
        # The kernel then fails a write part-way through, as it does on a full disk.
        limit = self.trials.stat().st_size + self.random.randrange(2000)
        resource.prlimit(self.driver.pid, resource.RLIMIT_FSIZE, (limit, limit))
        assert self.driver.wait(120) == 1
        self.after_driver()

    def break_record(self):
        self.break_driver()
        content = self.trials.read_bytes()
        self.seen.discard(content.splitlines()[-1])
        self.trials.write_bytes(content[: -self.random.randrange(2, 100)])

    def after_driver(self):
        self.driver.wait()
        self.expect_gone(self.engines())
        self.remember()

    def expect_gone(self, processes):
        began = time.monotonic()
        with contextlib.suppress(AssertionError):
            wait_for(lambda: not any(map(is_running, processes)), GRACE_SECONDS)
        self.report.outlived += sum(map(is_running, processes))
        self.report.slowest_clean_up = round(max(self.report.slowest_clean_up, time.monotonic() - began), 1)

    def remember(self):
        lines = set(self.trials.read_bytes().split(b"\n")[:-1])
        self.report.lost += len(self.seen - lines)
        self.seen = lines

    def start_driver(self):
        if self.driver is None or self.driver.poll() is not None:
            command = [
                sys.executable,
                "-m",
                "abtest",
                "run",
                "exp.yaml",
                "--out",
                "run",
                "--address",
                self.nodes.address,
            ]
            log = subprocess.Popen(
                ["tee", "-a", "driver.log"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, cwd=self.folder
            )
            self.driver = subprocess.Popen(
                command, cwd=self.folder, env=self.variables, stdout=log.stdin, stderr=log.stdin
            )
            log.stdin.close()

    def wait_until_collecting(self):
        """On both arms, so that each fault meets a run that has recovered from the last."""
        self.start_driver()
        time.sleep(0.5)
        since = self.trials.stat().st_size if self.trials.exists() else 0

        def both_arms_deliver():
            assert self.driver.poll() is None, (self.folder / "driver.log").read_text()[-3000:]
            lines = self.trials.read_bytes()[since:].split(b"\n")[1:-1] if self.trials.exists() else []
            return len({trial["arm"] for trial in map(json.loads, lines) if "completion" in trial}) == 2

        wait_for(both_arms_deliver, seconds=180)

    def engines(self):
        return marked("SLOW_WHILE", str(self.pace))

    def workers(self):
        return sorted(self.nodes.cluster.worker_nodes, key=lambda node: node.node_id)

    def raylet(self, node):
        return psutil.Process(node.all_processes["raylet"][0].process.pid)

    def count(self):
        trials, report = list(RunFolder(self.folder / "run").trials()), self.report
        report.stored, report.errors = len(trials), sum(trial.error is not None for trial in trials)
        report.doubled = len(trials) - len({(trial.arm, trial.index) for trial in trials})
        run_id = json.loads((self.folder / "run/summary.json").read_text())["mlflow"]["run_id"]
        command = [sys.executable, "-m", "abtest", "report", run_id, "--json"]
        published = json.loads(subprocess.check_output(command, cwd=self.folder, env=self.variables))
        report.in_mlflow = sum(result["trials"] for result in published["results"])
        return report

    def write_experiment(self, trials):
        write_checkpoint(self.folder / "model")
        self.pace.touch()
        (self.folder / "requests.jsonl").write_text(json.dumps(request()))
        python = str(scripted_engine.install(self.folder / "engine"))
        experiment = {
            "artifact": "./model",
            "runtime": {"python": python, "gpus": 2, "env": {"SLOW_WHILE": str(self.pace)}},
            "encoding": {"thinking": False},
            "arms": {"a": {}, "b": {}},
            "workload": {"requests": "requests.jsonl"},
            "load": 4,
            "trials": trials,
            "restarts": 10,
            "stop_early": False,
        }
        (self.folder / "exp.yaml").write_text(json.dumps(experiment))


if __name__ == "__main__":
    faults = list(FAULTS) * int(sys.argv[1] if sys.argv[1:] else 8)
    random.Random(0).shuffle(faults)
    with tempfile.TemporaryDirectory() as folder, local_cluster(Path(folder), [2, 2], on_postgres=False) as parts:
        print(Chaos(*parts, Path(folder, "chaos")).endure(faults))
