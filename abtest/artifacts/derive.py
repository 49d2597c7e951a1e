"""Derive a quantized checkpoint from its source, once for each node."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

import msgspec
from filelock import FileLock
from safetensors.numpy import save_file

from abtest.artifacts.checkpoint import Checkpoint, LocalCheckpoint, is_weights, verify
from abtest.artifacts.quantize import Tensor, quantization_config, scheme_for
from abtest.artifacts.tensors import FLOATS, TensorInfo, read_headers, read_values
from abtest.environments.cache import cache_folder, digest
from abtest.errors import InputError
from abtest.files import write_atomically

# Raise it whenever the derived bytes change.
_QUANTIZER_VERSION = 1
_INDEX = "model.safetensors.index.json"


def check_derivable(source: Checkpoint, tensors: Mapping[str, TensorInfo], recipe: str) -> None:
    if "quantization_config" in source.json("config.json") or any(t.dtype not in FLOATS for t in tensors.values()):
        raise InputError(f"{source.name} is already quantized; quantize needs a bf16, fp16 or fp32 source")
    if not any(scheme_for(recipe, name) for name in tensors) or any(".experts." in name for name in tensors):
        raise InputError(f"cannot quantize {source.name}: only dense models with Llama's layer names are supported")


def derive(source: Checkpoint, source_hashes: Mapping[str, str], recipe: str) -> tuple[Path, dict[str, str]]:
    """The derived folder, and the hashes that its files had when they were written."""
    folder = cache_folder("derived") / f"{recipe}-{digest([source_hashes, recipe, _QUANTIZER_VERSION])[:16]}"
    manifest = folder / ".hashes"
    with FileLock(folder.with_suffix(".lock")):
        if not manifest.exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            local = LocalCheckpoint(source.folder())
            verify(local, source_hashes)
            _write(local, recipe, folder)
            derived = LocalCheckpoint(folder)
            write_atomically(manifest, msgspec.json.encode(derived.hashes(list(derived.sizes))))
    return folder, msgspec.json.decode(manifest.read_bytes(), type=dict[str, str])


def _write(source: Checkpoint, recipe: str, folder: Path) -> None:
    tensors = read_headers(source)
    weight_map: dict[str, str] = {}
    for file in source.weight_files:
        shard: dict[str, Tensor] = {}
        for name, tensor in tensors.items():
            if tensor.file == file:
                shard |= _converted(name, read_values(source, tensor, 0, tensor.elements).reshape(tensor.shape), recipe)
        save_file(shard, folder / file, metadata={"format": "pt"})
        (folder / file).chmod(0o644)
        weight_map |= dict.fromkeys(shard, file)
    # Copied, not saved anew: the tokenizer must stay the source's, byte for byte.
    for name in source.sizes:
        if not is_weights(name):
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(source.path(name), folder / name)
    config = source.json("config.json") | {"quantization_config": quantization_config(recipe)}
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    if _INDEX in source.sizes:
        (folder / _INDEX).write_text(json.dumps({"metadata": {}, "weight_map": weight_map}, indent=2, sort_keys=True))


def _converted(name: str, values: Tensor, recipe: str) -> dict[str, Tensor]:
    scheme = scheme_for(recipe, name)
    if scheme is None:
        return {name: values}
    try:
        return {name.removesuffix("weight") + leaf: part for leaf, part in scheme.convert(values).items()}
    except ValueError as error:
        raise InputError(f"cannot quantize {name}: {error}") from None
