"""Load a checkpoint with transformers. Quantized weights are expanded, and keep their rounding error."""

from typing import Any

import torch
from compressed_tensors.compressors import decompress_module
from transformers import AttentionInterface, AutoModelForCausalLM

from . import attention


class PackedLinear(torch.nn.Module):
    """A linear layer whose weights oneDNN lays out once instead of on every call."""

    def __init__(self, linear: Any) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 16)
        self._bias = linear.bias

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return torch.ops.mkldnn._linear_pointwise(hidden, self._weight, self._bias, "none", [], "")


def load(model_config: Any) -> Any:
    if model_config.get_sliding_window() is not None:
        raise ValueError("abtest's CPU worker has no sliding-window attention")
    AttentionInterface.register(attention.NAME, attention.paged_attention)
    model, loading = AutoModelForCausalLM.from_pretrained(
        model_config.model,
        config=model_config.hf_config,
        dtype=model_config.dtype,
        attn_implementation=attention.NAME,
        output_loading_info=True,
    )
    # transformers would fill these at random and carry on, which would pass for a model that generates badly.
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(f"the checkpoint lacks {len(missing)} tensors that its config calls for: {missing[:3]}")
    if model_config.quantization:
        _expand(model, model_config.dtype)
    if model_config.dtype in (torch.bfloat16, torch.float32) and torch.backends.mkldnn.is_available():
        for parent in list(model.modules()):
            for name, child in parent.named_children():
                if type(child) is torch.nn.Linear:
                    setattr(parent, name, PackedLinear(child))
    return model


def _expand(model: Any, dtype: Any) -> None:
    # Module by module: transformers' own dequantize option applies the first config group to every layer.
    model.hf_quantizer.compressor.remove_decompression_hook(model)
    for module in list(model.modules()):
        if scheme := getattr(module, "quantization_scheme", None):
            if scheme.input_activations or scheme.output_activations:
                raise ValueError("abtest's CPU worker cannot quantize activations")
            decompress_module(module, leave_decompressed=False)
            module.to(dtype)
