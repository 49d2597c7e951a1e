import json
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from aiohttp import web

import abtest
from tests.support.agents import with_openai, with_pydantic_ai
from tests.support.completions import BAD, GOOD, TOOL, request
from tests.support.processes import wait_for
from tests.support.proxying import proxying

pytestmark = pytest.mark.slow
ANSWER = "There is one file."


def post(url, body, **headers):
    headers["Content-Type"] = "application/json"
    return urllib.request.urlopen(urllib.request.Request(f"{url}/chat/completions", json.dumps(body).encode(), headers))


def test_real_clients_complete_two_turns_and_the_recording_is_a_workload(chat, endpoints):
    server = chat()
    with proxying(server.url) as url:
        assert with_openai(url) == with_openai(url, stream=True) == ANSWER
        assert with_pydantic_ai(url) == (ANSWER, ["ls"])
    assert Path("proxy.log").read_text().count(": ok") == 6
    assert abtest.diagnose("recording.jsonl").passed
    settings = {"workload": {"requests": "recording.jsonl"}, "capture": "chat", "encoding": {"thinking": True}}
    assert abtest.run(endpoints(server, vary=[], **settings)).results[0].valid == 40


def with_call(message, **changes):
    return message | {"tool_calls": [message["tool_calls"][0] | changes]}


@pytest.mark.parametrize(
    ("replay", "said"),
    [
        (lambda message: message | {"reasoning": None}, "reasoning of a turn with a tool call was dropped"),
        (lambda message: with_call(message, id="call_0"), 'became "call_0"'),
        (lambda message: with_call(message, function={"name": "exec_command", "arguments": "{}"}), "were changed"),
    ],
)
def test_catches_a_client_that_changes_the_history(chat, replay, said):
    with proxying(chat().url) as url:
        with_openai(url, replay=replay)
    found = abtest.diagnose("recording.jsonl")
    assert found.boundary == "client"
    assert said in found.answer
    assert said in Path("proxy.log").read_text()


def test_blames_no_client_that_trims_discards_or_repeats(chat):
    def ask(*messages, **fields):
        reply = json.load(post(url, request() | {"messages": list(messages)} | fields))["choices"][0]["message"]
        return [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "a.txt"}]

    (user,) = request()["messages"]
    with proxying(chat(lambda body: GOOD).url) as url:
        first, *_ = (ask(user) for _ in range(20))
        ask(user, *ask(user, *first))
        ask(user, {"role": "user", "content": "Never mind."})
        ask(user, *ask(user, n=2))
    assert "client" not in Path("proxy.log").read_text()
    assert abtest.diagnose("recording.jsonl").passed


@pytest.mark.parametrize("options", [[], ["--mitigations", "retry"]])
def test_passes_a_refusal_on_as_it_came_and_records_it(chat, options):
    server = chat(lambda body: web.json_response({"error": {"code": 7}}, status=429, headers={"Retry-After": "3"}))
    with proxying(server.url, *options) as url, pytest.raises(urllib.error.HTTPError) as refusal:
        post(url, request())
    assert (refusal.value.status, refusal.value.headers["Retry-After"]) == (429, "3")
    assert json.load(refusal.value) == {"error": {"code": 7}}
    assert "HTTP 429" in Path("recording.jsonl").read_text()


def test_appends_only_to_a_recording(chat, cli):
    Path("notes.txt").write_text("one\ntwo")
    result = cli("proxy", "--upstream", chat().url, "--port", 0, "--record", "notes.txt", timeout=30)
    assert (result.returncode, Path("notes.txt").read_text()) == (2, "one\ntwo")
    for _ in range(2):
        with proxying(chat().url) as url:
            post(url, request()).read()
    assert len(Path("recording.jsonl").read_text().splitlines()) == 2


def test_passes_credentials_on_and_stores_none(chat):
    server = chat(api_key="sk-0123456789abcdef")
    with proxying(server.url) as url:
        assert with_openai(url, key=server.api_key) == ANSWER
        with pytest.raises(urllib.error.HTTPError, match="401"):
            tools = [TOOL, {"type": "mcp", "headers": {"Authorization": f"Bearer {server.api_key}"}}]
            body = request(metadata={"api_key": server.api_key}, tools=tools)
            post(url, body, Authorization="Bearer sk-0123456789abcdeX")
        with pytest.raises(urllib.error.HTTPError, match="403"):
            post(url, request(), Host="example.com")
    stored = Path("recording.jsonl").read_text() + Path("proxy.log").read_text()
    assert "HTTP 401" in stored
    assert "0123456789" not in stored


def test_streams_as_it_comes_and_a_hang_up_cancels_upstream(chat):
    server = chat()
    server.pause = 600
    with proxying(server.url) as url:
        with post(url, request(stream=True)) as response:
            assert b"exec_command" in response.readline()
        wait_for(lambda: server.hung_up == 1, seconds=10)
        server.pause = 0
        post(url, request()).read()
    assert json.loads(Path("recording.jsonl").read_text().splitlines()[0])["recorded"] == {
        "error": "the client hung up"
    }
    assert abtest.diagnose("recording.jsonl").passed


def test_mitigations_leave_the_rest_of_a_conversation_alone(chat):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    user = {"role": "user", "name": "ann", "content": [{"type": "text", "text": "How do I list these?"}, image]}
    call = {"id": "1", "type": "function", "function": {"name": "exec_command", "arguments": '{"cmd": "ls"}'}}
    history = [user, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": "a"}]
    other = image | {"image_url": {"url": "data:,2"}}
    history += [step for shown in (image, other) for step in (history[1], history[2] | {"content": [shown]})]
    server = chat(lambda body: "```bash\nls\n```")
    with proxying(server.url, "--mitigations", "footer, manifest, strip_history, retry") as url:
        post(url, request(messages=[*history, user])).read()
        post(url, {"messages": [*history, user]}).read()
    defended, without_tools = (body["messages"] for body in server.bodies)  # and neither was retried
    assert without_tools == [*history, user]
    assert (defended[0]["role"], defended[1:-1]) == ("system", history)
    assert defended[-1] | {"content": defended[-1]["content"][1:]} == user


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("mitigations", "requests"), [("footer, retry: 2", 3), ("aliases", 2)])
def test_applies_mitigations(chat, mitigations, requests, stream):
    server = chat(lambda body: BAD if len(server.bodies) == 1 else "Done." if "a.txt" in str(body) else GOOD)
    names = []
    with proxying(server.url, "--mitigations", mitigations) as url:
        answer = with_openai(url, stream=stream, replay=lambda m: names.append(m["tool_calls"][0]["function"]) or m)
    assert (answer, len(server.bodies)) == ("Done.", requests)
    assert (names[0]["name"], json.loads(names[0]["arguments"])) == ("exec_command", {"cmd": "ls"})
    assert ("exec_command" in str(server.bodies[0]["messages"])) == ("footer" in mitigations)
    assert abtest.diagnose("recording.jsonl").boundary == "generate"
