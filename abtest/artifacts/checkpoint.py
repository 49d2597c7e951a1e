"""A checkpoint's files, wherever they are."""

import platform
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from abtest.artifacts.hashing import hash_files
from abtest.errors import InputError, RefusedError

_SERVED = re.compile(r"[^/.][^/]*\.(safetensors|json|txt|model|jinja|py)|encoding/(?!test)[^/]+\.py")


def is_served(name: str) -> bool:
    """Whether an engine or encoder may read this file. Only such files are downloaded and pinned."""
    return _SERVED.fullmatch(name) is not None


def is_weights(name: str) -> bool:
    return name.endswith(".safetensors")


class Checkpoint(ABC):
    name: str
    revision: str | None
    sizes: dict[str, int]
    """Of each served file."""

    @abstractmethod
    def path(self, name: str) -> Path:
        """One file, on this machine."""

    @abstractmethod
    def read(self, name: str, start: int, length: int) -> bytes:
        """Part of a file, without downloading the rest."""

    @abstractmethod
    def hashes(self, names: list[str]) -> dict[str, str]:
        """sha256 by name, without downloading weights."""

    @abstractmethod
    def folder(self) -> Path:
        """All served files, on this machine."""

    @property
    def weight_files(self) -> list[str]:
        return sorted(filter(is_weights, self.sizes))

    def json(self, name: str) -> dict[str, Any]:
        """Empty if the checkpoint has no such file."""
        if name not in self.sizes:
            return {}
        try:
            return msgspec.json.decode(self.path(name).read_text("utf-8-sig"), type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise InputError(f"{self.name}/{name}: {error}") from None


class LocalCheckpoint(Checkpoint):
    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        self._folder = folder
        self.name, self.revision = str(folder), None
        files = {path.relative_to(folder).as_posix(): path for path in [*folder.glob("*"), *folder.glob("encoding/*")]}
        self.sizes = {
            name: path.stat().st_size for name, path in sorted(files.items()) if is_served(name) and path.is_file()
        }

    def path(self, name: str) -> Path:
        return self._folder / name

    def read(self, name: str, start: int, length: int) -> bytes:
        return read_range(self._folder / name, start, length)

    def hashes(self, names: list[str]) -> dict[str, str]:
        return hash_files(self._folder, names)

    def folder(self) -> Path:
        return self._folder


def read_range(path: Path, start: int, length: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(length)


def verify(checkpoint: LocalCheckpoint, pinned: Mapping[str, str]) -> None:
    found = checkpoint.hashes(list(checkpoint.sizes))
    drifted = [
        f"{name}: pinned {pinned.get(name, 'no such file')}, found {found.get(name, 'no such file')}"
        for name in sorted(found.keys() | pinned.keys())
        if found.get(name) != pinned.get(name)
    ]
    if drifted:
        place = f"{checkpoint.name} on {platform.node()}"
        raise RefusedError("\n  ".join([f"the files in {place} are not the pinned ones", *drifted[:10]]))
