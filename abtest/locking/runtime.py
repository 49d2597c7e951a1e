"""Pin a runtime."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from abtest.environments.install import Packages, installed_packages, resolve
from abtest.errors import InputError
from abtest.locking.artifact import Source
from abtest.locking.lock import ArtifactPin, RuntimePin
from abtest.runtimes.engines import ENGINES
from abtest.secrets import REDACTED, redacted
from abtest.spec.arm import Arm
from abtest.spec.file import ExperimentFile

_OWNED_ENV = {"CUDA_VISIBLE_DEVICES"}


def pin_runtime(file: ExperimentFile, name: str, source: Source, artifact: ArtifactPin) -> RuntimePin:
    arm: Arm = file.experiment.arms[name]
    runtime, engine = arm.runtime, ENGINES[arm.runtime.engine]
    if arm.endpoint:
        return RuntimePin(engine=engine.name)
    for flag in runtime.flags:
        with file.blame("arms", name, "runtime", "flags", flag):
            engine.refuse_owned(flag)
    for variable in runtime.env.keys() & (engine.owned_env | _OWNED_ENV):
        place = file.at("arms", name, "runtime", "env", variable)
        raise InputError(f"{place}: abtest sets {variable} itself, so an experiment may not")
    version = runtime.version or (None if runtime.python else engine.default_version)
    with file.blame("arms", name, "runtime", "version"):
        version = version and _checked_version(version, engine.name)
    needs = engine.needs(source.layout(artifact), runtime.gpu_type)
    for flag, value in runtime.flags.items():
        option, dot, _ = flag.partition(".")
        if isinstance(needs.flags.get(option), dict) and (dot or not isinstance(value, dict)):
            place = file.at("arms", name, "runtime", "flags", flag)
            raise InputError(f"{place}: write {option} as a mapping, so that abtest can add what the checkpoint needs")
    runtimes = [other.runtime for other in file.experiment.arms.values()]
    return RuntimePin(
        engine=engine.name,
        version=version,
        python=runtime.python,
        gpus=1 if runtime.gpus is None and runtime.gpu_type else runtime.gpus,
        gpu_type=runtime.gpu_type,
        nodes=runtime.nodes,
        flags=_told_apart(runtime.flags, [other.flags for other in runtimes]),
        env=_told_apart(runtime.env, [other.env for other in runtimes]),
        artifact_flags=needs.flags,
        artifact_env=needs.env,
    )


def _told_apart(own: Mapping[str, Any], of_all_arms: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Redacted, with a setting's second and later secrets numbered. What looks like one may still be a confound."""
    pinned = {}
    for name, value in own.items():
        shown = json.dumps(redacted(value, name))
        values = (other[name] for other in of_all_arms if name in other)
        alike = dict.fromkeys(json.dumps(other) for other in values if json.dumps(redacted(other, name)) == shown)
        number = list(alike).index(json.dumps(value)) + 1
        pinned[name] = json.loads(shown if number == 1 else shown.replace(REDACTED, f"<redacted {number}>"))
    return pinned


def _checked_version(text: str, engine: str) -> str:
    try:
        version = Version(text)
    except InvalidVersion:
        raise InputError(f'"{text}" is not a version') from None
    if version < Version(ENGINES[engine].oldest_version):
        raise InputError(f"abtest supports {engine} from {ENGINES[engine].oldest_version} on, not {text}")
    return f"{version}.0" if str(version).count(".") == 1 else str(version)


def interpreter(python: str, base: Path) -> Path:
    """A bare name is looked up on PATH, and any other path is relative to `base`."""
    if os.sep not in python:
        return Path(shutil.which(python) or python)
    return base / Path(python).expanduser()


def pin_packages(runtime: RuntimePin, base: Path) -> dict[str, Packages]:
    """For each device that the arm may get. Where the packages are not known, each server records what it found."""
    if runtime.python:
        python = interpreter(runtime.python, base)
        return {runtime.environment: installed_packages(python) if python.exists() else {}}
    engine = ENGINES[runtime.engine]
    if runtime.gpus == 0:
        engine.check_on_cpu(runtime.version)
    devices = [runtime.gpus == 0] + [True] * (runtime.gpus is None and runtime.version == engine.cpu_version)
    pinned: dict[str, Packages] = {}
    for on_cpu in devices:
        try:
            pinned[runtime.environment_on(on_cpu)] = resolve(engine.requirements(str(runtime.version), on_cpu))
        except InputError:
            # An index that lacks the GPU kernels can still serve a run on the CPU.
            if on_cpu == devices[-1]:
                raise
    return pinned
