"""Tells vLLM to use our worker, and which requests that worker cannot serve."""

from typing import Any

import torch
from vllm.exceptions import VLLMValidationError
from vllm.platforms.cpu import CpuPlatform

# vLLM's CPU default of 64 would recompute up to 63 cached prompt tokens for every request.
_BLOCK_SIZE = 16


class TorchCpuPlatform(CpuPlatform):
    @property
    def supported_dtypes(self) -> list[Any]:
        # Without bf16 matrix kernels, a bf16 batch is five times slower than float32.
        has_bf16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return [torch.bfloat16, torch.float32] if has_bf16 else [torch.float32]

    @classmethod
    def import_kernels(cls) -> None:
        """The wheel on PyPI has none for the CPU."""

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        return True

    @classmethod
    def check_and_update_config(cls, config: Any) -> None:
        if config.cache_config.cache_dtype != "auto":
            raise ValueError("abtest's CPU worker keeps the KV cache in the model's dtype: drop kv-cache-dtype")
        if config.speculative_config or config.parallel_config.world_size > 1:
            raise ValueError("abtest's CPU worker has no speculative decoding and no model parallelism")
        if config.parallel_config.worker_cls == "auto":
            config.parallel_config.worker_cls = "abtest_cpu.worker.Worker"
        config.scheduler_config.async_scheduling = False
        if not config.cache_config.user_specified_block_size:
            config.cache_config.block_size = _BLOCK_SIZE

    @classmethod
    def validate_request(cls, processed_inputs: Any, params: Any) -> None:
        """These would reach a missing C++ operator, and take the engine down with them."""
        if params.logit_bias or params.allowed_token_ids or params.min_tokens:
            raise VLLMValidationError("abtest's CPU worker has no logit_bias, allowed_token_ids or min_tokens")
        if params.prompt_logprobs is not None:
            raise VLLMValidationError("abtest's CPU worker has no prompt_logprobs")
