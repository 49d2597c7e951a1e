"""A lock as flat, searchable MLflow params."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from abtest.environments.cache import digest
from abtest.locking.lock import Lock
from abtest.runtimes.engine import flag_text


def experiment_params(lock: Lock) -> dict[str, str]:
    return _flat(
        {
            "lock_sha256": digest(lock),
            "baseline": lock.baseline,
            "arms": ",".join(lock.arms),
            "vary": ",".join(lock.vary),
            "margin": lock.margin,
            "seed": lock.seed,
            "load": lock.loads,
            "cases": len(lock.cases),
            "cases_sha256": digest(lock.cases),
        }
    )


def arm_params(lock: Lock, name: str) -> dict[str, str]:
    arm = lock.arms[name]
    artifact = arm.artifact
    weights = [sha256 for file, sha256 in artifact.files.items() if file.endswith(".safetensors")]
    environment = arm.runtime.environment_on(arm.runtime.gpus == 0)
    packages = arm.origin.packages if arm.origin else lock.environments.get(environment)
    return _flat(
        {
            "arm": name,
            "artifact": artifact.source,
            "revision": artifact.revision,
            "quantize": artifact.quantize,
            "format": artifact.formats,
            "weights_sha256": weights[0] if len(weights) == 1 else digest(weights) if weights else None,
            "tokenizer_sha256": artifact.tokenizer_file,
            "encoding_files_sha256": artifact.encoding_files,
            "prompts_sha256": digest(arm.prompts),
            "packages_sha256": digest(packages) if packages else None,
            "endpoint": arm.endpoint,
            "runtime": None if arm.endpoint else arm.runtime,
            "encoding": arm.encoding,
            "sampling": arm.sampling,
            "capture": arm.capture,
            "mitigations": arm.mitigations,
            "launches": arm.launches,
            "replicas": arm.replicas,
            "seed": lock.seed,
        }
    )


def _flat(values: dict[str, Any]) -> dict[str, str]:
    # MLflow allows only these characters and lengths.
    return {re.sub(r"[^\w.\- ]", "_", key)[:250]: text[:6000] for key, text in _leaves(msgspec.to_builtins(values), "")}


def _leaves(value: Any, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(item, f"{key}.{name}" if key else name)
    elif value is not None:
        yield key, flag_text(value)
