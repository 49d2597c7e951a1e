"""A run folder, for reading. docs/run-format.md describes its files."""

from collections.abc import Iterator, Set
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec

from abtest.dsml.prompt import Prompt, pack
from abtest.errors import InputError
from abtest.locking.lock import Lock, read_lock, read_versioned
from abtest.records.lines import WHOLE, decode_lines, read_lines
from abtest.records.trial import Server, Trial, TrialKey
from abtest.runtimes.wire import Amount, TokenId
from abtest.workloads.case import Case

FORMAT = 1

MANIFEST = "run.json"
LOCK = "experiment.lock"
EXPERIMENT = "experiment.json"
CASES = "cases.jsonl"
PROMPTS = "prompts.jsonl"
TRIALS = "trials.jsonl"
SERVERS = "servers.jsonl"
STOPS = "stops.json"
SUMMARY = "summary.json"
REPORT = "report.html"
MARKDOWN = "summary.md"
LOGS = "logs"

Stops = dict[str, dict[str, Annotated[int, msgspec.Meta(ge=0)]]]
"""By arm and load, the pairs after which its verdicts were settled."""


class Manifest(msgspec.Struct, frozen=True):
    format: int
    id: str
    abtest: str
    created: Amount
    experiment_folder: str
    """What the experiment's relative paths start from."""


class StoredPrompt(msgspec.Struct, frozen=True):
    hash: str
    chunks: list[list[TokenId] | TokenId]
    """A chunk's ids at its first use in the file. After that, its number in order of first use."""


def holds_a_run(path: Path) -> bool:
    return (path / MANIFEST).is_file()


class RunFolder:
    def __init__(self, path: Path) -> None:
        if not holds_a_run(path):
            raise InputError(f"{path} is not a run folder: it has no {MANIFEST}")
        self.path = path
        try:
            self.manifest = msgspec.json.decode(read_versioned(path / MANIFEST, FORMAT), type=Manifest)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path / MANIFEST}: {error}") from None
        self.lock: Lock = read_lock(path / LOCK)

    @cached_property
    def cases(self) -> list[Case]:
        cases = list(read_lines(self.path / CASES, Case))
        if [(case.id, case.hash) for case in cases] != list(self.lock.cases.items()):
            raise InputError(f"{self.path / CASES}: these are not the cases that the run's lock names")
        return cases

    def trials(self, stretch: range = WHOLE) -> Iterator[Trial]:
        return read_lines(self.path / TRIALS, Trial, stretch)

    def find(self, keys: Set[TrialKey]) -> dict[TrialKey, Trial]:
        """Only the lines that are wanted are decoded whole."""
        key_of, trial_of = msgspec.json.Decoder(TrialKey).decode, msgspec.json.Decoder(Trial).decode

        def decode(line: bytes) -> tuple[TrialKey, Trial] | None:
            return (key, trial_of(line)) if (key := key_of(line)) in keys else None

        return dict(islice(filter(None, decode_lines(self.path / TRIALS, decode)), len(keys)))

    def servers(self) -> list[Server]:
        return list({server.id: server for server in read_lines(self.path / SERVERS, Server)}.values())

    def stops(self) -> Stops:
        return next(read_lines(self.path / STOPS, Stops), {})

    def log_path(self, server: Server) -> Path:
        return self.path / LOGS / f"{server.arm}-{server.id}.log"

    def prompts(self) -> dict[str, Prompt]:
        chunks: list[bytes] = []
        prompts = {}
        for stored in read_lines(self.path / PROMPTS, StoredPrompt):
            own = []
            for chunk in stored.chunks:
                if isinstance(chunk, list):
                    chunks.append(pack(chunk))
                own += chunks[chunk : chunk + 1] if isinstance(chunk, int) else chunks[-1:]
            prompts[stored.hash] = Prompt.of(own)
            if prompts[stored.hash].hash != stored.hash:
                raise InputError(f"{self.path / PROMPTS}: the ids of prompt {stored.hash[:12]} do not have that hash")
        return prompts
