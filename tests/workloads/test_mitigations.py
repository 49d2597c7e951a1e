import json
import re
from pathlib import Path

import pytest

import abtest
from abtest import RefusedError
from abtest.dsml.tools import read_tools
from abtest.dsml.write import Writer
from tests.support.checkpoints import text_of, token_ids
from tests.support.completions import BAD, GOOD, TOOL, block, invoke, request

OTHER = block(invoke("exec_command", cmd="pwd"))


def past(name, arguments):
    return {"id": "reused", "function": {"name": name, "arguments": arguments}}


POISONED = [
    {"role": "user", "content": "one"},
    {"role": "assistant", "tool_calls": [past("bash", {"command": "ls"})]},
    {"role": "tool", "tool_call_id": "reused", "content": "no such tool"},
    {"role": "assistant", "tool_calls": [past("exec_command", {"cmd": "ls"}), past("bash", {})]},
    {"role": "tool", "tool_call_id": "reused", "content": "a listing"},
    {"role": "tool", "tool_call_id": "reused", "content": "no such tool"},
    {"role": "user", "content": "two"},
]


@pytest.fixture
def defended(serve, experiment):
    """Runs a plain arm and a defended one. Gives the summary, and the defended arm's prompts and bodies."""

    def run(mitigations, script=lambda prompt: GOOD, **settings):
        server = serve(lambda body: script(text_of(body["prompt"])))
        arms = {"plain": {}, "defended": {"mitigations": mitigations}}
        settings = {"trials": 20, "load": 1, "vary": ["endpoint", "mitigations"]} | settings
        summary = abtest.run(experiment(arms, endpoint=server.url, **settings))
        return summary, text_of(server.bodies[-1]["prompt"]), server.bodies[-1]

    return run


def test_a_mitigation_is_a_confound_like_any_other(experiment):
    with pytest.raises(RefusedError, match=r"mitigations.footer: unset in a, names in b"):
        abtest.plan(experiment({"a": {}, "b": {"mitigations": ["footer"]}}))


def test_the_footer_follows_the_tools_and_its_example_has_real_markers(defended):
    summary, prompt, body = defended({"footer": "example"})
    footer = prompt.partition("invoke tool calls.\n")[2].partition("<｜User｜>")[0]
    assert "- exec_command: cmd\n" in footer
    assert footer.endswith(block(invoke("exec_command", cmd="...")) + "\n")
    assert body["prompt"].count(token_ids("｜DSML｜")[0]) == prompt.count("｜DSML｜")
    assert summary.answer[0].count("Only mitigations.footer differs") == 1


def test_the_manifest_stands_just_before_the_users_last_message(defended):
    _, prompt, _ = defended("manifest", requests=[request(messages=POISONED)])
    assert prompt.endswith("Available tools:\n- exec_command: cmd\n\ntwo<｜Assistant｜></think>")
    assert prompt.count("Available tools") == 1


def test_stripping_takes_invalid_calls_and_their_results_even_when_ids_are_reused(defended):
    summary, prompt, _ = defended(
        "strip_history", lambda p: BAD if "bash" in p else GOOD, requests=[request(messages=POISONED)]
    )
    assert ("a listing" in prompt, "no such tool" in prompt) == (True, False)
    assert summary.comparisons[0].verdict == "better"


@pytest.mark.parametrize("thinking", [False, True])
def test_a_forced_call_is_begun_in_the_prompt_and_judged_whole(defended, thinking):
    opening, _, rest = GOOD.partition("<｜DSML｜parameter")
    reply = {"text": "<｜DSML｜parameter" + rest, "token_ids": token_ids("<｜DSML｜parameter" + rest)}
    summary, prompt, _ = defended({"force_tool": "exec_command"}, lambda p: reply, encoding={"thinking": thinking})
    assert prompt.endswith("</think>" + opening)
    assert [result.valid for result in summary.results] == [0, 20]


def test_constrained_decoding_sends_a_grammar_of_the_valid_calls(defended):
    grammar = defended("constrain")[2]["structured_outputs"]["regex"]
    assert all(re.fullmatch(grammar, text) for text in (GOOD, "Sure." + GOOD, "Only a < b."))
    assert not any(re.fullmatch(grammar, text) for text in (BAD, GOOD + "x", block(invoke("exec_command")), block()))
    assert re.fullmatch(Writer("v4").grammar(read_tools([TOOL]), thinking=True, begun=""), "hm</think>" + GOOD)


