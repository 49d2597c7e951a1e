"""Early stopping, in whole runs against scripted endpoints."""

import asyncio
import itertools
from functools import partial

import pytest

import abtest
from tests.support.completions import BAD, GOOD
from tests.support.scripted import failing

pytestmark = pytest.mark.slow


@pytest.fixture
def endpoints(endpoints):
    return partial(endpoints, stop_early=None)  # abtest's own default


def paced(script=lambda body: GOOD, seconds=0.004):
    async def answer(body):
        await asyncio.sleep(seconds)
        return script(body)

    return answer


def trials(summary):
    return [result.trials for result in summary.results]


def test_a_settled_arm_is_released_and_the_baseline_runs_on_for_the_others(serve, endpoints):
    servers = [serve(paced(script)) for script in (failing(0.3, "a"), failing(0.9), failing(0.3, "c"))]
    path = endpoints(*servers, trials=1500)
    summary = abtest.run(path, out="run")
    assert [(c.verdict, c.stopped_early) for c in summary.comparisons] == [("worse", True), ("inconclusive", False)]
    assert trials(summary)[::2] == [1500, 1500]
    assert trials(summary)[1] == len(servers[1].bodies) < 750
    assert summary.finished
    assert abtest.report("run").answer == summary.answer
    assert trials(abtest.run(path, out="run")) == trials(summary)
    whole = abtest.run(endpoints(*servers, trials=1500, stop_early=False), out="run")
    assert (trials(whole), whole.comparisons[0].stopped_early) == ([1500] * 3, False)


def test_a_fault_that_sets_in_after_256_clean_requests_is_not_cleared(serve, endpoints):
    count = itertools.count()
    late = serve(paced(lambda body: GOOD if next(count) < 256 else BAD, 0.01))
    summary = abtest.run(endpoints(serve(paced()), late, trials=100_000, margin=0.2))
    assert summary.comparisons[0].verdict == "worse"
    assert max(trials(summary)) < 100_000


def test_equivalent_waits_for_a_soak_only_under_load(serve, endpoints):
    summary = abtest.run(endpoints(serve(paced()), serve(paced()), trials=100_000, margin=0.2, load=[1, 8]))
    serial, loaded = summary.comparisons
    assert (serial.verdict, loaded.verdict, summary.passes_gate) == ("equivalent", "equivalent", True)
    assert serial.pairs < 1024 <= loaded.pairs < 100_000


def test_a_run_that_is_cut_short_of_a_soak_clears_nobody(serve, endpoints):
    def dies(body):
        server.healthy = len(server.bodies) < 300
        return GOOD

    server = serve(dies)
    path = endpoints(serve(), server, trials=2000, margin=0.2, restarts=0, mitigations="aliases")
    (found,) = abtest.run(path).comparisons
    assert found.after_repair.verdict == "inconclusive"
    assert max(map(abs, found.interval)) < 0.2
    assert (found.verdict, found.passes_gate) == ("inconclusive", False)


def test_a_soak_runs_to_its_end(serve, endpoints):
    path = endpoints(serve(paced()), serve(paced(failing(1))), load={"concurrency": 4, "soak": 600})
    assert trials(abtest.run(path)) == [600, 600]


@pytest.mark.parametrize("gate", [False, True])
def test_a_loss_inside_the_margin_is_not_stopped_as_worse(serve, endpoints, gate):
    path = endpoints(serve(paced()), serve(paced(failing(0.1))), trials=100_000, margin=0.3)
    summary = abtest.run(path, gate=gate)
    assert (summary.comparisons[0].verdict, summary.passes_gate) == ("equivalent", True)
