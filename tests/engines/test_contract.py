"""What abtest assumes of an engine, checked on each real one."""

import json
import re
from pathlib import Path

import openai
import pytest

import abtest
from abtest import InputError
from abtest.collect.client import whole
from abtest.collect.probes import reset_cache
from abtest.dsml.prompt import Prompt
from abtest.dsml.vocabulary import Vocabulary
from abtest.records.folder import RunFolder
from abtest.runtimes.engines import ENGINES
from abtest.runtimes.wire import read_completion
from tests.engines.conftest import running
from tests.support.completions import request
from tests.support.processes import listening_addresses, marked
from tests.support.proxying import proxying

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module", params=list(ENGINES))
def server(request, cpu_python, v4_stand_in):
    with running(request.param, cpu_python(request.param), v4_stand_in) as server:
        yield server


@pytest.fixture
def run(server, experiment):
    def run(arms, **settings):
        defaults = {"vary": ["endpoint", "capture", "encoding"], "trials": 2, "load": 1}
        defaults["sampling"] = {"temperature": 0, "max_tokens": 12}
        summary = abtest.run(experiment(arms, endpoint=server.url, artifact=str(server.folder), **defaults | settings))
        return summary, list(RunFolder(Path(summary.folder)).trials())

    return run


@pytest.mark.parametrize("thinking", [False, True])
def test_every_capture_gives_the_same_raw_output_for_the_prompt_that_we_render(server, run, thinking):
    arms = {capture: {"capture": capture} for capture in ("tokens", "chat", "chat-stream")}
    summary, trials = run(arms, encoding={"thinking": thinking})
    vocabulary = Vocabulary((server.folder / "tokenizer.json").read_bytes())
    assert [trial.error for trial in trials] == [None] * 6
    assert [trial.completion.server_prompt for trial in trials] == [None] * 6
    for trial in trials:
        completion = trial.completion
        assert completion.text == vocabulary.completion_text(completion.ids, completion.finish_reason != "length", [2])
        assert (completion.message is None) == (trial.arm == "tokens")
        assert (completion.first_token is not None) == (trial.arm == "chat-stream")
    # The first arm fills the prefix cache, which changes the arithmetic a little; the other two both read it.
    assert len({tuple(t.completion.ids) for t in trials if t.index == 0 and t.arm != "tokens"}) == 1
    assert not any(arm.parsed_only for arm in summary.arms.values())


def test_says_its_version_and_settings_and_whether_it_honours_seeds(server, run):
    arm = run({"a": {}})[0].arms["a"]
    assert arm.runtime.endswith(server.engine.cpu_version)
    assert arm.engine_choices.keys() >= {"dtype", "kv_dtype", "block_size"}
    assert arm.honours_seeds is (server.engine.name == "vllm")


def test_the_prefix_cache_can_be_reset(server):
    def cached_after(reset):
        assert not reset or server.ask(lambda client: reset_cache(client, server.engine.reset_cache_route))

        async def cached(client):
            body = b'{"model": "stand-in", "prompt": %b, "max_tokens": 1}' % str([500] * 64).encode()
            async with client.send("POST", f"{client.api}/completions", body) as chunks:
                return read_completion(await whole(chunks), Prompt.of([])).cached_tokens or 0

        return server.ask(cached)

    assert [cached_after(reset) > 0 for reset in (True, False, True)] == [False, True, False]


def test_a_forced_call_under_our_grammar_is_well_formed(run):
    tool = {
        "name": "set",
        "parameters": {"properties": {"level": {"enum": ["a.b", "c d"], "type": "string"}}, "required": ["level"]},
    }
    arms = {"a": {"mitigations": {"force_tool": "set", "constrain": True}}}
    _, (trial,) = run(arms, requests=[request(tools=[tool])], trials=1, sampling={"temperature": 0, "max_tokens": 64})
    assert trial.completion.begun.endswith('invoke name="set">\n')
    assert re.match('<｜DSML｜parameter name="level" string="true">(a.b|c d)</', trial.completion.text)


def test_a_cold_load_misses_the_cache_and_the_server_reports_what_it_runs(run):
    load = {"concurrency": 2, "cache": "cold", "cancel": 0.4, "background": 50}
    served = run({"a": {}}, load=load, trials=4)[0].results[0].served
    assert served.server_most_running is not None
    assert (served.cancelled > 0, served.background > 0, served.cache_hit_share or 0) == (True, True, 0)
    assert not [limit for limit in served.limits if "failed" in limit]


def test_shows_its_prompt_and_raw_output_to_diagnose_and_the_proxy(server):
    body = request(model="stand-in", max_tokens=4, temperature=0)
    Path("request.json").write_text(json.dumps(body))
    with proxying(server.url) as url, openai.OpenAI(base_url=url, api_key="none") as client:
        assert client.chat.completions.create(**body).choices
        assert all(chunk.choices for chunk in client.chat.completions.create(**body, stream=True))
    live = abtest.diagnose("request.json", endpoint=server.url, repeats=1, concurrency=1)
    for found in (live, abtest.diagnose("recording.jsonl")):
        assert found.boundary == "generate", found  # four tokens make no call
        assert not [note for note in found.notes if "could not be seen" in note or "errors" in note]


def test_states_its_context(run):
    with pytest.raises(InputError, match="longer than the context of 1,024"):
        run({"a": {}}, sampling={"max_tokens": 1000})


def test_listens_only_on_loopback(server):
    assert listening_addresses(marked("MARK", server.mark)) == {"127.0.0.1"}
