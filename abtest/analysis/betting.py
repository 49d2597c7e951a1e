"""A bound on a mean that holds at every look, by betting against it. docs/statistics.md gives the argument."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The share of its wealth that each bettor can lose on one block.
STAKES = np.array([0.999, 0.7, 0.45, 0.28, 0.16, 0.09, 0.04, 0.015])
# Where the two ways to allow for bursts meet.
_LARGE_GAIN = 1.144


def log_weights(span: int) -> Floats:
    """Long blocks rarely swing far, so there the boldest bettor starts with most of the money."""
    boldest = 0.3 if span < 4 else 0.65
    others = len(STAKES) - 1
    return np.array([math.log(boldest), *[math.log((1 - boldest) / others)] * others])


def log_gains(sums: Floats, sizes: Floats | int, span: int, mean: float) -> Floats:
    """For each bettor and block, the log of what the block does to wealth bet on "the mean is higher"."""
    returns: Floats = STAKES[:, None] * (sums - mean * sizes) / (span * (1 + mean))
    drag: Floats = returns - np.log1p(returns)
    # A burst that falls across two blocks shows as little as half of its variance, so variance is charged twice.
    # A large gain is instead shared with the next block, which that charge would wipe out.
    return returns - drag if span == 1 else np.where(returns > _LARGE_GAIN, (returns - drag) / 2, returns - 2 * drag)


@dataclass(frozen=True)
class Blocks:
    """Values in [-1, 1], summed in consecutive blocks. Within a block they may depend on each other in any way."""

    span: int
    sums: Floats
    sizes: Floats
    counts: Floats
    """How many blocks have that sum and size. Their order does not matter to constant stakes."""

    @classmethod
    def of(cls, values: NDArray[np.int8], span: int) -> "Blocks":
        whole, rest = divmod(len(values), span)
        sums, counts = np.unique(values[: whole * span].reshape(whole, span).sum(axis=1), return_counts=True)
        return cls(
            span,
            np.append(sums, values[whole * span :].sum()).astype(float),
            np.append(np.full(len(sums), span), rest).astype(float),
            np.append(counts, 1).astype(float),
        )

    def times(self, factor: float) -> "Blocks":
        """As if `factor` times as many values had come out alike."""
        return Blocks(self.span, self.sums, self.sizes, self.counts * factor)

    def mean_exceeds(self, mean: float, alpha: float) -> bool:
        wealth = log_weights(self.span) + log_gains(self.sums, self.sizes, self.span, mean) @ self.counts
        return bool(np.logaddexp.reduce(wealth) >= -np.log(alpha))

    def lower_bound(self, alpha: float) -> float:
        low, high = -1.0, 1.0
        for _ in range(36):
            middle = (low + high) / 2
            low, high = (middle, high) if self.mean_exceeds(middle, alpha) else (low, middle)
        return low
