import asyncio
import itertools
from pathlib import Path

import numpy as np
import pytest
from aiohttp import web

import abtest
from abtest import InputError
from abtest.analysis.rates import onset, validity_interval
from abtest.analysis.verdict import INVALID, VALID
from abtest.records.folder import RunFolder
from benchmarks.error_rates import outcomes
from tests.support.completions import GOOD
from tests.support.planted import ECHO, Planted
from tests.support.scripted import ScriptedServer

pytestmark = pytest.mark.slow


def test_tells_a_load_that_hurts_one_arm_from_the_arms_themselves(serve, endpoints):
    fragile = serve(Planted(lambda state, body: len(state.running) > 1))
    summary = abtest.run(
        endpoints(serve(Planted()), fragile, workload=ECHO, load={"sweep": [1, 4]}, trials=160, margin=0.2)
    )
    assert [(found.load, found.verdict) for found in summary.comparisons] == [("1", "equivalent"), ("4", "worse")]
    assert [(effect.arm, effect.hurts) for effect in summary.loads.effects] == [("a", False), ("b", True)]
    assert summary.loads.interactions[0].hurt_more == "b"
    assert not any(check.lasting for check in summary.loads.aftermaths)


def test_one_loads_damage_is_not_charged_to_the_next(serve, endpoints):
    def for_good(state, body):
        state.broken = getattr(state, "broken", False) or len(state.running) > 2
        return state.broken

    summary = abtest.run(endpoints(serve(Planted()), serve(Planted(for_good)), workload=ECHO, load=[4, 1], trials=80))
    assert summary.loads.damaged_beforehand == [("b", "1")]
    assert [found.load for found in summary.comparisons] == ["4"]
    assert (
        "The damage to b outlasts load 4: of 24 serial trials, 24 were valid before it and 0 after." in summary.answer
    )


def test_finds_when_a_soak_turns_bad(serve, endpoints):
    server = serve(Planted(lambda state, body: state.served > 256 and body["seed"] % 3, delay=0))
    (found,) = abtest.run(endpoints(server, workload=ECHO, load={"concurrency": 16, "soak": 640})).loads.onsets
    assert abs(found.after_requests - 256) <= 24
    assert found.validity_before > 0.98 > 0.4 > found.validity_after


def test_says_whether_greedy_output_changes_with_the_batch(serve, endpoints):
    async def wordier_in_a_batch(body):
        await asyncio.sleep(0.003)
        return "Well." * (server.in_flight > 1) + GOOD

    server = serve(wordier_in_a_batch)
    (effect,) = abtest.run(endpoints(server, load=[1, 8], sampling={"temperature": 0})).loads.effects
    assert (effect.greedy_changed > 0.8, effect.greedy_changed_at_reference, effect.hurts) == (True, 0, False)


def test_a_sound_server_shows_no_onset_and_its_rate_is_covered_even_in_bursts():
    random = np.random.default_rng(0)
    runs = [outcomes(random, np.full(640, 0.1), 16, split=bool(run % 2)) for run in range(200)]
    assert np.mean([onset(run, 16, 0.01) is not None for run in runs]) <= 0.05
    assert (
        np.mean([not low <= 0.9 <= high for low, high in (validity_interval(run, 16, 0.025) for run in runs)]) <= 0.05
    )


def test_a_burst_is_one_prompt_and_waits_for_the_last(serve, endpoints):
    async def slow(body):
        await asyncio.sleep(0.02)
        return GOOD

    server = serve(slow)
    abtest.run(endpoints(server, load={"burst": 5}, trials=20))
    assert server.in_flight_seen == [1, 2, 3, 4, 5] * 4
    assert [len(list(same)) for _, same in itertools.groupby(body["prompt"] for body in server.bodies)] == [5] * 4


def test_every_arm_gets_the_same_arrivals_and_cancellations(serve, endpoints):
    one, other = serve(Planted()), serve(Planted())
    summary = abtest.run(endpoints(one, other, workload=ECHO, load={"rate": 100, "cancel": 0.25}, trials=60))
    assert summary.results[0].load == "rate-100-cancel"
    assert 8 < summary.results[0].served.cancelled == summary.results[1].served.cancelled == len(one.bodies) - 60 < 35
    sent = {arm: sorted(t.sent for t in RunFolder(Path(summary.folder)).trials() if t.arm == arm) for arm in "ab"}
    assert sent["a"][-1] - sent["a"][0] > 0.3


def test_a_soak_by_time_ends_and_is_not_run_again(serve, endpoints):
    server = serve(Planted())
    path = endpoints(server, workload=ECHO, load={"concurrency": 2, "soak": "0.3s"})
    summary = abtest.run(path, out="run")
    assert summary.finished
    assert abtest.run(path, out="run").results[0].trials == summary.results[0].trials == len(server.bodies) > 0


@pytest.mark.parametrize(("cache", "hits"), [("cold", 0), ("warm", 1)])
def test_a_cache_is_cold_or_warm_from_the_first_trial(serve, endpoints, cache, hits):
    served = (
        abtest.run(endpoints(serve(Planted()), workload=ECHO, load={"concurrency": 1, "cache": cache}))
        .results[0]
        .served
    )
    assert (served.cache_hit_share, served.limits) == (hits, [])


def test_says_when_the_servers_cap_or_the_drain_kept_the_load_down(endpoints):
    async def metrics(request):
        running, waiting = min(server.in_flight, 2), max(server.in_flight - 2, 0)
        return web.Response(
            text=f'#\nvllm:num_requests_running{{a="b"}} {running}.0\nvllm:num_requests_waiting {waiting}.0'
        )

    async def in_turn(body):
        async with room:
            await asyncio.sleep(0.15)
        return GOOD

    server, room = ScriptedServer(in_turn), asyncio.Semaphore(2)
    server.app.add_routes([web.get("/metrics", metrics)])
    notes = "\n".join(abtest.run(endpoints(server.start(), load=16, trials=20)).notes)
    server.stop()
    assert "the server's own cap was the limit: it ran at most 2 requests at once" in notes
    assert "of 20 trials ran at full load" in notes


def test_two_loads_need_two_names(experiment):
    with pytest.raises(InputError, match='two loads are called "4"'):
        abtest.plan(experiment(load=[4, {"sweep": [2, 4]}]))


def test_an_onset_is_placed_at_the_change_and_not_at_an_odd_first_trial():
    outcomes = np.array([VALID if n % 8 == 0 and n <= 40 else INVALID for n in range(96)], np.int8)
    assert onset(outcomes, 8, 0.01) == 41
