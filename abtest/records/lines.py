"""Append-only JSONL that survives a crash in the middle of a write."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import msgspec

from abtest.errors import AbtestError, InputError
from abtest.files import MAX_JSON_CHARACTERS

Record = TypeVar("Record")

_SYNC_SECONDS = 2.0
_BUFFER_BYTES = 2**20
WHOLE = range(sys.maxsize)


def read_lines(path: Path, type: type[Record], stretch: range = WHOLE) -> Iterator[Record]:
    return decode_lines(path, msgspec.json.Decoder(type).decode, stretch)


def stretches(path: Path, count: int) -> list[range]:
    """Of about equal size, and each of whole lines. What is appended later is in none."""
    size, starts = path.stat().st_size, [0]
    with path.open("rb") as file:
        for number in range(1, count):
            starts.append(min(size, file.seek(size * number // count) + len(file.readline(MAX_JSON_CHARACTERS))))
    return [range(start, end) for start, end in pairwise([*starts, size])]


def decode_lines(path: Path, decode: Callable[[bytes], Record], stretch: range = WHOLE) -> Iterator[Record]:
    """Those that begin in the `stretch` of bytes. A last line that was cut short was never stored, and is left out."""
    if not path.exists():
        return
    with path.open("rb", _BUFFER_BYTES) as file:
        offset = file.seek(stretch.start)
        while offset < stretch.stop and (line := file.readline(MAX_JSON_CHARACTERS + 1)):
            if len(line) > MAX_JSON_CHARACTERS:
                raise InputError(f"{_place(path, offset)}: a record is over the limit of 256 MiB")
            try:
                if line.strip():
                    yield decode(line)
            except (ValueError, RecursionError) as error:
                if b"\r" in line.rstrip():
                    raise InputError(f"{_place(path, offset)}: lines end in CR alone\n  Save it with LF.") from None
                if not line.endswith(b"\n"):
                    return
                raise InputError(
                    f"{_place(path, offset)}: damaged record: {error}\n  Delete that line to go on without it."
                ) from None
            offset += len(line)


def _place(path: Path, offset: int) -> str:
    with path.open("rb") as file:
        blocks = iter(lambda: file.read(min(_BUFFER_BYTES, offset - file.tell())), b"")
        line = 1 + sum(block.count(b"\n") for block in blocks)
    return f"{path}:{line}"


class Appender:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("a+b", buffering=0)
        self._encode = msgspec.json.Encoder().encode_lines
        self._synced = time.monotonic()
        self._mend_last_line()

    def append(self, records: Iterable[object]) -> None:
        remaining = memoryview(self._encode(records))
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            self._mend_last_line()
            raise AbtestError(f"cannot write {self._path}: {error.strerror}") from None

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def _mend_last_line(self) -> None:
        """So that the next record starts a line, and the file holds just what `read_lines` reads."""
        start, tail = self._file.seek(0, os.SEEK_END), b""
        while start and b"\n" not in tail:
            start = self._file.seek(max(0, start - max(len(tail), 2**16)))
            tail = self._file.readall()
        unfinished = tail.rpartition(b"\n")[2]
        if not unfinished:
            return
        try:
            msgspec.json.decode(unfinished.partition(b"\r")[0])  # what an editor saved is never cut off
            self._file.write(b"\n")
        except (ValueError, OSError):
            self._file.truncate(start + len(tail) - len(unfinished))
