"""A prompt as token ids."""

import hashlib
from collections.abc import Iterable

import msgspec
import numpy as np

_ID = np.dtype("<u4")


def pack(ids: Iterable[int]) -> bytes:
    return np.fromiter(ids, _ID).tobytes()


def unpack(chunk: bytes) -> list[int]:
    ids: list[int] = np.frombuffer(chunk, _ID).tolist()
    return ids


class Prompt(msgspec.Struct, frozen=True):
    """Held in chunks, so that thousands of prompts with one system text share its memory."""

    chunks: tuple[bytes, ...]
    hash: str
    """The sha256 of the ids as little-endian 32-bit integers."""

    @classmethod
    def of(cls, chunks: Iterable[bytes]) -> "Prompt":
        kept = tuple(filter(None, chunks))
        return cls(kept, hashlib.sha256(b"".join(kept)).hexdigest())

    @property
    def ids(self) -> list[int]:
        return unpack(b"".join(self.chunks))

    @property
    def length(self) -> int:
        return sum(map(len, self.chunks)) // _ID.itemsize
