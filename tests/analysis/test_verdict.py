import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtest.analysis import power
from abtest.analysis.verdict import ERROR, INVALID, PENDING, VALID, Evidence
from benchmarks.error_rates import Scenario, outcomes, simulate


def arm(trials, **planted):
    result = np.full(trials, VALID, np.int8)
    for name, positions in planted.items():
        result[positions] = {"invalid": INVALID, "error": ERROR, "pending": PENDING}[name]
    return result


def test_twenty_clean_pairs_are_inconclusive():
    evidence = Evidence.of(arm(20), arm(20), span=1)
    assert evidence.verdict(0.02) == "inconclusive"
    assert not evidence.passes_gate(0.02)
    needed = evidence.trials_to_settle(0.02)
    assert Evidence.of(arm(needed), arm(needed), span=1).verdict(0.02) == "equivalent"


@pytest.mark.parametrize(("span", "verdict"), [(1, "equivalent"), (16, "equivalent"), (64, "inconclusive")])
def test_ten_thousand_pairs_with_five_failures_each(span, verdict):
    # At 64 in flight they are 156 blocks, all of which miss a one-point burst fault in a fifth of all runs.
    baseline, other = arm(10_000, invalid=slice(0, None, 2000)), arm(10_000, invalid=slice(1000, None, 2000))
    assert Evidence.of(baseline, other, span).verdict(0.01) == verdict


def test_one_burst_is_not_a_verdict_but_as_many_scattered_failures_are():
    assert Evidence.of(arm(640), arm(640, invalid=slice(64, 128)), span=64).verdict(0.02) == "inconclusive"
    assert Evidence.of(arm(640), arm(640, invalid=slice(0, None, 10)), span=1).verdict(0.02) == "worse"


def test_an_arm_that_drops_most_requests_gets_no_verdict_and_fails_the_gate():
    evidence = Evidence.of(arm(10_000), arm(10_000, error=np.arange(10_000) % 10 > 0), span=1)
    assert evidence.verdict(0.02) == "inconclusive"
    assert not evidence.passes_gate(0.02)
    assert evidence.trials_to_settle(0.02) is None


def test_a_look_ends_at_the_first_trial_that_has_not_finished():
    assert Evidence.of(arm(100, pending=[70]), arm(100, pending=[40, 90]), span=1).pairs == 40


def test_one_bad_launch_does_not_make_an_arm_worse():
    launches = [(0, 1000), (1000, 2000), (2000, 3000)]
    one_bad, all_bad = arm(3000, invalid=slice(0, 1000, 3)), arm(3000, invalid=slice(0, 3000, 9))
    assert Evidence.of(arm(3000), one_bad, 1).verdict(0.02) == "worse"
    assert Evidence.of(arm(3000), one_bad, 1, launches=launches).verdict(0.02) == "inconclusive"
    assert Evidence.of(arm(3000), all_bad, 1, launches=launches).verdict(0.02) == "worse"


pairs = st.lists(st.tuples(*[st.sampled_from([VALID, VALID, INVALID, ERROR])] * 2), min_size=1, max_size=12)


@given(pairs, st.integers(1, 60), st.integers(1, 8), st.floats(0.01, 0.5))
def test_the_interval_is_symmetric_holds_the_estimate_and_decides_the_verdict(pattern, repeats, span, margin):
    one, other = np.array(pattern * repeats, np.int8).T
    evidence = Evidence.of(one, other, span)
    low, high = evidence.interval()
    assert Evidence.of(other, one, span).interval() == (-high, -low)
    for filled in (VALID, INVALID):
        assert low <= np.mean(np.where(other == ERROR, filled, other) == VALID) - np.mean(one == VALID) <= high
    by_definition = "worse" if high < 0 else "better" if low > 0 else "inconclusive"
    assert evidence.verdict(margin) == ("equivalent" if -margin < low and high < margin else by_definition)
    wider = Evidence.of(one, other, span, comparisons=4).interval()
    assert wider[0] <= low <= high <= wider[1]


@pytest.mark.parametrize("bursts", ["serial", "both", "baseline", "arms", "split"])
@pytest.mark.parametrize("loss", [0, 0.02])
def test_wrong_verdicts_stay_under_five_percent_with_repeated_looks(bursts, loss):
    scenario = Scenario(rate=0.05, cases=200, bursts=bursts, arms=3, loss=loss, margin=0.02, trials=4000)
    assert simulate(scenario, runs=60, looks=6).wrong <= 0.05


@pytest.mark.parametrize("span", [1, 16])
def test_the_planned_power_is_what_runs_achieve(span):
    random, rate = np.random.default_rng(0), power.ASSUMED_FAILURE_RATE

    def share(verdict, loss, trials):
        runs = ([outcomes(random, np.full(trials, r), 1) for r in (rate, rate + loss)] for _ in range(150))
        return np.mean([Evidence.of(*arms, span).verdict(0.02 if loss == 0 else 1e-9) == verdict for arms in runs])

    assert 0.72 < share("worse", power.detectable_difference(2000, span, 1), 2000) < 0.97
    assert 0.72 < share("equivalent", 0, power.trials_for_equivalence(0.02, span, 1)) <= 1
