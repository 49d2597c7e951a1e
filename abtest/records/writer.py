"""A run folder's one writer."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from uuid import uuid4

import msgspec
from filelock import FileLock, Timeout

from abtest.dsml.prompt import Prompt, unpack
from abtest.errors import InputError, RefusedError
from abtest.files import write_atomically
from abtest.locking.lock import Lock
from abtest.locking.resolve import Resolved
from abtest.locking.resuming import refuse_changed_run
from abtest.records import folder
from abtest.records.folder import Manifest, RunFolder, StoredPrompt, holds_a_run
from abtest.records.lines import Appender, read_lines
from abtest.records.trial import Server, Trial, TrialKey
from abtest.secrets import redacted
from abtest.spec.file import ExperimentFile
from abtest.version import __version__
from abtest.workloads.case import Case

_TRIALS_A_WRITE = 1024
_WRITER_LOCK = ".writer"


class RunWriter:
    def __init__(self, run: RunFolder, trials: Appender, servers: Appender) -> None:
        self.run = run
        self._trials, self._servers = trials, servers

    def add_trials(self, trials: Iterable[Trial]) -> None:
        remaining = iter(trials)
        while batch := list(islice(remaining, _TRIALS_A_WRITE)):
            self._trials.append(batch)

    def save_server(self, server: Server) -> None:
        self._servers.append([server])

    def save_stops(self, stops: folder.Stops) -> None:
        write_atomically(self.run.path / folder.STOPS, msgspec.json.encode(stops) + b"\n")

    def add_log(self, server: Server, text: str) -> None:
        if text:
            with self.run.log_path(server).open("a", encoding="utf-8") as log:
                log.write(text)


def check_usable(path: Path) -> None:
    """Before any work is done for a folder that cannot take it."""
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file, not a folder")
    if path.exists() and not holds_a_run(path) and not (path / _WRITER_LOCK).exists() and any(path.iterdir()):
        raise InputError(f"{path} is not empty and holds no run\n  Give --out a new folder.")


def _writer_lock(path: Path) -> FileLock:
    return FileLock(path / _WRITER_LOCK, blocking=False, preserve_lock_file=True)


def is_being_written(path: Path) -> bool:
    try:
        with _writer_lock(path):
            return False
    except Timeout:
        return True


@dataclass(frozen=True)
class Contents:
    """What a run holds before its first trial."""

    lock: Lock
    cases: list[Case]
    prompts: Iterable[Prompt]
    file: ExperimentFile | None
    """None for a comparison across runs."""

    @classmethod
    def of(cls, resolved: Resolved) -> "Contents":
        prompts = (asked.prompt for arm in resolved.questions.values() for asked in arm)
        return cls(resolved.lock, resolved.cases, prompts, resolved.file)


@contextmanager
def writing(path: Path, contents: Contents, run_id: str | None = None) -> Iterator[RunWriter]:
    """Start a run in `path`, or go on with the one that is there. `contents` may change its number of trials."""
    with ExitStack() as stack:
        path.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(_writer_lock(path))
        except Timeout:
            raise InputError(f"another abtest is writing to {path}") from None
        if not holds_a_run(path):
            _create(path, contents, run_id or uuid4().hex)
        elif (run := RunFolder(path)).lock.loads != contents.lock.loads:
            refuse_changed_run(run.lock, contents.lock)
            _refuse_dropping_trials(run, contents.lock)
            _write_plan(path, contents)
        (path / folder.LOGS).mkdir(exist_ok=True)
        trials, servers = (
            stack.enter_context(closing(Appender(path / name))) for name in (folder.TRIALS, folder.SERVERS)
        )
        yield RunWriter(RunFolder(path), trials, servers)


def _refuse_dropping_trials(run: RunFolder, lock: Lock) -> None:
    reached = Counter[str]()
    for key in read_lines(run.path / folder.TRIALS, TrialKey):
        reached[key.load] = max(reached[key.load], key.index + 1)
    for name, load in lock.loads.items():
        if reached[name] > load.trials:
            raise RefusedError(
                f'{run.path} has already run {reached[name]:,} trials of load "{name}", not {load.trials:,}\n'
                "  Ask for at least that many, or give --out a new folder."
            )


def _write_plan(path: Path, contents: Contents) -> None:
    """The lock goes last, so that after a crash both are written again."""
    if contents.file:
        experiment = redacted(contents.file.experiment.model_dump(exclude_unset=True))
        write_atomically(path / folder.EXPERIMENT, msgspec.json.format(msgspec.json.encode(experiment)))
    contents.lock.write(path / folder.LOCK)


def _create(path: Path, contents: Contents, run_id: str) -> None:
    _write_plan(path, contents)
    prompts = {prompt.hash: prompt for prompt in contents.prompts}
    for name, records in ((folder.CASES, contents.cases), (folder.PROMPTS, _stored(prompts.values()))):
        write_atomically(path / name, (msgspec.json.encode(record) + b"\n" for record in records))
    # Last, because its presence says that the rest is there.
    manifest = Manifest(
        folder.FORMAT, run_id, __version__, time.time(), str(contents.file.folder) if contents.file else ""
    )
    write_atomically(path / folder.MANIFEST, msgspec.json.encode(manifest))


def _stored(prompts: Iterable[Prompt]) -> Iterator[StoredPrompt]:
    numbers: dict[bytes, int] = {}
    for prompt in prompts:
        chunks: list[list[int] | int] = []
        for chunk in prompt.chunks:
            chunks.append(numbers[chunk] if chunk in numbers else unpack(chunk))
            numbers.setdefault(chunk, len(numbers))
        yield StoredPrompt(prompt.hash, chunks)
