"""Resolve and install Python environments with uv, once for each node."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from filelock import FileLock
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from abtest.environments.cache import cache_folder, digest
from abtest.errors import AbtestError, InputError
from abtest.files import write_atomically
from abtest.secrets import scrub

Packages = dict[str, str]
"""Names and exact versions."""

# One lock serves every node, so its versions must install on the oldest Python and on later ones, where an engine
# may ask for more.
_OLDEST_PYTHON, _LATER_PYTHON = "3.11", "3.13"

_LIST_PACKAGES = (
    "import importlib.metadata as m, json;"
    "print(json.dumps({d.metadata['Name']: d.version for d in reversed(list(m.distributions())) if d.name}))"
)


class Requirements(msgspec.Struct, frozen=True):
    wanted: tuple[str, ...]
    left_out: tuple[str, ...] = ()
    """Dependencies to skip, along with whatever only they need."""


def resolve(requirements: Requirements) -> Packages:
    """The versions for a Linux node. Remembered, so that later runs use one build and need no index."""
    machine = "aarch64" if sys.platform == "linux" and platform.machine() == "aarch64" else "x86_64"
    remembered = cache_folder("resolutions") / f"{digest([requirements, machine, _LATER_PYTHON])}.json"
    if not remembered.exists():
        with tempfile.TemporaryDirectory() as folder:
            # uv keeps the versions in its output file wherever they still fit.
            on = partial(_compile, requirements, machine, Path(folder, "pins.txt"))
            pins = on(_OLDEST_PYTHON)
            with suppress(InputError):  # not every release of an engine runs there
                pins = on(_LATER_PYTHON) | on(_OLDEST_PYTHON)
        write_atomically(remembered, msgspec.json.encode(pins, order="sorted"))
    return msgspec.json.decode(remembered.read_bytes(), type=Packages)


def _compile(requirements: Requirements, machine: str, output: Path, python: str) -> Packages:
    target = ["--python-version", python, "--python-platform", f"{machine}-manylinux_2_39"]
    arguments = ["compile", "-", "--no-header", "--no-annotate", "--python", sys.executable, "-o", str(output)]
    listing = _uv_pip([*arguments, *target], requirements, {}, InputError)
    return dict(line.split("==") for line in listing.split() if "==" in line)


def install(requirements: Requirements, pins: Packages) -> Path:
    """The interpreter of an environment that holds the requirements at their pinned versions."""
    folder = cache_folder("environments") / digest([requirements, pins, sys.version_info[:2]])[:16]
    python, complete = folder / "bin" / "python", folder / "complete"
    with FileLock(folder.with_suffix(".lock")):
        if not (complete.exists() and python.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            _uv(["venv", "--python", sys.executable, str(folder)], "", AbtestError)
            _uv_pip(["install", "--python", str(python), "-r", "-"], requirements, pins, AbtestError)
            complete.touch()
    return python


def installed_packages(python: Path) -> Packages:
    try:
        listing = subprocess.run([python, "-I", "-c", _LIST_PACKAGES], capture_output=True, check=True).stdout
        found = msgspec.json.decode(listing, type=Packages)
    except (OSError, subprocess.CalledProcessError, msgspec.DecodeError):
        raise InputError(f"{python} is not a working Python interpreter on {platform.node()}") from None
    return dict(sorted((str(canonicalize_name(name)), version) for name, version in found.items()))


def _uv_pip(
    arguments: Sequence[str], requirements: Requirements, pins: Mapping[str, str], error: type[AbtestError]
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        constraints, excludes = Path(folder, "constraints.txt"), Path(folder, "excludes.txt")
        constraints.write_text("\n".join(f"{name}=={version}" for name, version in pins.items()))
        excludes.write_text("\n".join(requirements.left_out))
        files = ["--constraints", str(constraints), "--excludes", str(excludes)]
        return _uv(["pip", *arguments, *files], "\n".join(requirements.wanted), error)


def _uv(arguments: Sequence[str], wanted: str, error: type[AbtestError]) -> str:
    # Run from the cache, so that no project in the user's working directory lends uv its settings.
    result = subprocess.run(
        [find_uv_bin(), *arguments],
        input=wanted,
        capture_output=True,
        text=True,
        cwd=cache_folder("environments"),
        env=os.environ | {"NO_COLOR": "1"},
        check=False,
    )
    if result.returncode:
        reason = "\n  ".join(scrub(result.stderr).strip().splitlines()[-8:])
        raise error(f"cannot install {wanted.split()[0] if wanted else 'an environment'}\n  {reason}")
    return result.stdout
