"""Data-free, round-to-nearest quantization into the compressed-tensors layout.

It runs on numpy, so a lock can pin the derived bytes before any engine is installed.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensor = NDArray[Any]

MX_GROUP = 32
_ATTENTION = r".*self_attn\.[qkvo]_proj$"
_MLP = r".*mlp\.(gate|up|down)_proj$"


def _to_fp8(weight: Tensor) -> dict[str, Tensor]:
    import ml_dtypes

    largest = float(ml_dtypes.finfo(ml_dtypes.float8_e4m3fn).max)
    values = weight.astype(np.float32)
    scale = (np.abs(values).max(axis=1, keepdims=True) / largest).astype(weight.dtype)
    scale[scale == 0] = 1
    scaled = np.clip(values / scale.astype(np.float32), -largest, largest)
    return {"weight": scaled.astype(ml_dtypes.float8_e4m3fn), "weight_scale": scale}


def _to_mxfp4(weight: Tensor) -> dict[str, Tensor]:
    import ml_dtypes

    rows, columns = weight.shape
    if columns % MX_GROUP:
        raise ValueError(f"its {columns} columns are no multiple of MXFP4's group of {MX_GROUP}")
    groups = weight.astype(np.float32).reshape(rows, -1, MX_GROUP)
    # The group's largest value, rounded to FP4's one mantissa bit, lands on 4 or 6: FP4's top binade.
    mantissa, exponent = np.frexp(np.abs(groups).max(axis=2))
    shift = np.clip(exponent - 3 + (mantissa >= 0.875), -127, 127)
    scaled = np.clip(np.ldexp(groups, -shift[..., None]), -6, 6)
    codes = scaled.astype(ml_dtypes.float4_e2m1fn).view(np.uint8).reshape(rows, columns)
    return {
        "weight_packed": codes[:, ::2] | codes[:, 1::2] << 4,
        "weight_scale": (shift + 127).astype(np.uint8),
    }


@dataclass(frozen=True)
class Scheme:
    name: str
    bits: float
    """For each weight, with its share of the scale."""
    storage: str
    weights: dict[str, Any]
    convert: Callable[[Tensor], dict[str, Tensor]]


_FP8 = Scheme("fp8", 8, "naive-quantized", {"num_bits": 8, "strategy": "channel"}, _to_fp8)
_MXFP4 = Scheme(
    "mxfp4",
    4.25,
    "mxfp4-pack-quantized",
    {"num_bits": 4, "strategy": "group", "group_size": MX_GROUP, "scale_dtype": "torch.uint8"},
    _to_mxfp4,
)

# mxfp4 follows V4-Flash: four bits for the feed-forward weights, FP8 for attention.
RECIPES = {"fp8": {_ATTENTION: _FP8, _MLP: _FP8}, "mxfp4": {_ATTENTION: _FP8, _MLP: _MXFP4}}


def scheme_for(recipe: str, tensor_name: str) -> Scheme | None:
    module, _, leaf = tensor_name.rpartition(".")
    matching = (scheme for target, scheme in RECIPES[recipe].items() if re.match(target, module))
    return next(matching, None) if leaf == "weight" else None


def quantization_config(recipe: str) -> dict[str, Any]:
    storages = {scheme.storage for scheme in RECIPES[recipe].values()}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": storages.pop() if len(storages) == 1 else "mixed-precision",
        "ignore": ["lm_head"],
        "config_groups": {
            f"group_{number}": {
                "targets": [f"re:{target}"],
                "format": scheme.storage,
                "weights": {"type": "float", "symmetric": True, "dynamic": False, **scheme.weights},
                "input_activations": None,
                "output_activations": None,
            }
            for number, (target, scheme) in enumerate(RECIPES[recipe].items())
        },
    }
