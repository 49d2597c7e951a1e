"""Attention over vLLM's paged KV cache, as a transformers attention function.

A step's tokens travel as one flat sequence. Its requests are grouped into tiles, and a tile gathers each
distinct block once, so a prefix shared through the prefix cache is read once for the whole tile.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

NAME = "abtest_paged"
_REQUESTS_PER_TILE = 16


@dataclass(frozen=True)
class Span:
    """The positions that one request computes in this step, and the blocks that hold its sequence."""

    positions: NDArray[np.int64]
    blocks: NDArray[np.int64]


@dataclass(frozen=True)
class Tile:
    rows: slice
    blocks: torch.Tensor
    mask: torch.Tensor


class PagedStep:
    """Where a step's keys and values go, and what each of its tokens may read. All layers share it."""

    def __init__(self, cache: torch.Tensor, spans: list[Span], queries_per_key: int) -> None:
        self.cache = cache  # [layer, key or value, head, block, offset, channel]
        size = cache.shape[4]
        slots = [span.blocks[span.positions // size] * size + span.positions % size for span in spans]
        self.slots = torch.from_numpy(np.concatenate(slots))
        self.tiles: list[Tile] = []
        row = 0
        for first in range(0, len(spans), _REQUESTS_PER_TILE):
            blocks, visible = _visibility(spans[first : first + _REQUESTS_PER_TILE], size)
            mask = torch.where(torch.from_numpy(visible), 0.0, -torch.inf).to(cache.dtype)
            rows = slice(row, row + len(visible))
            self.tiles.append(Tile(rows, torch.from_numpy(blocks), mask.repeat(queries_per_key, 1)))
            row = rows.stop


def _visibility(spans: list[Span], block_size: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The tile's distinct blocks, and for each of its tokens which of their slots it attends to."""
    blocks = np.unique(np.concatenate([span.blocks for span in spans]))
    visible = []
    for span in spans:
        position_of_slot = np.full((len(blocks), block_size), np.iinfo(np.int64).max)
        own = np.arange(len(span.blocks) * block_size).reshape(-1, block_size)
        position_of_slot[np.searchsorted(blocks, span.blocks)] = own
        visible.append(position_of_slot.ravel() <= span.positions[:, None])
    return blocks, np.concatenate(visible)


def paged_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    scaling: float,
    step: PagedStep,
    **unused: Any,
) -> tuple[torch.Tensor, None]:
    cache = step.cache[module.layer_idx]
    _, key_heads, _, _, channels = cache.shape
    cache.view(2, key_heads, -1, channels)[:, :, step.slots] = torch.cat([key, value])
    by_block = cache.view(2 * key_heads, cache.shape[2], -1)
    outputs = []
    for tile in step.tiles:
        keys, values = by_block.index_select(1, tile.blocks).view(2, key_heads, -1, channels)
        queries = query[0, :, tile.rows].reshape(key_heads, -1, channels)
        # In bf16 this is more than twice as fast as torch's fused CPU attention.
        weights = torch.baddbmm(tile.mask, queries, keys.mT, alpha=scaling).softmax(-1)
        outputs.append((weights @ values).view(query.shape[1], -1, channels))
    return torch.cat(outputs, dim=1).transpose(0, 1)[None], None