def test_a_retry_is_reported_beside_the_first_attempt_and_never_in_its_place(defended):
    summary, prompt, _ = defended("retry", lambda p: GOOD if "Error: unknown tool (bash)" in p else BAD)
    assert [(result.valid, result.valid_after_repair) for result in summary.results] == [(0, None), (0, 20)]
    assert (summary.comparisons[0].difference, summary.comparisons[0].after_repair.verdict) == (0, "better")
    assert "after repair it is better" in summary.answer[0]
    assert BAD in prompt
    assert abtest.report(summary.folder).results == summary.results


def test_a_call_written_as_text_is_not_retried_but_a_stored_retry_of_one_counts(defended):
    summary, *_ = defended("retry", lambda p: GOOD if "Error" in p else "```bash\nls\n```", trials=4)
    assert (summary.results[1].findings, summary.results[1].valid_after_repair) == ({"call_as_text": 4}, 0)
    records = Path(summary.folder, "trials.jsonl")
    retried = {"later": [{"text": GOOD, "finish_reason": "stop"}]}
    trials = (json.loads(line) for line in records.read_text().splitlines())
    records.write_text("".join(json.dumps(trial | retried) + "\n" for trial in trials))
    assert abtest.report(summary.folder).results[1].valid_after_repair == 4


@pytest.mark.parametrize(
    ("aliases", "call", "repaired"),
    [
        (True, invoke("bash", command="ls"), True),
        (True, invoke("ExecCommand", arguments={"cmd": "ls"}), True),
        (True, invoke("bash", command="ls", description="List."), False),
        (True, invoke("bash", command="ls", cmd="pwd"), False),
        (True, invoke("delete_everything", cmd="ls"), False),
        (
            {"bash": "exec_command", "command": "cmd", "description": None},
            invoke("bash", command="ls", description="x"),
            True,
        ),
    ],
    ids=range(6),
)
def test_aliases_repair_only_what_is_unambiguous(defended, aliases, call, repaired):
    result = defended({"aliases": aliases}, lambda p: block(call), trials=2)[0].results[1]
    assert (result.valid, result.valid_after_repair) == (0, 2 * repaired)


@pytest.mark.parametrize(
    ("replies", "course", "finding"),
    [
        ([GOOD, OTHER, "All done."], "resumed", None),
        ([GOOD, GOOD, "All done."], "repeated", None),
        ([GOOD, "I stop here."], "gave_up", "no_call"),
        ([GOOD, OTHER, ""], "gave_up", None),
        ([GOOD, BAD, "Sorry."], "broke", "unknown_tool"),
        ([BAD, BAD, BAD], "poisoned", "unknown_tool"),
        ([BAD, GOOD, OTHER], "resumed", "unknown_tool"),
        (["```sh\nls\n```"], "ended", "call_as_text"),
    ],
)
def test_an_episode_is_one_trial_with_a_course(serve, endpoints, replies, course, finding):
    server = serve(lambda body: replies[text_of(body["prompt"]).count("<tool_result>")])
    case = request(steps=[{"result": "a.py b.py", "expect": {"tool": "exec_command"}}])
    summary = abtest.run(
        endpoints(server, requests=[case], workload={"requests": "requests.jsonl", "turns": 3}, trials=2)
    )
    assert (summary.results[0].episodes, summary.results[0].findings) == ({course: 2}, {finding: 2} if finding else {})
    assert len(server.bodies) == 2 * len(replies)
    assert any("<tool_result>a.py b.py" in text_of(body["prompt"]) for body in server.bodies) == (GOOD in replies[:2])


def test_an_episode_that_loses_a_later_turn_is_an_error_not_a_success(serve, endpoints):
    server = serve(
        lambda body: {"text": "", "finish_reason": "abort"} if "<tool_result>" in text_of(body["prompt"]) else GOOD
    )
    result = abtest.run(endpoints(server, workload={"requests": "requests.jsonl", "turns": 2}, trials=4)).results[0]
    assert (result.valid, result.errors) == (0, 4)


def test_a_correction_reaches_the_model_even_when_history_is_stripped(defended):
    summary, prompt, _ = defended(["strip_history", "retry"], lambda p: GOOD if "Error: unknown tool" in p else BAD)
    assert (summary.results[1].valid_after_repair, BAD in prompt) == (20, False)


def test_mitigations_read_a_schema_through_its_refs(defended):
    arguments = {"properties": {"n": {"anyOf": [{"type": "integer"}, {"type": "null"}]}}, "required": ["n"]}
    tool = {"name": "f", "parameters": {"$ref": "#/$defs/A", "$defs": {"A": arguments}}}
    _, prompt, body = defended({"footer": "example", "constrain": True}, requests=[request(tools=[tool])], trials=1)
    assert "- f: n\n" in prompt
    assert block(invoke("f", n=1)) in prompt
    assert re.fullmatch(body["structured_outputs"]["regex"], block(invoke("f", n=None)))
