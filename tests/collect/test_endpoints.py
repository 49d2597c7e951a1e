"""Whole runs against scripted endpoints."""

import asyncio
import itertools
from pathlib import Path

import pytest
from aiohttp import web

import abtest
from abtest import InputError, RefusedError
from abtest.records.folder import RunFolder
from tests.support.checkpoints import token_ids
from tests.support.completions import GOOD
from tests.support.scripted import failing


def test_calls_the_worse_arm_worse_and_says_that_it_is_unpinned(serve, endpoints):
    summary = abtest.run(endpoints(serve(), serve(failing(0.5)), serve(), trials=400, margin=0.1))
    assert [(found.arm, found.verdict) for found in summary.comparisons] == [("b", "worse"), ("c", "equivalent")]
    result, comparison = summary.results[1], summary.comparisons[0]
    assert result.findings == {"unknown_tool": 400 - result.valid}
    assert (result.well_formed, result.grounded) == (400, result.valid)
    assert comparison.difference == pytest.approx(result.valid / 400 - 1)
    assert (comparison.only_baseline_valid, comparison.only_arm_valid) == (400 - result.valid, 0)
    assert comparison.cases.worse == 4
    assert summary.answer[0].startswith("b is worse than a: ")
    assert summary.answer[0].endswith("Only the endpoint differs. Endpoints are unpinned.")


def test_arms_get_the_same_ids_and_seeds_with_every_sampling_value_stated(serve, endpoints):
    one, other = serve(), serve()
    run = RunFolder(Path(abtest.run(endpoints(one, other, sampling={"top_p": 0.9})).folder))
    assert sorted(one.bodies, key=str) == sorted(other.bodies, key=str)
    stated = {"temperature": 1.0, "top_p": 0.9, "top_k": -1, "max_tokens": 16384, "skip_special_tokens": False}
    assert one.bodies[0].items() >= stated.items()
    sent, prompts = {body["seed"]: body["prompt"] for body in one.bodies}, run.prompts()
    assert all(sent[trial.seed] == prompts[run.lock.arms["a"].prompts[trial.case]].ids for trial in run.trials())


def test_holds_exactly_the_set_concurrency_even_when_arms_share_a_server(serve, endpoints):
    waiting = []

    async def released_by_the_eighth(body):
        # Nothing is answered until eight are in flight, so a client that held fewer would hang.
        waiting.append(turn := asyncio.Event())
        last = len(server.bodies) % 100 == 0
        while waiting and (last or len(waiting) == 8):
            waiting.pop(0).set()
        await turn.wait()
        return GOOD

    server = serve(released_by_the_eighth)
    assert abtest.run(endpoints(server, server, load=8, trials=100, request_timeout=5)).results[1].valid == 100
    assert max(server.in_flight_seen) == 8


async def too_slow():
    await asyncio.sleep(60)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda: web.json_response({"error": {"message": "boom"}}, status=500), "HTTP 500: boom"),
        (lambda: {"text": GOOD, "finish_reason": "abort"}, "finish_reason abort"),
        (lambda: web.json_response({"object": "error", "message": "with a 200"}), "with a 200"),
        (lambda: web.Response(text="<html>"), "unreadable reply"),
        (lambda: {"text": GOOD, "token_ids": [-1]}, "unreadable reply"),
        (too_slow, "timed out"),
    ],
    ids=range(6),
)
def test_an_error_is_counted_apart_and_never_retried(serve, endpoints, fault, error):
    count = itertools.count()
    server = serve(lambda body: fault() if next(count) % 20 == 0 else GOOD)
    summary = abtest.run(endpoints(server, request_timeout=0.5))
    assert (summary.results[0].trials, summary.results[0].valid, summary.results[0].errors) == (40, 38, 2)
    assert len(server.bodies) == 40
    assert any(error in note for note in summary.notes)


def test_waits_out_a_429(serve, endpoints):
    count = itertools.count()
    busy = serve(lambda body: GOOD if next(count) % 5 else web.Response(status=429, headers={"Retry-After": "0.01"}))
    summary = abtest.run(endpoints(busy))
    assert summary.results[0].valid == 40
    assert any("429" in note for note in summary.notes)


def test_a_server_that_dies_keeps_its_trials_and_the_run_can_go_on(serve, endpoints):
    def dies_at_twenty(body):
        server.healthy = len(server.bodies) != 20
        return GOOD

    server = serve(dies_at_twenty)
    path = endpoints(serve(), server, restarts=0)
    summary = abtest.run(path, out="run")
    assert not summary.finished
    assert (summary.arms["a"].status, summary.arms["b"].status) == ("ok", "crashed")
    assert summary.results[1].valid == 20
    assert 1 <= summary.results[1].errors <= 4
    server.healthy = True
    resumed = abtest.run(path, out="run")
    assert resumed.finished
    assert len({body["seed"] for body in server.bodies}) == len(server.bodies) == resumed.results[1].valid


@pytest.mark.parametrize("honours", [True, False])
def test_says_whether_a_server_honours_seeds(serve, endpoints, honours):
    assert abtest.run(endpoints(serve(honours_seeds=honours))).arms["a"].honours_seeds is honours


def test_refuses_a_server_that_changes_the_prompt_ids(serve, endpoints):
    honest = serve(lambda body: {"text": GOOD, "prompt_token_ids": body["prompt"]})
    adds_a_token = serve(lambda body: {"text": GOOD, "prompt_token_ids": [0, *body["prompt"]]})
    with pytest.raises(RefusedError, match="prompt ids: the servers of a and b used different ones"):
        abtest.run(endpoints(honest, adds_a_token), out="run")
    assert abtest.report("run").comparisons == []


def test_refuses_a_prompt_longer_than_the_endpoints_context(serve, endpoints):
    server = serve(context=500)
    with pytest.raises(InputError, match="longer than the context of 500"):
        abtest.run(endpoints(server))
    assert server.bodies == []


def test_sends_the_api_key_and_stores_it_nowhere(serve, endpoints, monkeypatch, tmp_path):
    server = serve(lambda body: web.Response(status=500, text="your key is sk-planted"), api_key="sk-planted")
    with pytest.raises(InputError, match="api_key_env names is not set"):
        abtest.run(endpoints(server, api_key_env="MY_KEY"))
    monkeypatch.setenv("MY_KEY", "sk-planted")
    assert "your key is <redacted>" in str(abtest.run("exp.yaml").notes)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"sk-planted" in path.read_bytes()]


@pytest.mark.parametrize(
    "text", [GOOD.replace("｜DSML｜", ""), GOOD + "<｜end▁of▁sentence｜>"], ids=["dropped", "kept"]
)
def test_control_tokens_that_a_server_drops_or_keeps_are_not_the_models_fault(serve, endpoints, text):
    server = serve(lambda body: {"text": text, "token_ids": [*token_ids(GOOD), 257]})
    assert abtest.run(endpoints(server)).results[0].valid == 40
