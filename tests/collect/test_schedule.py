from itertools import product

from hypothesis import given
from hypothesis import strategies as st

from abtest.collect.schedule import case_of, seed_of, share


@given(st.integers(), st.integers(1, 30), st.integers(0, 1000))
def test_every_round_holds_each_case_once(seed, cases, round):
    assert sorted(case_of(seed, round * cases + n, cases) for n in range(cases)) == list(range(cases))


def test_rounds_and_seeds_differ():
    assert (
        len({tuple(case_of(seed, round * 20 + n, 20) for n in range(20)) for seed in (0, 1) for round in (0, 1)}) == 4
    )
    assert len({seed_of(seed, index) for seed in (0, 1) for index in range(1000)}) == 2000


@given(st.integers(1, 300), st.integers(1, 20), st.integers(1, 5), st.integers(1, 5))
def test_servers_share_out_each_trial_exactly_once(trials, concurrency, launches, replicas):
    seats = product(range(launches), range(replicas))
    shares = [share(trials, concurrency, (launch, launches), (replica, replicas)) for launch, replica in seats]
    assert sorted(index for indices in shares for index in indices) == list(range(trials))
