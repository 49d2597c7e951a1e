"""How a result built up: its figures after more and more of the planned trials."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from abtest.analysis.delivery import busy_seconds
from abtest.analysis.loads import rate_interval
from abtest.analysis.ruling import name_of
from abtest.analysis.tally import Tally
from abtest.analysis.verdict import ERROR, INVALID, VALID, finished_prefix

_FIRST_LOOK = 16
_GROWTH = 1.5


class Look(NamedTuple):
    trials: int
    figures: dict[str, float]


def looks(tally: Tally, arm: str, load: str, after: int, before: int) -> Iterator[Look]:
    for trials in _steps(after, min(before, finished_prefix(tally.outcomes(arm, load)))):
        yield Look(trials, dict(_figures(tally, arm, load, trials)))


def _steps(after: int, before: int) -> Iterator[int]:
    """Fixed numbers, so that a live run and a later report draw the same curve."""
    step = _FIRST_LOOK
    while step < before:
        if step > after:
            yield step
        step = round(step * _GROWTH)


def _figures(tally: Tally, arm: str, load: str, trials: int) -> Iterator[tuple[str, float]]:
    outcomes = tally.outcomes(arm, load)[:trials]
    counts, rows = np.bincount(outcomes, minlength=INVALID).tolist(), tally.tables[arm, load][:trials]
    if not (completions := trials - counts[ERROR]):
        return
    yield "validity", counts[VALID] / completions
    yield from zip(("validity_low", "validity_high"), rate_interval(tally, arm, load, trials), strict=True)
    for outcome in range(INVALID, len(counts)):
        if counts[outcome]:
            yield f"findings/{name_of(outcome)}", counts[outcome]
            yield f"finding_rate/{name_of(outcome)}", counts[outcome] / completions
    latencies = np.percentile(rows["seconds"][outcomes != ERROR], (50, 95)).tolist()
    yield from zip(("latency_p50", "latency_p95"), latencies, strict=True)
    if seconds := busy_seconds(rows):
        yield "trials_per_second", completions / seconds
        if tokens := int(rows["tokens"].sum()):
            yield "tokens_per_second", tokens / seconds


def differences(tally: Tally, arm: str, load: str, after: int, before: int) -> Iterator[Look]:
    """The same for the comparison with the baseline, over pairs."""
    for pairs in _steps(after, before):
        if len(gains := tally.gains(arm, load, pairs)[0]):
            low, high = tally.evidence(arm, load, pairs=pairs).interval()
            yield Look(pairs, {"difference": float(gains.mean()), "difference_low": low, "difference_high": high})
