"""Judge a large run on several cores.

A process pool would run a caller's script again, or import from its folder, and would outlive a killed parent.
"""

import io
import pickle
import subprocess
import sys
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from abtest.analysis.judged import Batch, judged
from abtest.analysis.ruling import Court
from abtest.records import folder
from abtest.records.folder import RunFolder
from abtest.records.lines import stretches

_MOST_PROCESSES = 8
# About as much as is judged while a process starts.
_FEWEST_BYTES_A_PROCESS = 2**25
_PROGRAM = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import send; send(*sys.argv[1:4])"


def judged_run(court: Court, run: RunFolder) -> Generator[Batch, None, None]:
    """In the order of the records."""
    if (count := _processes_for(run)) < 2:
        yield from judged(court, run.trials())
        return
    own, *others = stretches(run.path / folder.TRIALS, count)
    with ThreadPoolExecutor(count) as readers, ExitStack() as stack:
        processes = [_start(run, stretch) for stretch in others]
        for process in processes:
            stack.callback(process.kill)
        outputs = readers.map(subprocess.Popen.communicate, processes)
        yield from judged(court, run.trials(own))
        for stretch, process, (output, _) in zip(others, processes, outputs, strict=True):
            # Whatever made one fail, such as a damaged record, is met again here and gets its own message.
            yield from judged(court, run.trials(stretch)) if process.returncode else _received(output)


def send(path: str, start: str, stop: str) -> None:
    """Batch by batch, so that a broken pipe ends this process soon after its parent."""
    run = RunFolder(Path(path))
    for batch in judged(Court(run.lock, run.cases), run.trials(range(int(start), int(stop)))):
        pickle.dump(batch, sys.stdout.buffer)


def _processes_for(run: RunFolder) -> int:
    trials, cases = run.path / folder.TRIALS, run.path / folder.CASES
    # Each holds all cases, which is worth it only where the trials outweigh them.
    worth = trials.stat().st_size // max(_FEWEST_BYTES_A_PROCESS, 4 * cases.stat().st_size) if trials.exists() else 0
    if worth < 2:
        return 1
    from joblib import cpu_count  # unlike the standard library's, it heeds a container's limit

    return min(worth, int(cpu_count()), _MOST_PROCESSES)


def _start(run: RunFolder, stretch: range) -> "subprocess.Popen[bytes]":
    command = [sys.executable, "-P", "-c", _PROGRAM, str(run.path), str(stretch.start), str(stretch.stop), *sys.path]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _received(output: bytes) -> Iterator[Batch]:
    stream = io.BytesIO(output)
    while stream.tell() < len(output):
        yield pickle.load(stream)
