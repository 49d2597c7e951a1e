import itertools
import json
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

import abtest
from tests.support.chat_server import calls_once
from tests.support.completions import BAD, GOOD, TOOL, block, good_in, invoke, request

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


def test_a_sound_v41_server_passes(chat):
    body = request()
    body["messages"].insert(0, {"role": "system", "content": "Never write <｜DSML｜tool_calls> in prose."})
    found = diagnosed(chat(lambda body: calls_once(body).replace(GOOD, good_in("v4.1")), dialect="v4.1"), body)
    assert (found.passed, found.notes) == (True, [])


@pytest.mark.parametrize("text", ['Use the "exec_command" tool.', 'Like this:\n\n{"name": "exec_command"}'])
def test_a_system_prompt_may_quote_a_tool(chat, text):
    body = request()
    body["messages"].insert(0, {"role": "system", "content": text})
    assert diagnosed(chat(), body).passed


def test_a_server_may_keep_only_the_first_call_if_it_is_asked_to(chat):
    two = block(invoke("exec_command", cmd="ls"), invoke("exec_command", cmd="pwd"))
    server = chat(lambda body: two, message=lambda message, body: message | {"tool_calls": message["tool_calls"][:1]})
    assert diagnosed(server, request(parallel_tool_calls=False)).passed
    assert diagnosed(server).boundary == "parse"


def test_sends_a_responses_request_as_the_chat_route_takes_it(chat):
    tools = [{"type": "function", **TOOL["function"]}, {"type": "mcp", "authorization": "planted-secret"}]
    body = {"input": "List the files.", "tools": tools, "max_output_tokens": 99, "reasoning": {"effort": "high"}}
    assert diagnosed(server := chat(), body | {"store": False}).passed
    settings = {"max_tokens": 99, "reasoning_effort": "high", "tool_choice": "auto", "stream": False}
    assert server.bodies[0] == request(**settings, model=server.model, return_token_ids=True)


@pytest.mark.parametrize(
    ("status", "said", "boundary"),
    [(400, "bad history", "render"), (400, "over the maximum context length", None), (503, "overloaded", None)],
)
def test_only_a_refusal_of_the_history_is_blamed_on_render(chat, status, said, boundary):
    def script(body):
        return web.Response(status=status, text=said) if body["messages"][-1]["role"] == "tool" else GOOD

    found = diagnosed(chat(script))
    assert (found.boundary, found.passed) == (boundary, False)


def test_one_slip_under_load_is_not_said_to_need_load(chat):
    count = itertools.count()
    found = diagnosed(chat(lambda body: BAD if next(count) == 20 else calls_once(body)), out="bundle")
    assert found.answer.endswith("in 1 of 56 replies.")
    assert "'fails_alone': True" in Path("bundle/reproduce.py").read_text()


def test_one_slip_of_the_parser_does_not_excuse_every_stream(chat):
    count = itertools.count()
    server = chat(message=lambda m, body: without_calls(m, body) if next(count) == 0 or body["stream"] else m)
    assert diagnosed(server).boundary == "stream"


def test_an_arms_settings_fill_in_what_the_request_leaves_out(chat, endpoints):
    path = endpoints(
        server := chat(), vary=[], sampling={"temperature": 0.3, "top_p": 0.9}, encoding={"thinking": True}
    )
    Path("request.json").write_text(json.dumps(request(temperature=1)))
    assert abtest.diagnose("request.json", experiment=path, repeats=2, concurrency=1).passed
    sent = server.bodies[-1]
    assert (sent["temperature"], sent["top_p"], sent["chat_template_kwargs"]) == (1, 0.9, {"thinking": True})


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
