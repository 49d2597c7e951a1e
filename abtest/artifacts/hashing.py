"""sha256 of files, in parallel, remembered while they stay unchanged."""

import hashlib
import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from abtest.environments.cache import cache_folder, digest
from abtest.files import write_atomically

# File times are coarse: a write this soon after the last could leave them as they were.
_SETTLED_NANOSECONDS = 2 * 10**9


def hash_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    ordered = sorted(names)
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        return dict(zip(ordered, pool.map(hash_file, [folder / name for name in ordered]), strict=True))


def hash_file(path: Path) -> str:
    before = _identity(path)
    remembered = cache_folder("hashes") / digest([os.fsencode(path.resolve()), before])
    if remembered.exists():
        return remembered.read_text()
    settled = time.time_ns() - before[-1] > _SETTLED_NANOSECONDS
    with path.open("rb", buffering=0) as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    if settled and _identity(path) == before:
        write_atomically(remembered, sha256.encode())
    return sha256


def _identity(path: Path) -> tuple[int, ...]:
    # ctime moves with every write, even when mtime is put back afterwards.
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
