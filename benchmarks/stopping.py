"""Trials to a verdict, against a fixed-size paired test with 90% power at one point. A seeded simulation.

The baseline fails 1% of its trials, the margin is one point, and the stopping rule is the product's own.
"""

import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import norm

from abtest.analysis.stopping import deciding_look, settled_after
from abtest.analysis.tally import Tally
from abtest.analysis.verdict import ERROR_RATE, INVALID, VALID
from abtest.text import table
from benchmarks.stored import resolved

BASELINE, MARGIN = 0.01, 0.01
LOSSES = (0, 0.01, 0.02, 0.05, 0.2)
RUNS = 1000
LOADS = {
    "serial": {"concurrency": 1, "trials": 6200},
    "16 in flight, independent_after: 1": {"concurrency": 16, "independent_after": 1, "trials": 6200},
    "16 in flight, allowing for bursts": {"concurrency": 16, "trials": 12_000},
}


def fixed_size():
    """Connor's sample size for McNemar's test."""
    differing = BASELINE * (1 - BASELINE - MARGIN) + (BASELINE + MARGIN) * (1 - BASELINE)
    spread = norm.ppf(1 - ERROR_RATE / 2) * math.sqrt(differing) + norm.ppf(0.9) * math.sqrt(differing - MARGIN**2)
    return math.ceil((spread / MARGIN) ** 2)


def one_run(experiment, loss, draw):
    """The trials an arm, with those in flight at the stop, and the verdict."""
    tally, ((name, load),) = Tally(experiment.lock, experiment.cases), experiment.lock.loads.items()
    outcomes = [np.where(draw.random(load.trials) < rate, INVALID, VALID) for rate in (BASELINE, BASELINE + loss)]

    def finish(count):
        for table_, drawn in zip(tally.tables.values(), outcomes, strict=True):
            table_["first"][:count], table_["raw"] = drawn[:count], True
        return count

    sent = 0
    while sent < load.trials and not tally.stops:
        sent = finish(min(load.trials, sent + max(4, sent // 50)))
        if pairs := settled_after(tally, "b", name, gate=False):
            tally.stops, sent = {"b": {name: pairs}}, finish(min(load.trials, sent + load.concurrency))
    return sent, deciding_look(tally, "b", name, "first").verdict(MARGIN)


def row(label, load):
    with tempfile.TemporaryDirectory() as folder:
        experiment = resolved(Path(folder), cases=20, load=load, margin=MARGIN)
    means, right, wrong = [], [], []
    for loss in LOSSES:
        run = partial(one_run, experiment, loss, np.random.default_rng(round(100 * loss)))
        trials, verdicts = zip(*(run() for _ in range(RUNS)), strict=True)
        means.append(np.mean(trials))
        right.append(verdicts.count("worse" if loss else "equivalent") / RUNS)
        wrong.append(1 - right[-1] - verdicts.count("inconclusive") / RUNS)
    figures = [f"{fixed_size() / np.mean(means):.2f}×", f"{right[0]:.0%}, {right[1]:.0%}", f"{max(wrong):.1%}"]
    return [label, *(f"{mean:,.0f}" for mean in means), *figures]


if __name__ == "__main__":
    header = [
        "load",
        *(f"{100 * loss:g} points" for loss in LOSSES),
        f"{fixed_size():,} / mean",
        "settled at 0, 1",
        "wrong",
    ]
    print(table([header, *map(row, LOADS, LOADS.values())]))
