"""Where a node keeps what it installs, derives and hashes."""

import hashlib
import os
from pathlib import Path
from typing import Any

import msgspec
import platformdirs


def cache_folder(name: str) -> Path:
    root = os.environ.get("ABTEST_CACHE") or platformdirs.user_cache_dir("abtest")
    folder = Path(root).expanduser().absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value)).hexdigest()
