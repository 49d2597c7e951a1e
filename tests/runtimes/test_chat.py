import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtest.dsml.prompt import Prompt
from abtest.runtimes.chat import ChatReply
from abtest.runtimes.wire import BadReplyError, read_completion
from tests.conftest import DATA

STREAMS = {"vllm/chat_toolcall_stream.sse": "get_weather", "sglang/v4_chat_forced_ebnf_stream.sse": "read"}


def assembled(*chunks):
    reply = ChatReply()
    for chunk in chunks:
        reply.feed(chunk)
    return reply.completion(Prompt.of([]))


def sample(name):
    return json.dumps(json.loads((DATA / "wire" / name).read_text())["response"]).encode()


@given(st.sampled_from(list(STREAMS)), st.lists(st.integers(0, 20_000), max_size=20), st.booleans())
def test_a_stream_gives_the_same_call_and_ids_wherever_it_is_cut(name, cuts, crlf):
    stream = (DATA / "wire" / name).read_bytes()
    whole = assembled(stream)
    stream = stream.replace(b"\n", b"\r\n") if crlf else stream
    cuts = [0, *sorted(cuts), len(stream) + 20_000]
    assert assembled(*(stream[start:end] for start, end in pairwise(cuts))) == whole
    assert whole.message.calls[0].name == STREAMS[name]
    assert json.loads(whole.message.calls[0].arguments)
    assert whole.ids[-1] == 2


def test_a_whole_reply_equals_its_stream():
    reply = ChatReply()
    reply.add(sample("vllm/chat_toolcall.json"))
    whole, streamed = (
        reply.completion(Prompt.of([])),
        assembled((DATA / "wire/vllm/chat_toolcall_stream.sse").read_bytes()),
    )
    assert (whole.ids, whole.server_prompt) == (streamed.ids, streamed.server_prompt)
    assert whole.message.reasoning == streamed.message.reasoning == "Need weather."


@pytest.mark.parametrize("name", ["chat_stream_aborted.sse", "generate_err_toolong_stream.sse"])
def test_a_failure_under_http_200_is_no_completion(name):
    with pytest.raises(BadReplyError, match=r"(?i)abort|context length"):
        assembled((DATA / "wire/sglang" / name).read_bytes())


def test_a_stream_that_just_stops_is_no_completion():
    with pytest.raises(BadReplyError):
        assembled(b"\n\n".join((DATA / "wire/vllm/chat_toolcall_stream.sse").read_bytes().split(b"\n\n")[:20]))


def test_reads_sglangs_completions():
    assert read_completion(sample("sglang/completions_token_ids.json"), Prompt.of([])).ids[-2:] == [30, 2]
