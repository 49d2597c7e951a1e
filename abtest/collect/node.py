"""Get a node ready for an arm, before any GPU is held."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from abtest.artifacts.checkpoint import LocalCheckpoint, verify
from abtest.artifacts.derive import derive
from abtest.artifacts.locate import locate
from abtest.environments.hardware import has_gpu
from abtest.environments.install import Packages, install, installed_packages
from abtest.errors import InputError, RefusedError
from abtest.locking.differences import differences, listed
from abtest.locking.lock import ArtifactPin, RuntimePin
from abtest.locking.runtime import interpreter
from abtest.runtimes.engines import ENGINES


@dataclass(frozen=True)
class Prepared:
    model_folder: Path
    python: Path
    on_cpu: bool
    unpinned_packages: Packages
    """What an interpreter holds, where the lock does not say."""


def prepare(
    artifact: ArtifactPin, runtime: RuntimePin, environments: Mapping[str, Packages], base: Path, given_gpus: bool
) -> Prepared:
    # An arm that asks for no count takes a GPU only if there really is one. A stated count never falls back.
    on_cpu = not given_gpus or (runtime.gpus is None and not has_gpu())
    engine, pins = ENGINES[runtime.engine], environments.get(runtime.environment_on(on_cpu), {})
    if runtime.python:
        python = interpreter(runtime.python, base)
    else:
        if on_cpu:
            engine.check_on_cpu(runtime.version)
        python = install(engine.requirements(str(runtime.version), on_cpu), pins)
    found = installed_packages(python)
    _verify_packages(python, runtime, pins, found)
    unpinned = {name: version for name, version in found.items() if name not in pins}
    return Prepared(_verified_folder(artifact, base), python, on_cpu, unpinned)


def _verified_folder(artifact: ArtifactPin, base: Path) -> Path:
    source = locate(artifact.source, base, artifact.revision)
    folder = derive(source, artifact.source_files, artifact.quantize)[0] if artifact.quantize else source.folder()
    verify(LocalCheckpoint(folder), artifact.files)
    return folder


def _verify_packages(python: Path, runtime: RuntimePin, pins: Packages, found: Packages) -> None:
    place = f"{python} on {platform.node()}"
    if runtime.engine not in found:
        raise InputError(f"{place} has no {runtime.engine}")
    if runtime.version and Version(found[runtime.engine]).public != Version(runtime.version).public:
        raise RefusedError(f"{place} has {runtime.engine} {found[runtime.engine]}, not {runtime.version}")
    if not runtime.python:  # which packages are needed at all depends a little on the node's Python
        shared = pins.keys() & found.keys()
        pins, found = ({name: packages[name] for name in sorted(shared)} for packages in (pins, found))
    if pins and (drift := [change.describe("in the lock", "here") for change in differences(pins, found)]):
        raise RefusedError(f"the packages of {place} are not the pinned ones{listed(drift)}")
