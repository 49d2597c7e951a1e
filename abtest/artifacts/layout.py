"""What an engine has to know of a checkpoint to read it right. Engines go by its config, which may say otherwise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from abtest.artifacts.tensors import FLOATS, TensorInfo


@dataclass(frozen=True)
class Layout:
    config: Mapping[str, Any]
    formats: Mapping[str, str]
    tensors: Mapping[str, TensorInfo]

    @property
    def is_v4(self) -> bool:
        return "DeepseekV4ForCausalLM" in (self.config.get("architectures") or [])

    @property
    def quantization(self) -> dict[str, Any]:
        return self.config.get("quantization_config") or {}

    @property
    def v4_experts(self) -> str | None:
        """Their format."""
        return self.formats.get("experts") if self.is_v4 else None

    @property
    def has_e8m0_expert_scales(self) -> bool:
        return any(tensor.dtype == "F8_E8M0" and ".experts." in name for name, tensor in self.tensors.items())

    @property
    def unquantized_wo_a(self) -> list[str]:
        """The attention output projections that are stored as floats, though the config makes them FP8."""
        if not self.is_v4 or self.quantization.get("quant_method") != "fp8" or "wo_a" in str(self.quantization):
            return []
        weights = (name for name, tensor in self.tensors.items() if tensor.dtype in FLOATS)
        return sorted(name.removesuffix(".weight") for name in weights if name.endswith(".wo_a.weight"))
