"""What a checkpoint's small files do, apart from how they are written."""

import ast
from typing import Any

from abtest.artifacts.checkpoint import Checkpoint
from abtest.environments.cache import digest
from abtest.errors import InputError

ENCODER_FILE = "encoding/encoding_dsv4.py"

# These record where a file came from, belong to its number format, or concern only training and drafting.
_NO_EFFECT = (
    *("_", "transformers", "architectures", "model_type", "auto_map", "use_cache", "pretraining_tp"),
    *("quantization_config", "compression_config", "expert_dtype", "torch_dtype", "dtype"),
    *("initializer_range", "attention_dropout", "num_nextn_predict_layers", "dspark_"),
    *("bos_token_id", "eos_token_id", "pad_token_id"),
)
_SAMPLING_KEYS = ("temperature", "top_p", "top_k", "min_p", "repetition_penalty")


def architecture(config: dict[str, Any]) -> dict[str, Any]:
    """The settings that change what the model computes, under one spelling."""
    settings = {key: value for key, value in config.items() if not key.startswith(_NO_EFFECT)}
    rope: dict[str, Any] = {}
    for key in ("rope_scaling", "rope_parameters"):
        rope |= value if isinstance(value := settings.pop(key, None), dict) else {}
    settings["rope_type"] = rope.pop("rope_type", None) or rope.pop("type", None) or "default"
    settings |= {f"rope_{key.removeprefix('rope_')}": value for key, value in rope.items()}
    # Per-layer lists go on into the draft layers.
    layers = config.get("num_hidden_layers")
    return {
        key: value[:layers] if isinstance(value, list) and isinstance(layers, int) else value
        for key, value in sorted(settings.items())
    }


def sampling_defaults(generation_config: dict[str, Any]) -> dict[str, Any]:
    defaults = {key: generation_config.get(key) for key in _SAMPLING_KEYS}
    defaults["max_tokens"] = generation_config.get("max_new_tokens")
    return {key: value for key, value in defaults.items() if value is not None}


def eos_token_ids(*configs: dict[str, Any]) -> list[int]:
    stated = [config.get("eos_token_id") for config in configs]
    ids = [id for value in stated for id in (value if isinstance(value, list) else [value])]
    return sorted({id for id in ids if isinstance(id, int)})


def encoder_effect(checkpoint: Checkpoint) -> str | None:
    """A hash of the code under encoding/, without its comments, docstrings and layout. None of it is run."""
    names = [name for name in sorted(checkpoint.sizes) if name.startswith("encoding/")]
    return digest([_code(checkpoint, name) for name in names]) if names else None


def _code(checkpoint: Checkpoint, name: str) -> list[str]:
    try:
        tree = ast.parse(checkpoint.path(name).read_bytes())
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"{checkpoint.name}/{name} is not valid Python: {error}") from None
    return _outline(tree)


def _outline(node: Any) -> list[str]:
    # Not ast.dump, whose text differs between Python versions, as a lock's hashes must not.
    if isinstance(node, list):
        return [part for item in node for part in _outline(item)]
    if not isinstance(node, ast.AST):
        return [] if node is None else [ascii(node)]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return []
    return [
        type(node).__name__,
        *(part for _, field in ast.iter_fields(node) for part in _outline(field)),
        ")",
    ]


def has_preview_efforts(checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint's encoder is the V4 preview's, in which each effort name means one level less."""
    return ENCODER_FILE in checkpoint.sizes and b"Beyond maximum" not in checkpoint.path(ENCODER_FILE).read_bytes()
