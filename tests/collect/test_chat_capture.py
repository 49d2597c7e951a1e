import pytest

import abtest
from tests.support.checkpoints import token_ids
from tests.support.completions import GOOD

CALL = {"id": "1", "function": {"name": "exec_command", "arguments": '{"cmd": "ls"}'}}
UNWRAPPED = GOOD.replace("<｜DSML｜tool_calls>", "")


def parsed(raw=None):
    ids = {"token_ids": [*token_ids(raw), 257]} if raw else {}
    return lambda body: {"message": {"content": None, "tool_calls": [CALL]}, **ids}


@pytest.mark.parametrize("capture", ["chat", "chat-stream"])
def test_judges_the_raw_ids_even_when_the_parser_repairs_them(serve, endpoints, capture):
    sound, repaired = serve(parsed(GOOD)), serve(parsed(UNWRAPPED))
    summary = abtest.run(endpoints(sound, repaired, capture=capture))
    assert [(result.valid, result.delivered_valid) for result in summary.results] == [(40, 40), (0, 40)]
    assert summary.results[1].findings == {"missing_wrapper": 40}
    assert not sound.bodies[0].keys() & {"tool_choice", "parallel_tool_calls", "reasoning_effort"}
    assert sound.bodies[0]["chat_template_kwargs"] == {"thinking": False}


def test_a_parsed_only_arm_is_never_compared_with_a_raw_one(serve, endpoints):
    summary = abtest.run(
        endpoints(serve(parsed(GOOD)), serve(parsed()), serve(parsed(GOOD)), capture="chat", margin=0.9)
    )
    assert [(result.parsed_only, result.valid) for result in summary.results] == [(False, 40), (True, 40), (False, 40)]
    assert [(found.arm, found.verdict) for found in summary.comparisons] == [("c", "equivalent")]
    assert "b cannot be compared with a: one is parsed only" in summary.answer[1]
    assert not summary.passes_gate
