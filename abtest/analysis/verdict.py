"""From two arms' outcomes to an interval and a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.betting import Blocks

Verdict = Literal["worse", "better", "equivalent", "inconclusive"]
Outcomes = NDArray[np.int8]

PENDING, VALID, ERROR, INVALID = range(4)
"""A trial's outcome. Any number from INVALID up is invalid, and tells the finding."""

ERROR_RATE = 0.05
_LARGEST_EXTENSION = 10_000


def alpha_per_side(comparisons: int) -> float:
    return ERROR_RATE / (2 * max(comparisons, 1))


def finished_prefix(*arms: Outcomes) -> int:
    """Faults finish late, so a look at whatever has come back would flatter the arm."""
    pending = np.logical_or.reduce([outcomes == PENDING for outcomes in arms])
    return int(pending.argmax()) if pending.any() else len(pending)


@dataclass(frozen=True)
class _Side:
    """The evidence that one arm's validity, minus the other's, is above some value."""

    blocks: Blocks
    alpha: float
    launch_bound: float

    @classmethod
    def of(
        cls, one: Outcomes, other: Outcomes, span: int, alpha: float, launches: Sequence[tuple[int, int]]
    ) -> "_Side":
        # Every error goes against the claim: one's count as invalid, and the other's as valid.
        lead = (one == VALID).astype(np.int8) - ((other == VALID) | (other == ERROR))
        return cls(Blocks.of(lead, span), alpha, _launch_bound(lead, launches, alpha))

    def exceeds(self, value: float) -> bool:
        return self.launch_bound > value and self.blocks.mean_exceeds(value, self.alpha)

    def bound(self) -> float:
        return min(self.launch_bound, self.blocks.lower_bound(self.alpha))


def _launch_bound(lead: NDArray[np.int8], launches: Sequence[tuple[int, int]], alpha: float) -> float:
    """Student's bound over the launches' own differences. It is looked at once, when all have finished."""
    if len(launches) < 2:
        return 1.0
    if launches[-1][1] > len(lead):
        return -1.0
    from scipy.special import stdtrit

    means = np.array([lead[start:end].mean() for start, end in launches])
    spread = means.std(ddof=1) / math.sqrt(len(means))
    return max(-1.0, float(means.mean() + stdtrit(len(means) - 1, alpha) * spread))


@dataclass(frozen=True)
class Evidence:
    pairs: int
    _for_arm: _Side
    _for_baseline: _Side

    @classmethod
    def of(
        cls,
        baseline: Outcomes,
        arm: Outcomes,
        span: int,
        comparisons: int = 1,
        launches: Sequence[tuple[int, int]] = (),
    ) -> "Evidence":
        """Outcomes are in the planned order. `span` is the longest burst that the result must withstand."""
        pairs, alpha = finished_prefix(baseline, arm), alpha_per_side(comparisons)
        baseline, arm = baseline[:pairs], arm[:pairs]
        return cls(
            pairs,
            _Side.of(arm, baseline, span, alpha, launches),
            _Side.of(baseline, arm, span, alpha, launches),
        )

    def interval(self) -> tuple[float, float]:
        return self._for_arm.bound(), -self._for_baseline.bound()

    def passes_gate(self, margin: float) -> bool:
        return self._for_arm.exceeds(-margin)

    def fails_gate(self, margin: float) -> bool:
        """For good: the loss is shown to be more than the margin."""
        return self._for_baseline.exceeds(margin)

    def verdict(self, margin: float) -> Verdict:
        if self._for_arm.exceeds(-margin) and self._for_baseline.exceeds(-margin):
            return "equivalent"
        if self._for_baseline.exceeds(0):
            return "worse"
        return "better" if self._for_arm.exceeds(0) else "inconclusive"

    def trials_to_settle(self, margin: float) -> int | None:
        """In all, if the results go on as they are. None if errors or launch noise would still stand in the way."""
        for factor in np.geomspace(1.05, _LARGEST_EXTENSION, 190):
            sides = (replace(side, blocks=side.blocks.times(factor)) for side in (self._for_arm, self._for_baseline))
            if Evidence(self.pairs, *sides).verdict(margin) != "inconclusive":
                return round_up(self.pairs * factor)
        return None


def round_up(trials: float) -> int:
    """To two significant digits, as befits an estimate."""
    step: int = 10 ** max(0, int(math.log10(trials)) - 1)
    return math.ceil(trials / step) * step
