import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

import abtest
from tests.support.chat_server import calls_once
from tests.support.completions import BAD, GOOD, request

pytestmark = pytest.mark.slow


def diagnosed(server, body=None, **options):
    Path("request.json").write_text(json.dumps(body or request(), indent=1))
    return abtest.diagnose("request.json", endpoint=server.url, **{"repeats": 4, "concurrency": 4} | options)


def without_calls(message, body):
    return message | {"tool_calls": []}


def test_a_sound_server_passes_at_a_bound_that_falls_with_repeats(chat):
    server = chat()
    few, many = diagnosed(server), diagnosed(server, repeats=24)
    assert (few.passed, few.boundary, few.notes) == (True, None, [])
    assert many.rate_at_most["alone"] < few.rate_at_most["alone"] < 1
    assert len(few.matrix) == 10
    assert {(body["stream"], body["tool_choice"]) for body in server.bodies} == set(
        itertools.product((False, True), ("auto", "required"))
    )


@pytest.mark.parametrize(
    ("fault", "boundary", "said"),
    [
        ({"prompt": lambda text, body: text.replace("exec_command", "")}, "render", "is not described"),
        ({"prompt": lambda text, body: text.replace(">ls<", "><")}, "render", "only on the second turn"),
        ({"script": lambda body: BAD}, "generate", '"bash" is nowhere in the prompt'),
        ({"script": lambda body: GOOD.replace("<｜DSML｜tool_calls>", "")}, "generate", "silently repaired"),
        ({"message": without_calls}, "parse", "valid output was lost"),
        ({"message": lambda message, body: message | {"content": GOOD}}, "parse", "valid output was leaked"),
        ({"message": lambda m, body: without_calls(m, body) if body["stream"] else m}, "stream", "was lost"),
    ],
)
def test_names_the_boundary_of_a_planted_fault(chat, fault, boundary, said):
    found = diagnosed(chat(**fault))
    assert (found.boundary, found.passed) == (boundary, False)
    assert said in "\n".join([found.answer, *found.evidence])


def test_finds_a_name_that_the_model_could_have_copied(chat):
    found = diagnosed(chat(lambda body: BAD), request("Use bash to list the files."))
    assert '"bash" is in the prompt' in found.evidence[-1]


def test_a_harmless_difference_in_the_prompt_is_not_the_cause(chat):
    found = diagnosed(chat(lambda body: BAD, prompt=lambda text, body: text.replace("## Tools", "Hi.\n## Tools")))
    assert found.boundary == "generate"
    assert "harmlessly" in found.notes[0]


@pytest.mark.parametrize("choice", ["none", {"type": "function", "function": {"name": "exec_command"}}])
def test_keeps_to_the_requests_own_tool_choice(chat, choice):
    server = chat(lambda body: GOOD if isinstance(body["tool_choice"], dict) else "Hello.")
    assert diagnosed(server, request("Say hello.", tool_choice=choice)).passed
    assert choice in [body["tool_choice"] for body in server.bodies]


def test_finds_an_intermittent_fault(chat):
    count = itertools.count(1)
    found = diagnosed(chat(lambda body: calls_once(body) if next(count) % 30 else BAD))
    assert found.boundary == "generate"


def test_blames_no_boundary_that_it_cannot_see(chat):
    found = diagnosed(chat(lambda body: BAD, shows_ids=False))
    assert (found.boundary, found.passed) == (None, False)


def test_a_server_that_fails_some_requests_does_not_pass(chat):
    def refusing_streams(body):
        return web.Response(status=500) if body["stream"] else calls_once(body)

    found = diagnosed(chat(refusing_streams))
    assert not found.passed
    assert "500" in found.answer


def test_the_bundle_reproduces_the_fault_and_holds_no_key(chat, cli, monkeypatch):
    server = chat(lambda body: BAD, api_key="sk-0123456789abcdef")
    monkeypatch.setenv("KEY", server.api_key)
    Path("request.json").write_text(json.dumps(request(api_key=server.api_key)))
    result = cli("diagnose", "request.json", "--endpoint", server.url, "--api-key-env", "KEY", "--repeats=2", "--out=b")
    assert result.stdout.startswith("The first wrong boundary is generate: unknown_tool")
    assert not any(server.api_key in path.read_text() for path in Path("b").iterdir())
    for script, status in ((lambda body: BAD, 1), (calls_once, 0)):
        command = [sys.executable, "-I", "-S", "b/reproduce.py", chat(script).url]
        assert subprocess.run(command, capture_output=True).returncode == status


@pytest.mark.parametrize(("capture", "boundary"), [("chat", "parse"), ("chat-stream", "stream")])
def test_an_experiment_clears_quantization_when_only_the_response_loses_the_call(chat, endpoints, capture, boundary):
    servers = chat(), chat(message=without_calls), chat(lambda body: BAD)
    summary = abtest.run(endpoints(*servers, capture=capture, encoding={"thinking": True}))
    assert [result.boundaries for result in summary.results] == [{}, {boundary: 40}, {"generate": 40}]
    assert [(result.valid, result.delivered_valid) for result in summary.results] == [(40, 40), (40, 0), (0, 0)]
    assert sum("quantization is not the earliest failing boundary" in line for line in summary.answer) == 1
