"""vLLM's CPU sampler, with torch in place of the two C++ operators that the wheel lacks."""

from functools import cache
from hashlib import blake2b
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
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
    noise, size = _noise(), logits.shape[1]
    tokens = []
    rows = zip(
        logits.float().numpy(), *(each.tolist() for each in (temperatures[slots], seeds[slots], positions)), strict=True
    )
    for row, temperature, seed, position in rows:
        start = int.from_bytes(blake2b(f"{seed}/{position}".encode(), digest_size=8).digest()) % (len(noise) - size)
        tokens.append(int((row + noise[start : start + size] if temperature else row).argmax()))
    return torch.tensor(tokens)


@cache
def _noise() -> NDArray[np.float32]:
    """Drawing anew for every token would take a quarter of each step, so each takes a stretch of this."""
    return np.random.default_rng(0).gumbel(size=2**22).astype(np.float32)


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
