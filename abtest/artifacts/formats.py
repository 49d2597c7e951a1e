"""A checkpoint's real number formats. Its config misleads: V4-Flash says fp8 while its experts are FP4."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from abtest.artifacts.quantize import scheme_for
from abtest.artifacts.tensors import FLOATS, TensorInfo

_WEIGHT_LEAVES = ("weight", "weight_packed", "qweight")
_SCALE_LEAVES = ("scale", "weight_scale", "weight_scale_inv", "scales")
_PARTS = {
    "draft": r"(^|\.)mtp\.",
    "shared_experts": r"\.shared_experts?\.",
    "experts": r"\.experts\.",
    "attention": r"\.(self_)?attn\.",
    "mlp": r"\.(mlp|ffn)\.(?!gate\.)",
}
_FLOAT_NAMES = {"BF16": "bf16", "F16": "fp16", "F32": "fp32", "F64": "fp64"}


def formats(tensors: Mapping[str, TensorInfo], recipe: str | None = None) -> dict[str, str]:
    """For each part of the model, the formats of its matrices, as they are or as `recipe` will make them."""
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    part_of = re.compile("|".join(f"(?=.*?(?P<{part}>{pattern}))" for part, pattern in _PARTS.items()))
    for name, tensor in tensors.items():
        module, _, leaf = name.rpartition(".")
        if leaf in _WEIGHT_LEAVES and len(tensor.shape) > 1:
            part = part_of.match(name)
            scheme = scheme_for(recipe, name) if recipe else None
            format = scheme.name if scheme else _format(tensor, _scale(module, tensors))
            sizes[(part and part.lastgroup) or "other"][format] += tensor.size
    return {
        part: "+".join(format for format, size in counts.most_common() if size > counts.total() / 5)
        for part, counts in sorted(sizes.items())
    }


def weight_bytes(tensors: Mapping[str, TensorInfo], recipe: str | None = None) -> int:
    schemes = ((tensor, scheme_for(recipe, name) if recipe else None) for name, tensor in tensors.items())
    return sum(int(tensor.elements * scheme.bits / 8) if scheme else tensor.size for tensor, scheme in schemes)


def is_unquantized(name: str, tensors: Mapping[str, TensorInfo]) -> bool:
    module, _, leaf = name.rpartition(".")
    if tensors[name].dtype not in FLOATS:
        return False
    # A module with a quantized weight owns its scales and zero points; hc_attn_scale has no such owner.
    weights = (tensors.get(f"{module}.{weight}") for weight in _WEIGHT_LEAVES)
    return leaf == "bias" or all(weight is None or weight.dtype in FLOATS for weight in weights)


def _scale(module: str, tensors: Mapping[str, TensorInfo]) -> TensorInfo | None:
    return next(filter(None, (tensors.get(f"{module}.{leaf}") for leaf in _SCALE_LEAVES)), None)


def _format(weight: TensorInfo, scale: TensorInfo | None) -> str:
    if weight.dtype in _FLOAT_NAMES:
        return _FLOAT_NAMES[weight.dtype]
    if weight.dtype.startswith("F8_"):
        return "fp8"
    if weight.dtype == "I32":
        return "packed-int"
    if scale is not None and scale.elements:
        bytes_per_scale = weight.size / scale.elements
        if scale.dtype in ("F8_E8M0", "U8") and bytes_per_scale == 16:
            return "mxfp4"
        if scale.dtype == "F8_E4M3" and bytes_per_scale == 8:
            return "nvfp4"
    return "int8" if weight.dtype == "I8" else weight.dtype.lower()
