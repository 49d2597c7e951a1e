"""The lock: everything that an experiment resolves to, with hashes."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from abtest.artifacts.checkpoint import is_weights
from abtest.artifacts.lineage import Lineage
from abtest.environments.install import Packages
from abtest.errors import InputError
from abtest.files import MAX_JSON_CHARACTERS, read_text, write_atomically
from abtest.runtimes.wire import Amount, SamplingValues
from abtest.spec.arm import Capture
from abtest.spec.load import MAX_TRIALS
from abtest.spec.mitigations import Mitigations

FORMAT = 1
# Names become parts of paths and of MLflow's keys.
_STORED_NAME = re.compile(r"[A-Za-z0-9][\w.+-]{0,99}")
_Several = Annotated[int, msgspec.Meta(ge=1, le=100)]


class Pin(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class ArtifactPin(Pin, frozen=True, kw_only=True):
    source: str
    revision: str | None = None
    quantize: str | None = None
    formats: dict[str, str] = {}
    weight_bytes: int = 0
    files: dict[str, str] = {}
    """The sha256 of each file that is served."""
    source_files: dict[str, str] = {}
    """The same for the source of a derived artifact."""
    tokenizer: str
    """A hash of the tokenizer's effect, which does not depend on how its file is written."""
    encoding_files: str | None = None
    """The same for the code under encoding/."""
    marker_token: int | None = None
    eos_token_ids: list[int] = []
    config: dict[str, Any] = {}
    generation_config: dict[str, Any] = {}

    @property
    def source_weights(self) -> list[str]:
        """The hashes of the weight files that it is, or is derived from."""
        return sorted(sha256 for name, sha256 in (self.source_files or self.files).items() if is_weights(name))

    @property
    def tokenizer_file(self) -> str:
        return (self.source_files or self.files)["tokenizer.json"]

    @property
    def label(self) -> str:
        name = self.source.partition("@")[0] + "@" + self.revision[:12] if self.revision else self.source
        return f"{name} as {self.quantize}" if self.quantize else name


class RuntimePin(Pin, frozen=True, kw_only=True):
    engine: str
    version: str | None = None
    python: str | None = None
    gpus: int | None = None
    gpu_type: str | None = None
    nodes: int = 1
    flags: dict[str, Any] = {}
    env: dict[str, str] = {}
    artifact_flags: dict[str, Any] = {}
    """What the artifact's format needs in order to load. It is part of the artifact, and no confound."""
    artifact_env: dict[str, str] = {}

    @property
    def environment(self) -> str:
        return self.python or f"{self.engine}=={self.version}"

    def environment_on(self, cpu: bool) -> str:
        """Its key in the lock's `environments`."""
        return f"{self.environment} on a CPU" if cpu and not self.python else self.environment


class EncodingPin(Pin, frozen=True, kw_only=True):
    name: str
    encoder: str
    thinking: bool
    effort: str | None = None
    special_tokens: str


class Origin(Pin, frozen=True, kw_only=True):
    """Where an arm was run, in a comparison across runs."""

    run: str
    arm: str
    created: Amount
    packages: Packages = {}
    ended: list[str] = []
    """The loads that it had no more trials to run under."""
    damaged: list[str] = []
    """Those that it met with a server which an earlier load had damaged."""


class ArmPin(Pin, frozen=True, kw_only=True):
    endpoint: str | None = None
    served_model: str | None = None
    artifact: ArtifactPin
    lineage: Lineage | None = None
    """Against the baseline's artifact."""
    tokenizes_otherwise: bool = False
    """Whether its tokenizer would turn the baseline's prompts into other ids."""
    runtime: RuntimePin
    encoding: EncodingPin
    sampling: SamplingValues
    capture: Capture
    mitigations: dict[str, Any] = {}
    launches: _Several = 1
    replicas: _Several = 1
    prompts: dict[str, str]
    """The hash of each case's prompt ids."""
    origin: Origin | None = None

    @property
    def defences(self) -> Mitigations:
        return Mitigations.model_validate(self.mitigations)


