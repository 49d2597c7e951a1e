"""What a server runs on."""

import os
import platform
import re
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import msgspec


class Hardware(msgspec.Struct, frozen=True, omit_defaults=True):
    model: str
    gpus: int = 0
    driver: str | None = None

    def __str__(self) -> str:
        return f"{self.gpus}×{self.model}" if self.gpus else f"CPU ({self.model})"


def together(nodes: Sequence[Hardware]) -> Hardware:
    """Of a server that may span nodes. The count stays that of one."""
    models, drivers = sorted({node.model for node in nodes}), sorted({node.driver for node in nodes if node.driver})
    return Hardware(" + ".join(models), nodes[0].gpus, " + ".join(drivers) or None)


def has_gpu() -> bool:
    """Whatever the node has declared to Ray."""
    return any(Path("/dev", device).exists() for device in ("nvidiactl", "kfd", "dxg"))


def describe_hardware(gpus: int) -> Hardware:
    """Of the GPUs that Ray gave this process, or of the CPU."""
    if not gpus:
        name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return Hardware(name[1] if name else platform.machine())
    if not shutil.which("nvidia-smi"):
        return Hardware("unidentified GPU", gpus)
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        query.append(f"--id={visible}")
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    cards = [line.rpartition(", ") for line in result.stdout.splitlines()]
    if result.returncode or not cards:
        return Hardware("unidentified GPU", gpus)
    return Hardware(" + ".join(sorted({card[0] for card in cards})), gpus, cards[0][2])
