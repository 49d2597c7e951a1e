"""Diagnosis and the proxy on real vLLM's V4 chat path. Only the model's tokens are replayed."""

import json
from pathlib import Path

import pytest

import abtest
from tests.engines.conftest import PLANTED_WORKER, installed_for_the_cpu, running
from tests.support.agents import with_openai, with_pydantic_ai
from tests.support.completions import BAD, GOOD, block, invoke, request
from tests.support.proxying import proxying

pytestmark = pytest.mark.engine

# vLLM 0.36 takes a string for a number wherever the schema allows both.
TICKET = {"type": "object", "properties": {"id": {"anyOf": [{"type": "integer"}, {"type": "string"}]}}}
TICKETS = [{"type": "function", "function": {"name": "open_ticket", "parameters": TICKET}}]
REPLIES = {
    "<tool_result>": "Seen.</think>There is one file.",
    "Invent": f"I will.</think>{BAD}",
    "open_ticket": f"I will.</think>{block(invoke('open_ticket', id='318'))}",
    "": f"I will look.</think>{GOOD}",
}
SHORT = {"max_tokens": 96, "reasoning_effort": "low"}


@pytest.fixture(scope="module")
def replies(session_folder):
    (session_folder / "replies.json").write_text(json.dumps(REPLIES))
    return {"PLANTED_TEXTS": str(session_folder / "replies.json")}


@pytest.fixture(scope="module")
def server(v4_stand_in, replies):
    with running("vllm", installed_for_the_cpu("vllm"), v4_stand_in, PLANTED_WORKER, **replies) as server:
        yield server


@pytest.mark.parametrize(
    ("body", "boundary", "said"),
    [
        (request(), None, "All boundaries passed"),
        (request(truncate_prompt_tokens=20), "render", '"exec_command" is not described'),
        (request("Invent a tool."), "generate", "unknown_tool (bash)"),
        (request(tools=TICKETS), "parse", "mistyped"),
    ],
)
def test_names_the_boundary(server, body, boundary, said):
    Path("request.json").write_text(json.dumps(body | SHORT))
    found = abtest.diagnose("request.json", endpoint=server.url, repeats=2, concurrency=2)
    assert found.boundary == boundary, found
    assert said in found.answer


def test_real_clients_complete_two_turns_through_the_proxy(server):
    with proxying(server.url) as url:
        assert with_openai(url, "stand-in") == with_openai(url, "stand-in", stream=True) == "There is one file."
        assert with_pydantic_ai(url, "stand-in") == ("There is one file.", ["ls"])
    assert Path("proxy.log").read_text().count(": ok") == 6, Path("proxy.log").read_text()
    assert abtest.diagnose("recording.jsonl").notes[-1].count("could not be seen") == 0
    with proxying(server.url) as url:
        with_openai(url, "stand-in", replay=lambda message: message | {"reasoning": None})
    assert abtest.diagnose("recording.jsonl").boundary == "client"


def test_launches_an_experiments_arm(experiment, v4_stand_in, replies):
    runtime = {"python": None, "gpus": 0, "flags": {"max-model-len": 1024} | PLANTED_WORKER.flags}
    path = experiment(
        {"a": {}},
        artifact=str(v4_stand_in),
        runtime=runtime | {"env": PLANTED_WORKER.env | replies},
        sampling={"max_tokens": 96},
    )
    Path("request.json").write_text(json.dumps(request("Invent a tool.", **SHORT)))
    found = abtest.diagnose("request.json", experiment=path, repeats=2, concurrency=2, out="bundle")
    assert found.boundary == "generate"
    assert "--tool-call-parser" in Path("bundle/issue.md").read_text()