class LoadPin(Pin, frozen=True, kw_only=True):
    concurrency: Annotated[int, msgspec.Meta(ge=1, le=MAX_TRIALS)]
    trials: Annotated[int, msgspec.Meta(ge=0, le=MAX_TRIALS)]
    independent_after: Annotated[int, msgspec.Meta(ge=1, le=MAX_TRIALS)]
    shape: Literal["fixed", "burst", "poisson"] = "fixed"
    rate: float | None = None
    soak: bool = False
    seconds: float | None = None
    cache: Literal["cold", "warm"] | None = None
    background_tokens: int = 0
    background_concurrency: int = 0
    cancel: float = 0
    checks: str | None = None
    """The load that this one is a serial check of."""

    @property
    def description(self) -> str:
        shape = {
            "fixed": f"{self.concurrency} requests in flight" if self.concurrency > 1 else "one request at a time",
            "burst": f"bursts of {self.concurrency} requests",
            "poisson": f"{self.rate or 0:g} requests a second",
        }
        features = [
            self.cache and f"a {self.cache} cache",
            self.background_tokens and f"prefills of {self.background_tokens:,} tokens beside them",
            self.cancel and f"{self.cancel:.0%} of requests cancelled",
        ]
        return ", ".join([shape[self.shape], *map(str, filter(None, features))])

    @property
    def repeats(self) -> int:
        """How many trials in a row share a case."""
        return self.concurrency if self.shape == "burst" else 1


class Lock(Pin, frozen=True, kw_only=True):
    format: int
    name: str
    vary: list[str]
    margin: float
    seed: int
    """With the cases, it fixes every trial's case and seed."""
    loads: dict[str, LoadPin]
    share_server: bool = False
    arms: dict[str, ArmPin]
    cases: dict[str, str]
    """The hash of each case's conversation, tools and expectation."""
    environments: dict[str, Packages] = {}

    def __post_init__(self) -> None:
        """What the rest relies on, in a file that may have been edited."""
        if not (self.arms and self.main_loads and 0 < self.margin < 1):
            raise ValueError("it needs an arm, a load, and a margin between 0 and 1")
        for name in (*self.arms, *self.loads):
            if not _STORED_NAME.fullmatch(name):
                raise ValueError(f'"{name}" is not a name')
        for name, arm in self.arms.items():
            if (
                arm.prompts.keys() != self.cases.keys()
                or "tokenizer.json" not in arm.artifact.source_files | arm.artifact.files
            ):
                raise ValueError(f'arm "{name}" lacks the hash of a prompt or of its tokenizer')
            Mitigations.model_validate(arm.mitigations)
        for load in self.loads.values():
            if load.checks and not {load.checks, f"{load.checks}.before", f"{load.checks}.after"} <= self.loads.keys():
                raise ValueError(f'the checks of load "{load.checks}" are not whole')

    @property
    def baseline(self) -> str:
        return next(iter(self.arms))

    @property
    def candidates(self) -> list[str]:
        return list(self.arms)[1:]

    @property
    def main_loads(self) -> dict[str, LoadPin]:
        return {name: load for name, load in self.loads.items() if not load.checks}

    def loads_by_server(self, arm: str) -> list[list[str]]:
        """A fresh server for each load and its checks, so that one's leftover state is not charged to the next."""
        if self.share_server or self.arms[arm].endpoint:
            return [list(self.loads)]
        return [[name for name, load in self.loads.items() if main in (name, load.checks)] for main in self.main_loads]

    @property
    def comparisons(self) -> int:
        return sum(1 + self.compares_repairs(arm) for arm in self.candidates) * len(self.main_loads)

    def compares_repairs(self, arm: str) -> bool:
        return self.arms[arm].defences.repairs or self.arms[self.baseline].defences.repairs

    def write(self, path: Path) -> None:
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self), indent=2) + b"\n")


class _Versioned(msgspec.Struct):
    format: int


def read_versioned(path: Path, newest: int) -> str:
    """The text of a JSON file with a `format` field, if this release can read that format."""
    text = read_text(path, MAX_JSON_CHARACTERS)
    version = msgspec.json.decode(text, type=_Versioned).format
    if version > newest:
        raise InputError(f"{path} has format {version}, and this abtest reads up to {newest}\n  Upgrade abtest.")
    return text


def read_lock(path: Path) -> Lock:
    try:
        return msgspec.json.decode(read_versioned(path, FORMAT), type=Lock)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a lock: {error}") from None
