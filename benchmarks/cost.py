"""What a command costs, with every process that it starts."""

import contextlib
import ctypes
import os
import resource
import subprocess
import sys
import time
from typing import NamedTuple

from abtest.environments.guard import PR_SET_CHILD_SUBREAPER
from abtest.reporting.tracking.store import QUIET

ABTEST = [sys.executable, "-m", "abtest"]


class Cost(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    """The peak of its largest process."""
    output: str


def cost(command, folder, variables=None):
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that orphans are counted too
    environment = os.environ | QUIET | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"} | (variables or {})
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    with (folder / "output").open("w+") as output, (folder / "errors").open("w+") as errors:
        process = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=errors, process_group=0
        )
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-process.pid, 0)
    assert status == 0, "".join((folder / name).read_text()[-3000:] for name in ("output", "errors"))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(seconds, cpu, usage.ru_maxrss / 1024, (folder / "output").read_text())
