"""What abtest needs from an engine. A new engine is a subclass, and a line in `engines.py`."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from abtest.artifacts.layout import Layout
from abtest.dsml.scan import Dialect
from abtest.environments.install import Requirements
from abtest.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Role:
    """What one process is to its server."""

    nodes: int = 1
    rank: int = 0
    address: str = "127.0.0.1"
    """This node's, as the server's other nodes reach it."""
    leader: tuple[str, int] | None = None
    """Where the nodes of a multi-node server meet."""
    dialect: Dialect = "v4"
    """What its chat route has to parse."""


@dataclass(frozen=True)
class Seat(Role):
    """And where it runs."""

    model_folder: Path
    served_name: str
    port: int
    scratch: Path
    """The process's working folder, which is removed after it."""
    gpus: int
    """Over all of the server's nodes. 0 is the CPU."""


class Parsers(NamedTuple):
    """By the engine's names for them."""

    tools: str
    reasoning: str


@dataclass(frozen=True)
class Settings:
    flags: dict[str, Any]
    env: dict[str, str]

    def __or__(self, other: "Settings") -> "Settings":
        """`other` wins. Flags whose values are mappings merge."""
        merged = {
            name: self.flags[name] | value
            for name, value in other.flags.items()
            if isinstance(value, dict) and isinstance(self.flags.get(name), dict)
        }
        return Settings(self.flags | other.flags | merged, self.env | other.env)


@dataclass(frozen=True)
class Gauges:
    running: int
    waiting: int
    preemptions: int | None
    """Since the server started."""


class Engine(ABC):
    name: ClassVar[str]
    default_version: ClassVar[str]
    oldest_version: ClassVar[str]
    oldest_parser_version: ClassVar[str]
    cpu_version: ClassVar[str]
    owned_flags: ClassVar[frozenset[str]]
    """They decide what is served and to whom, so only abtest sets them."""
    owned_env: ClassVar[frozenset[str]]
    env_prefixes: ClassVar[tuple[str, ...]]
    """Variables that change the engine's behaviour. It gets them from the experiment, never from the shell."""
    context_flag: ClassVar[str]
    info_route: ClassVar[str]
    ready_route: ClassVar[str]
    gauges_route: ClassVar[str]
    suspect_flags: ClassVar[Mapping[str, Any]]
    """Flags that switch off an optimisation which is on by default, and has caused faults under load."""
    reset_cache_route: ClassVar[str]
    parsers: ClassVar[Mapping[Dialect, Parsers]]
    chat_fields: ClassVar[Mapping[str, Any]]
    """What makes the chat route return prompt and output ids."""
    logged_choices: ClassVar[Mapping[str, re.Pattern[str]]] = {}
    """What the engine picks by itself and mentions only in its log."""

    @abstractmethod
    def requirements(self, version: str, on_cpu: bool) -> Requirements: ...

    @abstractmethod
    def program(self, seat: Seat) -> list[str]:
        """The interpreter's arguments, up to the flags."""

    @abstractmethod
    def defaults(self, seat: Seat, capture: str, flags: Mapping[str, Any]) -> Settings:
        """What the experiment's own `flags` and environment may override."""

    @abstractmethod
    def owned(self, seat: Seat, env: Mapping[str, str]) -> Settings:
        """What they may not."""

    @abstractmethod
    def needs(self, layout: Layout, gpu_type: str | None) -> Settings:
        """What a checkpoint's real formats need in order to load."""

    @abstractmethod
    def choices(self, info: Mapping[str, Any]) -> dict[str, str]:
        """The settings in effect, from the reply of `info_route`."""

    @abstractmethod
    def gauges(self, reply: bytes) -> Gauges | None:
        """From the reply of `gauges_route`."""

    @abstractmethod
    def grammar_fields(self, regex: str) -> dict[str, Any]:
        """What makes a completion follow this regular expression."""

    @abstractmethod
    def switched_off(self, flag: str) -> list[str]:
        """The arguments for `flag: false`."""

    @abstractmethod
    def faults(self, layout: Layout, flags: Mapping[str, Any]) -> Iterator[str]:
        """Why its releases, up to the default one, cannot serve this on a GPU."""

    def traps(self, version: str, layout: Layout, gpus: int) -> Iterator[str]:
        """What else is known against this version."""
        yield from ()

    def check_on_cpu(self, version: str | None) -> None:
        if version != self.cpu_version:
            raise InputError(f"without a GPU, abtest runs only {self.name} {self.cpu_version}, not {version}")

    def takes_seeds(self, info: Mapping[str, Any]) -> bool:
        return True

    def arguments(self, flags: Mapping[str, Any]) -> list[str]:
        arguments = []
        for name, value in flags.items():
            if value is False:
                arguments += self.switched_off(name)
            elif value is True:
                arguments.append(f"--{name}")
            else:
                arguments += [f"--{name}", *map(flag_text, value if isinstance(value, list) else [value])]
        return arguments

    def refuse_owned(self, flag: str) -> None:
        # Both engines' parsers take any unambiguous beginning of a flag's name for the flag.
        for owned in sorted(self.owned_flags):
            if flag == owned or (owned.startswith(flag) and not owned.startswith(flag + "-") and len(flag) > 2):
                raise InputError(f'abtest sets the flag "{owned}" itself, so an experiment may not')


def flag_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
