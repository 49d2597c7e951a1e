"""Reading users' files with errors that name the place, and writing ours whole or not at all."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO
from uuid import uuid4

from abtest.errors import InputError

StrPath = str | os.PathLike[str]

MAX_JSON_CHARACTERS = 256 * 2**20


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text\n  Save it as UTF-8.") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_text(path: Path, limit: int) -> str:
    with open_text(path) as file:
        text = file.read(limit + 1)
    if len(text) > limit:
        raise InputError(f"{path}: larger than the limit of {limit // 2**20} MiB")
    return text


def read_json_values(path: Path) -> Iterator[tuple[str, Any]]:
    """Each value of a JSONL file, a JSON array or a JSON document, with its place in the file."""
    with open_text(path) as file:
        lines = enumerate(iter(lambda: file.readline(MAX_JSON_CHARACTERS + 1), ""), 1)
        for position, (number, line) in enumerate(item for item in lines if item[1].strip()):
            if position == 0 and _opens_a_document(line):
                yield from _document_values(path, line + file.read(MAX_JSON_CHARACTERS), number)
                return
            yield f"{path}:{number}", _parse(line.rstrip(), path, number)


def _opens_a_document(first_line: str) -> bool:
    text = first_line.strip()
    return text.startswith("[") or not text.endswith("}")


def _document_values(path: Path, text: str, line: int) -> Iterator[tuple[str, Any]]:
    document = _parse(text, path, line)
    if isinstance(document, list):
        for number, value in enumerate(document, 1):
            yield f"{path}: item {number}", value
    else:
        yield f"{path}:{line}", document


def _parse(text: str, path: Path, line: int) -> Any:
    if len(text) > MAX_JSON_CHARACTERS:
        raise InputError(f"{path}:{line}: a JSON value is over the limit of 256 MiB\n  Use JSONL.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{line + error.lineno - 1}: not valid JSON: {error.msg} (column {error.colno})"
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}:{line}: the JSON is nested too deeply or holds a huge number") from None


def write_atomically(path: Path, content: bytes | Iterable[bytes]) -> None:
    with replacing(path) as file:
        file.writelines([content] if isinstance(content, bytes) else content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """What is written takes the place of `path` once it is whole."""
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def snapshot(path: Path) -> Iterator[Path]:
    """A copy under the same name, which holds still while the original grows."""
    with tempfile.TemporaryDirectory(prefix="abtest-") as folder:
        yield Path(shutil.copyfile(path, Path(folder, path.name)))
