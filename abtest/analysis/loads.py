"""What load does to an arm, apart from what the arms do."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from abtest.analysis.rates import got_worse, onset, validity_interval
from abtest.analysis.summary import Aftermath, Interaction, LoadAnalysis, LoadEffect, Onset
from abtest.analysis.tally import Tally
from abtest.analysis.verdict import ERROR, ERROR_RATE, INVALID, PENDING, VALID
from abtest.locking.lock import LoadPin, Lock

Interval = tuple[float, float]


def _alpha(tally: Tally) -> float:
    """For each claim about one arm under one load: two bounds, an onset and two checks. They share one error rate."""
    return ERROR_RATE / (5 * len(tally.lock.arms) * len(tally.lock.main_loads))


def rate_interval(tally: Tally, arm: str, load: str, trials: int | None = None) -> Interval:
    outcomes = tally.outcomes(arm, load)[:trials]
    return validity_interval(outcomes, tally.lock.loads[load].independent_after, _alpha(tally))


def reference_load(tally: Tally) -> str:
    """The gentlest."""
    loads = tally.lock.main_loads
    return min(
        loads,
        key=lambda n: (loads[n].concurrency, loads[n].cancel, loads[n].background_tokens, loads[n].cache != "cold"),
    )


def concurrency_sweep(lock: Lock) -> list[str]:
    """The most loads that differ in nothing but their concurrency, from the gentlest up."""
    families: dict[LoadPin, dict[int, str]] = defaultdict(dict)
    for name, load in sorted(lock.main_loads.items(), key=lambda item: item[1].concurrency):
        shape = replace(load, concurrency=1, trials=0, independent_after=1, soak=False, seconds=None)
        families[shape].setdefault(load.concurrency, name)
    return list(max(families.values(), key=len).values())


def damaged_beforehand(tally: Tally, arm: str, load: str) -> bool:
    """Whether an earlier load had left the server worse than it began."""
    if origin := tally.lock.arms[arm].origin:
        return load in origin.damaged
    first = next((name for name, pin in tally.lock.loads.items() if pin.checks), None)
    if first is None or f"{load}.before" not in tally.lock.loads:
        return False
    return got_worse(tally.outcomes(arm, first), tally.outcomes(arm, f"{load}.before"), _alpha(tally))


def is_comparable(tally: Tally, arm: str, load: str) -> bool:
    """With the baseline."""
    sides = (arm, tally.lock.baseline)
    damaged = any(damaged_beforehand(tally, name, load) for name in sides)
    return not damaged and tally.is_parsed_only(sides[0]) == tally.is_parsed_only(sides[1])


def analyse_loads(tally: Tally) -> LoadAnalysis:
    lock, reference = tally.lock, reference_load(tally)
    pairs = [(arm, load) for load in lock.main_loads for arm in lock.arms if _validity(tally, arm, load) is not None]
    tainted = [pair for pair in pairs if damaged_beforehand(tally, *pair)]
    sound = [pair for pair in pairs if pair not in tainted]
    effects = {
        (arm, load): _effect(tally, arm, load, reference)
        for arm, load in sound
        if load != reference and (arm, reference) in sound
    }
    return LoadAnalysis(
        effects=list(effects.values()),
        interactions=[
            _interaction(effect, effects[lock.baseline, load])
            for (arm, load), effect in effects.items()
            if arm != lock.baseline and (lock.baseline, load) in effects
        ],
        onsets=[found for pair in sound for found in _onset(tally, *pair)],
        aftermaths=[found for pair in sound for found in _aftermath(tally, *pair)],
        damaged_beforehand=tainted,
    )


def _validity(tally: Tally, arm: str, load: str) -> float | None:
    outcomes = tally.outcomes(arm, load)
    completed = outcomes[(outcomes != PENDING) & (outcomes != ERROR)]
    return float(np.mean(completed == VALID)) if len(completed) else None


def _minus(one: Interval, other: Interval) -> Interval:
    return one[0] - other[1], one[1] - other[0]


def _effect(tally: Tally, arm: str, load: str, reference: str) -> LoadEffect:
    # Not paired: that would charge the gentle load with the other's bursts, and need far more serial trials.
    low, high = _minus(rate_interval(tally, arm, load), rate_interval(tally, arm, reference))
    difference = (_validity(tally, arm, load) or 0) - (_validity(tally, arm, reference) or 0)
    greedy = tally.lock.arms[arm].sampling.temperature == 0 and not any(case.identifier for case in tally.cases)
    changed = [_changed_share(tally, arm, name, reference) if greedy else None for name in (load, reference)]
    return LoadEffect(arm, load, reference, difference, (low, high), high < 0, changed[0], changed[1])


def _changed_share(tally: Tally, arm: str, load: str, reference: str) -> float | None:
    """Of outputs that are not the case's first output under the reference load."""

    def rows(name: str) -> NDArray[Any]:
        return tally.tables[arm, name][np.isin(tally.outcomes(arm, name), (PENDING, ERROR), invert=True)]

    usual, found = rows(reference), rows(load)
    cases, firsts = np.unique(usual["case"], return_index=True)
    if load == reference:
        found = np.delete(found, firsts)
    found = found[np.isin(found["case"], cases)]
    expected = usual["output"][firsts][np.searchsorted(cases, found["case"])]
    return float(np.mean(found["output"] != expected)) if len(found) else None


def _interaction(effect: LoadEffect, baseline: LoadEffect) -> Interaction:
    low, high = _minus(effect.interval, baseline.interval)
    hurt_more = effect.arm if high < 0 else baseline.arm if low > 0 else None
    return Interaction(
        effect.arm, baseline.arm, effect.load, effect.difference - baseline.difference, (low, high), hurt_more
    )


def in_sending_order(tally: Tally, arm: str, load: str) -> NDArray[np.int64]:
    """The completed trials of the server that had the most."""
    table = tally.tables[arm, load]
    indices = np.flatnonzero(np.isin(tally.outcomes(arm, load), (PENDING, ERROR), invert=True))
    if len(indices):
        indices = indices[table["server"][indices] == np.bincount(table["server"][indices]).argmax()]
    return indices[np.argsort(table["order"][indices], kind="stable")]


def _onset(tally: Tally, arm: str, load: str) -> Iterator[Onset]:
    indices = in_sending_order(tally, arm, load)
    outcomes = tally.outcomes(arm, load)[indices]
    position = onset(outcomes, tally.lock.loads[load].independent_after, _alpha(tally))
    if position is not None:
        before, after = (float(np.mean(part < INVALID)) for part in (outcomes[:position], outcomes[position:]))
        yield Onset(arm, load, int(tally.tables[arm, load]["order"][indices[position]]), before, after)


def _aftermath(tally: Tally, arm: str, load: str) -> Iterator[Aftermath]:
    names = (f"{load}.before", f"{load}.after")
    if names[0] not in tally.lock.loads:
        return
    before, after = (tally.outcomes(arm, name) for name in names)
    ran = [tally.tables[arm, name]["server"][tally.outcomes(arm, name) != PENDING] for name in (load, names[1])]
    # After a restart, the check would be of a server that never took the load.
    if PENDING not in after and set(ran[1]) <= set(ran[0]):
        valid = [int(np.sum(outcomes == VALID)) for outcomes in (before, after)]
        yield Aftermath(arm, load, len(after), valid[0], valid[1], got_worse(before, after, _alpha(tally)))
