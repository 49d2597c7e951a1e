"""The quickstart with warm caches, against an earlier commit: by default that of release 0.1.0."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from abtest.text import table
from benchmarks.cost import ABTEST, cost

ROOT = Path(__file__).parents[1]
FIRST_RELEASE = "1bece53"


def measure(source, experiments, folder):
    variables, experiment = {"PYTHONPATH": str(source)}, experiments / "experiments/quickstart.yaml"
    (folder / "mlflow.db").unlink(missing_ok=True)
    cost([*ABTEST, "plan", experiment], folder, variables)  # compiles its bytecode
    found = cost([*ABTEST, "run", experiment, "--json"], folder, variables)
    summary = json.loads(found.output)
    verdicts = ", ".join(f"{comparison['arm']} {comparison['verdict']}" for comparison in summary["comparisons"])
    return found.seconds, sum(result["trials"] for result in summary["results"]), verdicts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as earlier, tempfile.TemporaryDirectory() as name:
        archive = subprocess.check_output(["git", "archive", (sys.argv[1:] or [FIRST_RELEASE])[0]], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", earlier], input=archive, check=True)
        found = {
            "now": measure(ROOT, ROOT, Path(name)),
            "now, on the earlier experiment": measure(ROOT, Path(earlier), Path(name)),
            "earlier": measure(Path(earlier), Path(earlier), Path(name)),
        }
    rows = [
        [label, f"{seconds:.0f}", f"{found['earlier'][0] / seconds:.2f}×", f"{trials:,}", verdicts]
        for label, (seconds, trials, verdicts) in found.items()
    ]
    print(table([["abtest", "seconds", "earlier / this", "trials", "verdicts"], *rows]))
