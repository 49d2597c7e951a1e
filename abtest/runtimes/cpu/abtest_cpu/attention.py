"""Attention over vLLM's paged KV cache, as a transformers attention function.

A step's tokens travel as one flat sequence, which is cut into tiles. A tile reads the blocks that all its tokens share
once, and then each token's own, so a prefix shared through the prefix cache costs little.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

NAME = "abtest_paged"


@dataclass(frozen=True)
class Span:
    """The positions that one request computes in this step, and the blocks that hold its sequence."""

    positions: NDArray[np.int64]
    blocks: NDArray[np.int64]


@dataclass(frozen=True)
class Tile:
    rows: slice
    shared: torch.Tensor
    own: torch.Tensor
    """The same number of blocks for each token, one token after another."""
    mask: torch.Tensor


class PagedStep:
    """Where a step's keys and values go, and what each of its tokens may read. All layers share it."""

    def __init__(self, cache: torch.Tensor, spans: list[Span]) -> None:
        self.cache = cache  # [layer, key or value, head, block, offset, channel]
        size = cache.shape[4]
        slots = [span.blocks[span.positions // size] * size + span.positions % size for span in spans]
        self.slots = torch.from_numpy(np.concatenate(slots))
        self.tiles: list[Tile] = []
        row = 0
        for group in _groups(spans):
            positions = np.concatenate([span.positions for span in group])
            width = max(len(span.blocks) for span in group)
            # What pads a short request lies after its position, and so is masked.
            table = np.stack([np.resize(span.blocks, width) for span in group])
            shared = int(np.cumprod((table == table[0]).all(axis=0)).sum())
            visible = torch.from_numpy(np.arange(width * size) <= positions[:, None, None])
            mask = torch.where(visible, 0.0, -torch.inf).to(cache.dtype)
            common, own = (torch.from_numpy(part.ravel()) for part in (table[0, :shared], table[:, shared:]))
            self.tiles.append(Tile(slice(row, row := row + len(positions)), common, own, mask))


def _groups(spans: list[Span]) -> Iterator[list[Span]]:
    """Each prefill by itself, and neighbours that decode together."""
    for decodes, group in groupby(spans, key=lambda span: len(span.positions) == 1):
        alike = list(group)
        yield from [alike] if decodes else ([span] for span in alike)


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
    # [key head, token, query head of that key head, channel]
    queries = (query[0] * scaling).unflatten(0, (key_heads, -1)).transpose(1, 2).contiguous()
    by_block = cache.view(2 * key_heads, cache.shape[2], -1)
    output = torch.cat([_attend(queries[:, tile.rows], by_block, tile) for tile in step.tiles], dim=1)
    return output.transpose(0, 1).flatten(1, 2)[None], None


def _attend(queries: torch.Tensor, by_block: torch.Tensor, tile: Tile) -> torch.Tensor:
    """In bf16 this is several times as fast as torch's fused CPU attention."""
    heads, tokens, _, channels = queries.shape
    # Each part is read by all tokens at once, or by each by itself.
    parts = [
        (by_block.index_select(1, blocks).view(2, heads * readers, -1, channels), heads * readers)
        for blocks, readers in ((tile.shared, 1), (tile.own, tokens))
        if len(blocks)
    ]
    scores = [
        torch.bmm(queries.reshape(batch, -1, channels), keys.mT).view(*queries.shape[:3], -1)
        for (keys, _), batch in parts
    ]
    weights = torch.cat(scores, dim=-1).add_(tile.mask).softmax(-1).split([part.shape[-1] for part in scores], dim=-1)
    first, *rest = (
        torch.bmm(weight.reshape(batch, -1, values.shape[1]), values).view(queries.shape)
        for weight, ((_, values), batch) in zip(weights, parts, strict=True)
    )
    return sum(rest, first)
