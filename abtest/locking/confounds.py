"""The confound guard: arms may differ only in what `vary` names."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from abtest.artifacts.effects import architecture
from abtest.errors import RefusedError
from abtest.locking.differences import Difference, differences, listed
from abtest.locking.lock import ArmPin, ArtifactPin, Lock, RuntimePin
from abtest.runtimes.engine import flag_text

# What cannot help differing once its cause does. A consequence is neither a confound nor a second variable.
_CONSEQUENCES = {
    "model": ("artifact", "config", "tokenizer", "encoding.files", "sampling.eos_token_ids", "prompts"),
    "runtime.engine": ("runtime.version", "runtime.python", "runtime.packages"),
    "runtime.python": ("runtime.version", "runtime.packages"),
    "runtime.version": ("runtime.packages",),
    "tokenizer": ("prompts",),
    "encoding": ("prompts",),
    "encoding.name": ("encoding.encoder",),
    "capture": ("prompts",),
    "mitigations": ("prompts",),
}
# Names in `vary` that stand for more than their own path.
_ALSO_ALLOWS = {
    "model": _CONSEQUENCES["model"],
    "tokenizer": ("prompts",),
    "runtime.version": ("runtime.packages",),
    "hardware": ("runtime.gpus", "runtime.gpu_type", "runtime.nodes"),
}


def within(path: str, roots: Iterable[str]) -> bool:
    return any(path == root or path.startswith(root + ".") for root in roots)


def arm_differences(lock: Lock, name: str) -> list[Difference]:
    """How an arm differs from the baseline in effect, without the consequences of those differences."""
    found = list(_differences(lock.arms[lock.baseline], lock.arms[name]))
    explained = [
        path
        for cause, paths in _CONSEQUENCES.items()
        if any(within(difference.path, [cause]) for difference in found)
        for path in paths
    ]
    return [difference for difference in found if not within(difference.path, explained)]


def refuse_confounds(lock: Lock, at: Callable[..., str]) -> None:
    """`at` gives the place of some keys of the experiment."""
    allowed = [*lock.vary, *(path for name in lock.vary for path in _ALSO_ALLOWS.get(name, ()))]
    for name, arm in lock.arms.items():
        if arm.endpoint and lock.candidates and "endpoint" not in lock.vary:
            raise RefusedError(
                f'{at("arms", name, "endpoint")}: arm "{name}" is an endpoint, whose weights cannot be verified\n'
                '  Add "endpoint" to vary. The result will then say that the arm is unpinned.'
            )
    for name in lock.candidates:
        confounds = [found for found in arm_differences(lock, name) if not within(found.path, allowed)]
        if not confounds:
            continue
        if confounds[0].path == "model":
            raise RefusedError(
                f'{at("arms", name)}: arm "{name}" is a different model from "{lock.baseline}", '
                f"not another quantization of it\n  {confounds[0].after}\n"
                '  To compare them anyway, add "model" to vary. The result will then say nothing about quantization.'
            )
        lines = [found.describe(f"in {lock.baseline}", f"in {name}") for found in confounds]
        paths = ", ".join(dict.fromkeys(found.path.replace("prompts", "tokenizer") for found in confounds))
        raise RefusedError(
            f'{at("arms", name)}: arm "{name}" differs from "{lock.baseline}" in more than vary allows'
            f"{listed(lines)}\n  Make them equal, or add to vary: {paths}. "
            "With several things varied, a result cannot be pinned on one."
        )


def _differences(base: ArmPin, arm: ArmPin) -> Iterator[Difference]:
    if arm.lineage and arm.lineage.status == "different":
        yield Difference("model", base.artifact.label, arm.lineage.evidence)
    if base.endpoint or arm.endpoint:
        yield from differences(_endpoint(base), _endpoint(arm), "endpoint")
    else:
        yield from _artifact_differences(base.artifact, arm.artifact)
        if None not in (dtypes := [_computes_in(pin) for pin in (base, arm)]):
            yield from differences(dtypes[0], dtypes[1], "config.dtype")
        yield from differences(_runtime(base.runtime), _runtime(arm.runtime), "runtime")
        if base.origin and arm.origin and (changed := list(differences(base.origin.packages, arm.origin.packages))):
            before, after = (", ".join(f"{found.path} {found[side]}" for found in changed) for side in (1, 2))
            yield Difference("runtime.packages", before, after)
    yield from differences(base.artifact.tokenizer, arm.artifact.tokenizer, "tokenizer")
    if arm.tokenizes_otherwise and base.artifact.tokenizer == arm.artifact.tokenizer:
        yield Difference("tokenizer", "one way to split the prompts", "another")
    # A repack without encoding/ is prompted by the same encoder; the prompt ids below would show otherwise.
    if base.artifact.encoding_files and arm.artifact.encoding_files:
        yield from differences(base.artifact.encoding_files, arm.artifact.encoding_files, "encoding.files")
    for section in ("encoding", "sampling", "capture", "mitigations"):
        yield from differences(getattr(base, section), getattr(arm, section), section)
    if case := next((case for case in base.prompts if base.prompts[case] != arm.prompts[case]), None):
        yield Difference("prompts", f"ids {base.prompts[case][:12]} for {case}", f"ids {arm.prompts[case][:12]}")


def _endpoint(pin: ArmPin) -> str | None:
    # What answers at a URL in one run need not be what answered in another.
    run = f"in run {pin.origin.run[:8]}" if pin.endpoint and pin.origin else None
    return " ".join(filter(None, (pin.endpoint, pin.served_model, run))) or None


def _artifact_differences(base: ArtifactPin, arm: ArtifactPin) -> Iterator[Difference]:
    one, other = ((pin.source_weights, pin.quantize, pin.config.get("quantization_config")) for pin in (base, arm))
    if one != other:
        yield Difference("artifact", base.label, arm.label)
    ours, theirs = architecture(base.config), architecture(arm.config)
    # A key that only one states may be at its default in the other: repacks trim their configs.
    for key in sorted(ours.keys() & theirs.keys()):
        yield from differences(ours[key], theirs[key], f"config.{key}")
    yield from differences(base.eos_token_ids, arm.eos_token_ids, "sampling.eos_token_ids")


def _computes_in(pin: ArmPin) -> str | None:
    """Where the engine takes it from the config."""
    stated = pin.artifact.config.get("dtype") or pin.artifact.config.get("torch_dtype")
    return stated if stated in ("float16", "bfloat16") and pin.runtime.flags.get("dtype", "auto") == "auto" else None


def _runtime(pin: RuntimePin) -> dict[str, Any]:
    fields = ("engine", "version", "python", "gpus", "gpu_type", "nodes", "env")
    flags = {
        name: flag_text(int(value) if isinstance(value, float) and value.is_integer() else value)
        for name, value in pin.flags.items()
    }
    return {field: getattr(pin, field) for field in fields} | {"flags": flags}
