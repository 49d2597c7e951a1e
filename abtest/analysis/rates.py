"""One arm's validity under one load, and how it moves within the load."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.betting import Blocks
from abtest.analysis.verdict import ERROR, INVALID, VALID, Outcomes, finished_prefix

_PERMUTATIONS = 2000
_MOST_BLOCKS = 200
# One burst can touch two blocks, so a side of two could be nothing more.
_FEWEST_BLOCKS_A_SIDE = 3


def validity_interval(outcomes: Outcomes, span: int, alpha: float) -> tuple[float, float]:
    """Each bound is wrong with chance at most `alpha`, and counts the errors against itself."""
    ended = outcomes[: finished_prefix(outcomes)]

    def at_least(happened: NDArray[np.bool_]) -> float:
        return (Blocks.of(2 * happened.astype(np.int8) - 1, span).lower_bound(alpha) + 1) / 2

    return at_least(ended == VALID), 1 - at_least(ended >= INVALID)


def onset(in_order: Outcomes, span: int, alpha: float) -> int | None:
    """The position from which failures are commoner than before, if more so than shuffling whole blocks explains."""
    failed = (in_order >= INVALID).astype(float)
    size = max(span, -(-len(failed) // _MOST_BLOCKS))
    count = len(failed) // size
    if count < 2 * _FEWEST_BLOCKS_A_SIDE or not failed.any():
        return None
    blocks = failed[: count * size].reshape(count, size).mean(axis=1)
    inner = slice(_FEWEST_BLOCKS_A_SIDE - 1, count - _FEWEST_BLOCKS_A_SIDE)
    shuffled = np.random.default_rng(0).permuted(np.tile(blocks, (_PERMUTATIONS, 1)), axis=1)
    as_extreme = np.sum(_rise(shuffled)[:, inner].max(axis=1) >= _rise(blocks)[inner].max() - 1e-12)
    if (as_extreme + 1) / (_PERMUTATIONS + 1) > alpha:
        return None
    # Within a block of where the test looked. At the very edge, one odd trial would outweigh the real change.
    edge = (_FEWEST_BLOCKS_A_SIDE - 1) * size
    return edge + int(_rise(failed)[edge - 1 : len(failed) - edge].argmax())


def _rise(values: NDArray[Any]) -> NDArray[Any]:
    """For each place to split, how far the mean after it is above the mean before, in standard errors."""
    count = values.shape[-1]
    before = np.arange(1, count)
    shortfall = -np.cumsum(values - values.mean(axis=-1, keepdims=True), axis=-1)[..., :-1]
    scaled: NDArray[Any] = shortfall / np.sqrt(before * (count - before) / count)
    return scaled


def got_worse(before: Outcomes, after: Outcomes, alpha: float) -> bool:
    """Exact, for the same serial trials run twice."""
    from scipy.special import bdtr

    count = min(finished_prefix(before), finished_prefix(after))
    before, after = before[:count], after[:count]
    lost, gained = np.sum((before == VALID) & (after >= INVALID)), np.sum((before >= ERROR) & (after == VALID))
    return bool(lost and bdtr(gained, lost + gained, 0.5) <= alpha)
