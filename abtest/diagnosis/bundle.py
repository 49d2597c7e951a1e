"""The bundle: what a maintainer asks for in a bug report."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import msgspec

from abtest.dsml.findings import Judgment
from abtest.dsml.scan import TAG_NAMES, dialect_of
from abtest.errors import InputError
from abtest.locking.lock import ArmPin, LoadPin, Lock
from abtest.locking.observed import Observed
from abtest.records.trial import Server
from abtest.runtimes.wire import Completion
from abtest.text import fenced, marked, printable
from abtest.version import __version__
from abtest.workloads.case import Case

_TEMPLATES = files("abtest.diagnosis") / "templates"
_SAMPLES = 5


@dataclass(frozen=True)
class Exchange:
    """A request as it goes over the wire, and what is expected of it."""

    case: Case
    route: str
    body: bytes
    begun: str = ""


@dataclass(frozen=True)
class Sample:
    case: Case
    completion: Completion
    judgment: Judgment


@dataclass(frozen=True)
class SetUp:
    """What is known of the server. Of a bare endpoint, that is little."""

    engine: str
    observed: Observed
    pin: ArmPin | None = None
    packages: dict[str, str] = field(default_factory=dict)
    command: Sequence[str] = ()
    log: str = ""

    @classmethod
    def of(cls, lock: Lock, server: Server, log: str = "") -> "SetUp":
        pin, observed = lock.arms[server.arm], server.observed or Observed()
        on_cpu = bool(observed.hardware and not observed.hardware.gpus)
        return cls(
            pin.runtime.engine,
            observed,
            pin,
            lock.environments.get(pin.runtime.environment_on(on_cpu), {}),
            server.command,
            log,
        )

    @property
    def serve_command(self) -> str:
        """The recorded one, without what was particular to that launch."""
        if not (self.pin and self.command):
            return ""
        command, artifact = ["python", *self.command[1:]], self.pin.artifact
        folder = command.index("serve" if "serve" in command else "--model-path") + 1
        command[folder] = "DERIVED_CHECKPOINT" if artifact.quantize else artifact.source.partition("@")[0]
        for flag, value in (("--port", "8000"), ("--served-model-name", "model")):
            command[command.index(flag) + 1] = value
        if artifact.revision and not artifact.quantize:
            command += ["--revision", artifact.revision]
        variables = self.pin.runtime.artifact_env | self.pin.runtime.env
        return " ".join([*(f"{name}={shlex.quote(value)}" for name, value in variables.items()), shlex.join(command)])


@dataclass(frozen=True)
class Bundle:
    answer: str
    evidence: Sequence[Sequence[str]]
    """A table, with its heading first."""
    set_up: SetUp
    load: LoadPin
    exchanges: Sequence[Exchange]
    lead_in: int
    """How many of the exchanges only bring the server to the state in which it fails."""
    fails_alone: bool
    samples: Sequence[Sample]

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        samples = self.samples[:_SAMPLES]
        set_up = self.set_up
        pins = {"arm": set_up.pin, "packages": set_up.packages, "server": set_up.observed, "load": self.load}
        contents = {
            "issue.md": self._issue(),
            "pins.json": msgspec.json.format(msgspec.json.encode(pins)).decode(),
            "serve.sh": f"#!/bin/sh\n{set_up.serve_command}\n" if set_up.command else None,
            "server.log": set_up.log or None,
            "requests.jsonl": _lines([self._request(exchange) for exchange in self.exchanges]),
            "outputs.jsonl": _lines([self._output(sample) for sample in samples]),
            "history.jsonl": _lines([self._history(sample.case) for sample in samples]),
            "reproduce.py": self._script(),
        }
        for name, text in contents.items():
            if text is not None:
                (folder / name).write_text(text, "utf-8", errors="backslashreplace")

    def _issue(self) -> str:
        environment = jinja2.Environment(
            trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
        )
        environment.filters |= {"fenced": fenced, "code": _code}
        sample = next((sample for sample in self.samples if sample.judgment.faults), None)
        return environment.from_string((_TEMPLATES / "issue.md.j2").read_text("utf-8")).render(
            bundle=self,
            pin=self.set_up.pin,
            observed=self.set_up.observed,
            sample=sample,
            marked=sample
            and marked(sample.completion.begun + (sample.completion.text or ""), sample.judgment.faults[0].offset),
            sampling=self.set_up.pin and msgspec.json.encode(self.set_up.pin.sampling).decode(),
            version=__version__,
        )

    def _request(self, exchange: Exchange) -> dict[str, Any]:
        case = exchange.case
        return {
            "case": case.id,
            "route": exchange.route,
            "begun": exchange.begun,
            "tools": {tool.name: (tool.parameters or {}).get("required", []) for tool in case.tools},
            "expect": case.expect,
            "body": msgspec.Raw(exchange.body),
        }

    def _output(self, sample: Sample) -> dict[str, Any]:
        return {
            "case": sample.case.id,
            "raw": sample.completion,
            "findings": sample.judgment.faults,
            "calls": sample.judgment.calls,
        }

    def _history(self, case: Case) -> dict[str, Any]:
        return {
            "id": case.id,
            "messages": [m.as_openai() for m in case.messages],
            "tools": [t.as_openai() for t in case.tools],
        }

    def _script(self) -> str:
        load = self.load
        settings = {
            "concurrency": load.concurrency,
            "in_bursts": load.shape == "burst",
            "rate": load.rate,
            "cache": load.cache,
            "cancel": load.cancel,
            "background": [load.background_tokens] * load.background_concurrency,
            "lead_in": self.lead_in,
            "fails_alone": self.fails_alone,
            "tags": TAG_NAMES[dialect_of(self.set_up.pin.encoding.name) if self.set_up.pin else "v4"],
        }
        return (_TEMPLATES / "reproduce.py.txt").read_text("utf-8").replace("LOAD = {}", f"LOAD = {settings!r}")


def check_destination(folder: Path | None) -> None:
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder")


def _lines(records: Sequence[Any]) -> str:
    return msgspec.json.Encoder().encode_lines(records).decode()


def _code(value: object) -> str:
    """Inline code that cannot end early, or end a table's cell."""
    return "`" + re.sub(r"[`|\s]", " ", printable(str(value))) + "`"
