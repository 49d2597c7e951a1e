import random
import subprocess
import sys
from pathlib import Path

import pytest

import abtest
from abtest import InputError
from tests.support.planted import ECHO, Planted

pytestmark = pytest.mark.slow


@pytest.fixture
def reproduced(serve, endpoints):
    """Runs against a planted fault, and then reproduces on the same server, restarted."""

    def run(load, trials=96, then=None, **fault):
        server = serve(Planted(**fault))
        abtest.run(endpoints(server, workload=ECHO, load=load, trials=trials), out="run")
        server.script = then or Planted(**fault)
        found = abtest.reproduce("run")
        server.script = Planted(**fault)
        return found, server

    return run


def script_fails(found, server):
    result = subprocess.run(
        [sys.executable, "-I", "-S", Path(found.bundle, "reproduce.py"), server.url], capture_output=True, text=True
    )
    assert not result.stderr
    return result.returncode == 1


@pytest.mark.parametrize(("threshold", "chance"), [(5, 1), (11, 0.4)])
def test_finds_a_threshold_on_the_batch_size(reproduced, threshold, chance):
    draw = random.Random(0).random
    found, server = reproduced(
        [1, 16], when=lambda state, body: len(state.running) >= threshold and draw() < chance, delay=0.02
    )
    assert (found.load, found.triggers, len(found.cases)) == ("16", ["concurrency"], 1)
    assert threshold <= found.least_concurrency <= threshold + 2
    assert script_fails(found, server)
    server.script = Planted()
    assert not script_fails(found, server)


@pytest.mark.parametrize(
    ("load", "when", "trigger"),
    [
        (4, lambda state, body: state.hit, "cache_hit"),
        ({"concurrency": 4, "cancel": 0.3}, lambda state, body: state.since_abort == 0, "abort"),
        ({"concurrency": 4, "background": 500}, lambda state, body: state.prefilling, "long_prefill"),
        (4, lambda state, body: state.served > 30, "request_count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_the_trigger(reproduced, load, when, trigger):
    found, server = reproduced(load, when=when)
    assert (found.triggers, found.least_concurrency) == ([trigger], 1)
    assert found.after_requests == (30 if trigger == "request_count" else None)
    assert script_fails(found, server)


def test_a_failure_that_is_there_from_the_start_needs_no_request_count_though_it_grows(reproduced):
    def when(state, body):
        return len(state.running) > 1 and (state.served > 100 or body["seed"] % 2)

    found, _ = reproduced(4, trials=200, when=when, delay=0.01)
    assert abtest.report("run").loads.onsets
    assert (found.triggers, found.after_requests) == (["concurrency"], None)


def test_names_values_swapped_between_requests(reproduced):
    found, _ = reproduced(8, swaps=True, delay=0.01)
    assert (found.triggers, found.least_concurrency) == (["concurrency", "cross_talk"], 2)


def test_finds_the_one_request_that_matters(reproduced):
    def only_digits(state, body):
        return len(state.running) > 1 and state.running[0].replace("-", "").isdigit() and "-" in state.running[0]

    assert reproduced(4, when=only_digits, delay=0.01)[0].cases == ["echo/digits-near"]


def test_a_failure_that_needs_no_load_is_not_blamed_on_it(reproduced):
    found, _ = reproduced(8, when=lambda state, body: body["seed"] % 4 == 0)
    assert (found.fails_alone, found.triggers, found.least_concurrency) == (True, [], 1)


def test_not_reproducing_comes_with_a_bound(reproduced):
    found, _ = reproduced(2, when=lambda state, body: state.served % 5 == 0, then=Planted())
    assert (found.reproduced, found.bundle, found.least_concurrency) == (False, None, None)
    assert 0 < found.rate_at_most < 0.2
    assert "Did not reproduce: 0 of " in found.answer


def test_lasting_damage_on_an_endpoint_claims_no_trigger(reproduced):
    found, _ = reproduced({"concurrency": 4, "cancel": 0.2}, when=lambda state, body: state.since_abort is not None)
    assert (found.reproduced, found.lasting, found.triggers, found.least_concurrency) == (True, True, [], None)
    assert "cannot restart an endpoint" in found.stopped_early


def test_the_bundle_warns_of_its_prompts_and_holds_no_key(serve, endpoints, monkeypatch):
    monkeypatch.setenv("KEY", "sk-planted")
    server = serve(lambda body: "```\n<script>\x1b[2J", api_key="sk-planted")
    abtest.run(endpoints(server, api_key_env="KEY"), out="run")
    bundle = Path(abtest.reproduce("run", "a/4/3").bundle)
    issue = (bundle / "issue.md").read_text()
    assert "This bundle contains the prompts" in issue
    assert "````\n⟦here⟧```\n<script>\\x1b[2J\n````" in issue
    assert not [path for path in bundle.iterdir() if "sk-planted" in path.read_text()]
    with pytest.raises(InputError, match="ARM/LOAD/INDEX, such as a/4/0"):
        abtest.reproduce("run", "3")


def test_a_model_that_fails_at_random_is_rarely_taken_for_a_load_fault(serve, endpoints):
    server = serve(Planted(lambda state, body: body["seed"] % 10 == 0, delay=0))

    def blames_load(seed):
        summary = abtest.run(
            endpoints(server, workload=ECHO, load={"concurrency": 8, "check": 8}, trials=96, seed=seed)
        )
        found = abtest.reproduce(summary.folder)
        needs_load = found.reproduced and not found.fails_alone
        return bool(summary.loads.onsets or summary.loads.aftermaths[0].lasting or needs_load)

    blamed = sum(map(blames_load, range(20)))
    assert blamed <= 1
