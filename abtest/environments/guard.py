"""A program that runs a command, and ends its whole process tree once standard input closes.

Usage: guard.py FOLDER COMMAND... The command's output goes to FOLDER/log and its exit status to the guard's
standard output. FOLDER is removed at the end. Linux only, and standard library only.
"""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 2.0


def children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(stat.parent.name))
    return found


def end_tree(server: "subprocess.Popen[bytes]") -> None:
    if server.poll() is None:
        os.killpg(server.pid, signal.SIGTERM)  # lets the engine remove its shared memory
        deadline = time.monotonic() + GRACE_SECONDS
        while server.poll() is None and time.monotonic() < deadline:
            time.sleep(0.02)
    while remaining := children():
        for pid in remaining:
            os.kill(pid, signal.SIGKILL)
        for pid in remaining:
            os.waitpid(pid, 0)


def released(timeout: float | None) -> bool:
    return bool(select.select([0], [], [], timeout)[0])


def guard(folder: Path, command: list[str]) -> None:
    # Ray kills a worker's direct children and its process group, which would leave no time to clean up.
    if os.fork():
        os._exit(0)
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    # Orphans come to us, even those that started a session of their own.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        with (folder / "log").open("ab") as log:
            server = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=folder, start_new_session=True
            )
        try:
            while server.poll() is None and not released(0.1):
                pass
            if server.returncode is not None:
                os.write(1, f"{server.returncode}\n".encode())
        finally:
            end_tree(server)
        released(None)  # the owner may still be reading the log
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    guard(Path(sys.argv[1]), sys.argv[2:])
