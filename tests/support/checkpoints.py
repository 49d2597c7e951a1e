"""Tiny checkpoints, with a byte-level tokenizer that has DeepSeek's control tokens."""

import json
import re

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from abtest.dsml.stand_in import CONTROL_TOKENS, tokenizer_json

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "max_position_embeddings": 100_000,
    "rope_theta": 10_000,
    "eos_token_id": 257,
}


def token_ids(text):
    pieces = re.split("(｜DSML｜|</think>)", text)
    return [
        id
        for piece in pieces
        for id in ([256 + CONTROL_TOKENS.index(piece)] if piece in CONTROL_TOKENS else piece.encode())
    ]


def weights(seed=0, dtype=ml_dtypes.bfloat16):
    shapes = {"model.embed_tokens.weight": (264, 64), "model.norm.weight": (64,)}
    for layer in range(2):
        prefix = f"model.layers.{layer}"
        shapes |= {f"{prefix}.self_attn.{name}_proj.weight": (64, 64) for name in "qkvo"}
        shapes |= {f"{prefix}.mlp.{name}_proj.weight": (96, 64) for name in ("gate", "up")}
        shapes |= {f"{prefix}.mlp.down_proj.weight": (64, 96), f"{prefix}.input_layernorm.weight": (64,)}
    random = np.random.default_rng(seed)
    return {name: random.normal(size=shape).astype(np.float32).astype(dtype) for name, shape in shapes.items()}


def write_checkpoint(folder, tensors=None, **files):
    """`files` are by name, with __ for / and _json or _py for the ending. JSON values are merged over the defaults."""
    folder.mkdir(parents=True)
    save_file(weights() if tensors is None else tensors, folder / "model.safetensors")
    defaults = {"config_json": CONFIG, "tokenizer_json": tokenizer_json()}
    for key, content in (defaults | files).items():
        path = folder / ".".join(key.replace("__", "/").rsplit("_", 1))
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(defaults.get(key, {}) | content))
    return folder


def text_of(ids):
    return b"".join(bytes([id]) if id < 256 else CONTROL_TOKENS[id - 256].encode() for id in ids).decode()
