import base64
import json
from pathlib import Path

import pytest

from abtest import InputError
from abtest.dsml.conversation import Message, PastCall
from abtest.workloads.requests import read_requests
from tests.support.completions import TOOL, request

REQUESTS = [request("one"), request("two \u2028 lines")]
JSONL = "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in REQUESTS)
CALL = {"id": "1", "type": "function", "function": {"name": "exec_command", "arguments": '{"cmd": "ls"}'}}
AFTER_A_RESULT = [
    {"role": "user", "content": "go"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "ok"},
]


def read(content):
    Path("r.jsonl").write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return [case for _, case in read_requests(Path("r.jsonl"))]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + JSONL,
        JSONL.replace("\n", "\r\n"),
        "\n" + JSONL.replace("\n", "\n \n"),
        JSONL.strip(),
        json.dumps(REQUESTS),
        json.dumps(REQUESTS, indent=2),
    ],
    ids=range(6),
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert read(text) == read(JSONL)


@pytest.mark.parametrize(
    ("line", "call"),
    [
        (request(), True),
        (request(tools=[]), None),
        (request(messages=AFTER_A_RESULT), None),
        (request(messages=AFTER_A_RESULT, expects_call=True), True),
        (request(expects_call=False), None),
        (request(expect={"call": False}), False),
        (request(messages=AFTER_A_RESULT, expect={"tool": "exec_command"}), True),
    ],
)
def test_knows_when_a_call_is_due(line, call):
    assert read(line)[0].expect.call is call


def test_reads_messages_as_real_clients_write_them():
    as_object = CALL | {"function": {"name": "fs.read", "arguments": {"path": "é"}}}
    (case,) = read(
        {
            "model": "gpt",
            "temperature": 0,
            "tools": [TOOL],
            "messages": [
                {"role": "developer", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
                {"role": "user", "content": "go"},
                {"role": "assistant", "reasoning": "hm", "tool_calls": [as_object]},
                {"role": "tool", "tool_call_id": "1", "content": [{"type": "image_url", "image_url": {}}]},
                {"role": "developer", "content": "hurry"},
            ],
        }
    )
    assert case.messages == [
        Message("developer", "a\n\nb"),
        Message("user", "go"),
        Message("assistant", "", "hm", (PastCall("1", "fs.read", '{"path": "é"}'),)),
        Message("tool", "[Unsupported image_url]", call_id="1"),
        Message("developer", "hurry"),
    ]
    assert case.overridden == ("model", "temperature")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{oops}", "not valid JSON"),
        ('"text"', "a request should be a JSON object"),
        (json.dumps({"prompt": "x"}), "messages"),
        (json.dumps(request(messages=[{"role": "robot"}])), 'unknown role "robot"'),
        (json.dumps(request(messages=AFTER_A_RESULT[:2])), "should end with a user message or a tool result"),
        (json.dumps(request(tools=[TOOL, TOOL])), 'two tools are named "exec_command"'),
        (json.dumps(request(expect={"tool": "bash"})), 'expect.tool "bash" is not among the tools'),
        (json.dumps(request("\ud800")), "half of a surrogate pair"),
        (json.dumps(request(expect_call=True)), 'unknown field "expect_call"'),
        (json.dumps({"input": "go", "previous_response_id": "r"}), "previous_response_id"),
        ('{"a":' * 100_000, "nested too deeply"),
    ],
    ids=range(11),
)
def test_an_error_names_the_line(line, message):
    with pytest.raises(InputError, match=f"^r.jsonl:4: .*{message}"):
        read(f"{JSONL}\n{line}\n")


def test_a_responses_request_and_a_batch_line_read_like_the_chat_request():
    chat = request(messages=[{"role": "system", "content": "Hi."}, *AFTER_A_RESULT])
    chat["messages"][2] = AFTER_A_RESULT[1] | {"content": "Looking.", "reasoning": "hm"}
    responses = {
        "instructions": "Hi.",
        "tools": [{"type": "function", **TOOL["function"]}, {"type": "web_search"}],
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "go"}]},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "hm"}], "encrypted_content": "x"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]},
            {"type": "function_call", "call_id": "1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "1", "output": "ok"},
        ],
    }
    batch = {"custom_id": "job-7", "method": "POST", "url": "/v1/chat/completions", "body": chat, "expects_call": True}
    first, second, third = read([chat, responses, batch])
    assert (first.messages, first.tools) == (second.messages, second.tools) == (third.messages, third.tools)
    assert second.overridden == ("tools that the provider runs",)
    assert (third.id, third.expect.call) == ("job-7", True)


def test_a_har_file_gives_its_model_requests_with_what_their_replies_show():
    def entry(reply, url="http://host/v1/chat/completions?key=planted", status=200):
        post = {"text": json.dumps(request(messages=AFTER_A_RESULT))}
        content = {"text": base64.b64encode(reply.encode()).decode(), "encoding": "base64"}
        sent = {
            "method": "POST",
            "url": url,
            "headers": [{"name": "Authorization", "value": "planted"}],
            "postData": post,
        }
        return {"request": sent, "response": {"status": status, "content": content}}

    def stream(*deltas):
        return "".join(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas)

    answer = {"choices": [{"message": {"content": "Done.", "tool_calls": []}, "finish_reason": "stop"}]}
    entries = [
        entry("", url="http://host/login"),
        entry(stream({"tool_calls": [CALL]})),
        entry(stream({"content": "<｜DS"}, {"content": "ML｜tool_calls>"})),
        entry(json.dumps(answer)),
        entry("busy", status=503),
    ]
    cases = read({"log": {"entries": entries}})
    assert [(case.expect.call, "recorded" in case.rule) for case in cases] == [
        (True, True),
        (True, True),
        (None, True),
        (None, False),
    ]
    assert "planted" not in str(cases)
