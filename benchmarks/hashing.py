"""Hashing 2 GiB of weights in four files from the page cache, against sha256sum."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from abtest.artifacts.hashing import hash_files
from abtest.text import table

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ABTEST_CACHE"] = folder
        names = [f"{number}.safetensors" for number in range(4)]
        for name in names:
            Path(folder, name).write_bytes(os.urandom(2**20) * 512)
        os.sync()
        time.sleep(2)  # a file that has only just changed is not remembered
        ways = {
            "sha256sum": lambda: subprocess.check_output(["sha256sum", *names], cwd=folder, text=True).split()[::2],
            "abtest": lambda: list(hash_files(Path(folder), names).values()),
        }
        seconds, hashes = {}, []
        for label, way in [*ways.items(), ("abtest, unchanged files", ways["abtest"])]:
            began = time.monotonic()
            hashes.append(way())
            seconds[label] = time.monotonic() - began
    assert hashes[0] == hashes[1] == hashes[2]
    rows = [[label, f"{took:.3f}", f"{seconds['sha256sum'] / took:,.1f}×"] for label, took in seconds.items()]
    print(table([["way", "seconds", "sha256sum / this"], *rows]))
