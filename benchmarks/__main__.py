"""Run the benchmarks of speed, or those that are named, one after another. The machine should be idle."""

import subprocess
import sys

SPEED = ("stopping", "judging", "hashing", "commands", "memory", "client_cpu", "throughput", "quickstart")

for name in sys.argv[1:] or SPEED:
    print(f"\n{name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
