"""Each command that needs no server, on small and large input, against `import mlflow`."""

import json
import random
import shutil
import sys
import tempfile
from pathlib import Path

from abtest.text import table
from benchmarks.cost import ABTEST, cost
from benchmarks.stored import completion, write_run
from tests.support.completions import TOOL

SIZES = (1000, 100_000, 1_000_000)


def best(command, folder):
    return min((cost(command, folder) for _ in range(5)), key=lambda found: found.seconds)


def write_completions(path, count):
    draw = random.Random(0)
    with path.open("w") as file:
        for number in range(count):
            print(json.dumps({"raw": completion(draw, number, number % 20 == 0).text, "tools": [TOOL]}), file=file)


def measure(folder):
    yield "import mlflow", best([sys.executable, "-c", "import mlflow"], folder)
    yield "--help", best([*ABTEST, "--help"], folder)
    write_completions(folder / "completions.jsonl", 100)
    yield "judge, 100 completions", best([*ABTEST, "judge", "completions.jsonl"], folder)
    write_completions(folder / "completions.jsonl", 100_000)
    yield "judge, 100,000 completions", cost([*ABTEST, "judge", "completions.jsonl"], folder)
    yield "init", cost([*ABTEST, "init", "new"], folder)
    for trials in SIZES:
        (own := folder / str(trials)).mkdir()
        write_run(own, trials)
        commands = ["report run", "show run", f"show run b/64/{trials // 2 - 1}", "export run t.parquet"]
        if trials < SIZES[-1]:
            commands += ["export run t.csv", "compare run:a run:b --vary endpoint", "plan exp.yaml", "lock exp.yaml"]
        for command in commands:
            yield f"{command}, {trials:,} trials", cost([*ABTEST, *command.split()], own)
        print(f"The page of {trials:,} trials has {(own / 'run/report.html').stat().st_size / 1e6:.2f} MB.")
        shutil.rmtree(own)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        found = dict(measure(Path(name)))
    rows = [
        [label, f"{it.seconds:.2f}", f"{it.seconds / found['import mlflow'].seconds:.2f}", f"{it.megabytes:.0f}"]
        for label, it in found.items()
    ]
    print(table([["command", "seconds", "imports of mlflow", "peak MB"], *rows]))
