"""vLLM's CPU sampler, with torch in place of the two C++ operators that the wheel lacks."""

from typing import Any

import numpy as np
import torch
from vllm.v1.sample.ops.topk_topp_sampler import apply_top_k_top_p_pytorch
from vllm.v1.worker.cpu import sampler


def _gumbel_sample(
    logits: torch.Tensor,
    slots: torch.Tensor,
    temperatures: torch.Tensor,
    seeds: torch.Tensor,
    positions: torch.Tensor,
    **unused: Any,
) -> torch.Tensor:
    """The noise depends on seed and position alone, so arms that share a seed make like choices."""
    uniform = np.empty(tuple(logits.shape), np.float32)
    for row, seed, position in zip(uniform, seeds[slots].tolist(), positions.tolist(), strict=True):
        np.random.default_rng([seed % 2**64, position]).random(dtype=np.float32, out=row)
    exponential = torch.from_numpy(uniform).clamp_(min=2.0**-25).neg_().log1p_().neg_()
    is_random = temperatures[slots, None] > 0
    return exponential.log_().mul_(is_random).neg_().add_(logits).argmax(dim=1)


def make_sampler(config: Any, requests: Any) -> Any:
    sampler.gumbel_sample = _gumbel_sample
    sampler.apply_top_k_top_p = apply_top_k_top_p_pytorch
    return sampler.CPUSampler(
        config,
        requests.max_num_reqs,
        requests.vocab_size,
        requests.device,
        requests,
        config.model_config.logprobs_mode,
    )
