"""What an experiment can detect, worked out before it runs."""

import math

import numpy as np

from abtest.analysis.betting import Floats, log_gains, log_weights
from abtest.analysis.verdict import alpha_per_side, round_up

POWER = 0.8
ASSUMED_FAILURE_RATE = 0.02

_Z_80, _Z_90 = 0.8416, 1.2816


def detectable_difference(trials: int, span: int, comparisons: int) -> float | None:
    """The smallest loss of validity whose interval excludes zero. None if even total failure would not."""
    for loss in np.geomspace(1e-4, 1 - ASSUMED_FAILURE_RATE, 200):
        if _trials_needed(float(loss), 0.0, span, comparisons, _Z_80) <= trials:
            return float(f"{loss:.2g}")
    return None


def trials_for_equivalence(margin: float, span: int, comparisons: int) -> int:
    """For two arms that are equally valid. Both bounds must clear the margin, so each gets half the misses."""
    return round_up(_trials_needed(0.0, -margin, span, comparisons, _Z_90))


def _trials_needed(loss: float, refuted: float, span: int, comparisons: int, z: float) -> float:
    """Solves n·drift - z·spread·√n = threshold for each bettor, whose log wealth is close to normal."""
    chances = np.convolve(_failures(span, ASSUMED_FAILURE_RATE + loss), _failures(span, ASSUMED_FAILURE_RATE)[::-1])
    gains = log_gains(np.arange(-span, span + 1.0), span, span, refuted)
    drift = gains @ chances
    spread = np.sqrt(np.maximum(gains**2 @ chances - drift**2, 0))
    threshold = -math.log(alpha_per_side(comparisons)) - log_weights(span)
    drift, spread, threshold = (values[drift > 0] for values in (drift, spread, threshold))
    roots = (z * spread + np.sqrt((z * spread) ** 2 + 4 * drift * threshold)) / (2 * drift)
    return float(np.ceil(roots**2).min(initial=math.inf) * span)


def _failures(span: int, rate: float) -> Floats:
    """The chance of each number of independent failures in a block."""
    from scipy.special import bdtr

    at_most: Floats = bdtr(np.arange(span + 1), span, min(rate, 1.0))
    return np.diff(at_most, prepend=0.0)
