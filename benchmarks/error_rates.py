"""How often verdicts are wrong, and how often a real loss is found, in a seeded simulation.

Run: python -m benchmarks.error_rates
"""

from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.stats import binom

from abtest.analysis.verdict import ERROR_RATE, INVALID, VALID, Evidence
from abtest.text import table

CONCURRENCY = 16
RUNS = 400
LOOKS = 10
# For each baseline failure rate: the margin, and the loss that power is measured at.
RATES = {0.001: (0.01, 0.01), 0.01: (0.01, 0.01), 0.05: (0.02, 0.02), 0.3: (0.05, 0.05)}
TRAFFIC = {
    "serial": "serial",
    "none": "independent, 16 in flight",
    "both": "bursts of 16 in all arms",
    "baseline": "bursts in the baseline only",
    "arms": "bursts in the other arms only",
    "split": "bursts in all arms, each across two blocks",
    "split baseline": "the same, in the baseline only",
}


@dataclass(frozen=True)
class Scenario:
    rate: float
    cases: int
    bursts: str
    arms: int
    loss: float
    """How much more often every arm but the baseline fails."""
    margin: float
    trials: int = 12_000


@dataclass(frozen=True)
class Rates:
    wrong: float
    """The share of runs with any wrong verdict, on any arm, at any look."""
    found: float
    """The share of comparisons that are `worse` at some look."""
    mcnemar: float
    """The share of runs in which a fixed-size, Bonferroni-corrected McNemar test rejects on any arm."""
    mcnemar_found: float


def outcomes(random, chances, burst, split=False):
    """Within a burst all trials share one draw. Bursts begin anywhere, not only where blocks do."""
    shift = burst // 2 if split else random.integers(burst)
    draws = random.random(len(chances) // burst + 2).repeat(burst)[shift : shift + len(chances)]
    return np.where(draws < chances, INVALID, VALID).astype(np.int8)


def mcnemar_rejects(baseline, arm, alpha):
    lost, gained = np.sum(arm > baseline), np.sum(arm < baseline)
    return 2 * binom.cdf(min(lost, gained), lost + gained, 0.5) < alpha


def simulate(scenario, runs=RUNS, looks=LOOKS):
    random = np.random.default_rng(list(repr(scenario).encode()))
    span, comparisons = 1 if scenario.bursts == "serial" else CONCURRENCY, scenario.arms - 1
    # Cases range from never failing to failing twice as often as the mean.
    hardness = np.linspace(0, 2, scenario.cases) if scenario.cases > 1 else np.ones(1)
    wrong_verdicts = {"better", "worse" if scenario.loss == 0 else "equivalent"}
    sizes = np.geomspace(4 * CONCURRENCY, scenario.trials, looks).round().astype(int) // span * span
    baseline_burst = span if scenario.bursts in ("both", "baseline", "split", "split baseline") else 1
    arm_burst = span if scenario.bursts in ("both", "arms", "split") else 1
    split = scenario.bursts.startswith("split")
    wrong, found, rejected = [], [], []
    for _ in range(runs):
        rounds = np.tile(hardness, (scenario.trials // scenario.cases, 1))
        order = random.permuted(rounds, axis=1).ravel()
        baseline = outcomes(random, order * scenario.rate, baseline_burst, split)
        arms = [outcomes(random, order * (scenario.rate + scenario.loss), arm_burst, split) for _ in range(comparisons)]
        evidence = [[Evidence.of(baseline[:n], arm[:n], span, comparisons) for n in sizes] for arm in arms]
        # With no margin, `equivalent` cannot hide a false `worse` or `better`.
        seen = [{look.verdict(m) for look in arm for m in (scenario.margin, 0)} for arm in evidence]
        wrong.append(any(verdicts & wrong_verdicts for verdicts in seen))
        found += ["worse" in verdicts for verdicts in seen]
        rejected.append([mcnemar_rejects(baseline, arm, ERROR_RATE / comparisons) for arm in arms])
    return Rates(np.mean(wrong), np.mean(found), np.mean(np.any(rejected, axis=1)), np.mean(rejected))


def row(rate, bursts):
    margin, loss = RATES[rate]
    equal = [Scenario(rate, cases, bursts, arms, 0, margin) for cases, arms in product((1, 200), (2, 3, 5))]
    null = [simulate(scenario) for scenario in equal]
    at_margin = [simulate(replace(scenario, loss=loss)) for scenario in equal]
    figures = [
        max(result.wrong for result in null),
        max(result.wrong for result in at_margin),
        max(result.mcnemar for result in null),
        np.mean([result.found for result in at_margin]),
        np.mean([result.mcnemar_found for result in at_margin]),
    ]
    return [f"{rate:.1%}", f"{100 * loss:g}", TRAFFIC[bursts], *(f"{figure:.1%}" for figure in figures)]


if __name__ == "__main__":
    header = ["failures", "loss", "traffic", "false worse/better", "false equivalent", "McNemar false"]
    with ProcessPoolExecutor() as pool:
        rows = pool.map(row, *zip(*product(RATES, TRAFFIC), strict=True))
        print(table([[*header, "power", "McNemar power"], *rows]))
