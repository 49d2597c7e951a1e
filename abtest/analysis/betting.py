"""A bound on a mean that holds at every look, by betting against it. docs/statistics.md gives the argument."""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# The share of its wealth that each bettor can lose on one block.
_STAKES = np.array([0.999, 0.7, 0.45, 0.28, 0.16, 0.09, 0.04, 0.015])


@dataclass(frozen=True)
class Table:
    """Bettors who bet on the means of blocks of one size."""

    block: int
    lanes: int
    """A burst touches at most this many blocks in a row, so each block counts for that much less."""
    log_wealth: Floats
    """What each bettor starts with."""

    def log_gains(self, sums: Floats, sizes: Floats | int, mean: float) -> Floats:
        """For each bettor and block, the log of what the block does to wealth bet on "the mean is higher"."""
        returns: Floats = _STAKES[:, None] * (sums - mean * sizes) / (self.block * (1 + mean))
        return np.log1p(returns) / self.lanes


@cache
def tables(span: int) -> tuple[Table, ...]:
    """For bursts as long as `span`. Short blocks settle clean data soonest, and long ones average out noise."""
    shares = {1: 1.0} if span == 1 else {math.ceil(span / 4): 0.6, span: 0.4}
    # Against bursts there are few blocks to bet on, and only the boldest bettor gets far.
    boldest = 0.3 if span < 4 else 0.65
    wealth = np.array([boldest] + [(1 - boldest) / (len(_STAKES) - 1)] * (len(_STAKES) - 1))
    return tuple(Table(block, math.ceil((span - 1) / block) + 1, np.log(share * wealth)) for block, share in shares.items())


@dataclass(frozen=True)
class _Blocks:
    table: Table
    sums: Floats
    sizes: Floats
    counts: Floats
    """How many blocks have that sum and size. Their order does not matter to constant stakes."""

    @classmethod
    def of(cls, values: NDArray[np.int8], table: Table) -> "_Blocks":
        whole, rest = divmod(len(values), table.block)
        blocks = values[: len(values) - rest].reshape(whole, table.block)
        sums, counts = np.unique(blocks.sum(axis=1), return_counts=True)
        return cls(
            table,
            np.append(sums, values[len(values) - rest :].sum()).astype(float),
            np.append(np.full(len(sums), table.block), rest).astype(float),
            np.append(counts, 1).astype(float),
        )

    def log_wealth(self, mean: float) -> Floats:
        return self.table.log_wealth + self.table.log_gains(self.sums, self.sizes, mean) @ self.counts


@dataclass(frozen=True)
class Bets:
    _blocks: tuple[_Blocks, ...]

    @classmethod
    def on(cls, values: NDArray[np.int8], span: int) -> "Bets":
        """Values in [-1, 1]. Those fewer than `span` places apart may depend on each other in any way."""
        return cls(tuple(_Blocks.of(values, table) for table in tables(span)))

    def times(self, factor: float) -> "Bets":
        """As if `factor` times as many values had come out alike."""
        return Bets(tuple(replace(blocks, counts=blocks.counts * factor) for blocks in self._blocks))

    def mean_exceeds(self, mean: float, alpha: float) -> bool:
        wealth = np.concatenate([blocks.log_wealth(mean) for blocks in self._blocks])
        return bool(np.logaddexp.reduce(wealth) >= -math.log(alpha))

    def lower_bound(self, alpha: float) -> float:
        low, high = -1.0, 1.0
        for _ in range(36):
            middle = (low + high) / 2
            low, high = (middle, high) if self.mean_exceeds(middle, alpha) else (low, middle)
        return low
