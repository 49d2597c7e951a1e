"""A process tree that cannot outlive its owner."""

import os
import select
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

_GUARD = Path(__file__).with_name("guard.py")


class GuardedProcess:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], folder: Path) -> None:
        """The process runs in `folder`, which the guard removes when it ends."""
        self._log = (folder / "log").open("w+b")
        self._exit: str | None = None
        # The guard acts when its input closes, which the kernel sees to however this process dies.
        lifeline, self._lifeline = os.pipe()
        self._report, report = os.pipe()
        try:
            subprocess.run(
                [sys.executable, "-I", "-S", _GUARD, folder, *command],
                stdin=lifeline,
                stdout=report,
                stderr=subprocess.DEVNULL,
                env=environment,
                check=True,
            )
        finally:
            os.close(lifeline)
            os.close(report)

    def exit(self) -> str | None:
        """How the process ended, or None while it runs."""
        if self._exit is None and select.select([self._report], [], [], 0)[0]:
            status = os.read(self._report, 32).decode().strip()
            by_signal = status.startswith("-")
            self._exit = f"killed by signal {status[1:]}" if by_signal else f"exit status {status or 'unknown'}"
        return self._exit

    def new_output(self) -> str:
        """The whole lines written since the last call."""
        output = self._log.read()
        unfinished = 0 if self._exit else len(output) - output.rfind(b"\n") - 1
        self._log.seek(-unfinished, os.SEEK_CUR)
        return output[: len(output) - unfinished].decode(errors="replace")

    def stop(self) -> str:
        """Waits until every process of the tree is gone, and returns the last of the output."""
        os.close(self._lifeline)
        while os.read(self._report, 32):
            pass
        os.close(self._report)
        self._exit = self._exit or "stopped"
        with self._log:
            return self.new_output()
