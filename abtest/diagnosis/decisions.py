"""Whether some traffic still shows an intermittent failure."""

import math
from collections.abc import Iterable

import msgspec
from scipy.stats import binom, hypergeom

_FALSE_ALARM = 0.005
_MISS = 0.05
# Traffic that keeps this share of the excess failures still counts as failing.
_WEAKEST_SHARE = 0.25


class Counts(msgspec.Struct, frozen=True):
    failed: int = 0
    of: int = 0

    @classmethod
    def over(cls, failures: Iterable[bool]) -> "Counts":
        seen = list(failures)
        return cls(sum(seen), len(seen))

    @property
    def rate(self) -> float:
        return self.failed / self.of if self.of else 0.0

    def __str__(self) -> str:
        return f"{self.failed} of {self.of}"


def fails_more(found: Counts, control: Counts) -> bool:
    """Fisher's exact test. Its level is low because each step looks several times."""
    failed = found.failed + control.failed
    return bool(
        found.failed and hypergeom.sf(found.failed - 1, found.of + control.of, failed, found.of) <= _FALSE_ALARM
    )


def _weakest(control: Counts, full_rate: float) -> float:
    return min(0.99, control.rate + _WEAKEST_SHARE * max(full_rate - control.rate, 0.01))


def is_clear(found: Counts, control: Counts, full_rate: float) -> bool:
    return bool(binom.cdf(found.failed, found.of, _weakest(control, full_rate)) <= _MISS)


def enough_to_give_up(control: Counts, full_rate: float) -> int:
    """Requests after which an undecided step counts as not failing."""
    return math.ceil(4 * math.log(_MISS) / math.log1p(control.rate - _weakest(control, full_rate) - 1e-3))


def control_size(failure_rate: float) -> int:
    """Large enough that a clean control would be a surprise, if the failure needed no load."""
    return max(40, math.ceil(8 / failure_rate))
