import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abtest.dsml.judge import Expectation, judge
from abtest.dsml.repetition import find_loop
from abtest.dsml.tools import Tool, read_tools, toolbox
from abtest.errors import InputError
from tests.support.completions import GOOD, TOOL, block, invoke

CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "data/dsml.jsonl").read_text().splitlines()]
DUE = Expectation(call=True)


def judged(raw, schema=None, expect=DUE, thinking=False, **options):
    tools = read_tools([TOOL]) if schema is None else [Tool("f", parameters=schema)]
    return judge(raw, toolbox(tools), expect, thinking=thinking, **options)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_agrees_with_the_labelled_cases(case):
    judgment = judge(
        case["raw"],
        toolbox(read_tools(case["tools"])),
        Expectation(call=case["expects_call"] or None),
        thinking=case["thinking"],
        dialect=case["dialect"],
        truncated=case["finish_reason"] == "length",
    )
    assert judgment.finding == case["finding"]
    if judgment.valid:
        assert msgspec.to_builtins(judgment.calls) == case["calls"]


@pytest.mark.parametrize(
    ("raw", "thinking", "finding"),
    [
        (block(), False, "no_call"),
        (GOOD.replace("tool_calls", "function_calls"), False, "malformed_tag"),
        (f"draft: {GOOD}</think>{GOOD}", True, "call_in_reasoning"),
        (f"the ｜DSML｜ marker</think>{GOOD}", True, "special_token_leak"),
        (f"a</think>b</think>{GOOD}", True, "special_token_leak"),
        (f"</think>{GOOD}", False, "special_token_leak"),
        (block(invoke("exec_command", cmd="grep '<think></think>' log")), False, None),
        (block(invoke("exec_command", cmd="grep ｜DSML｜ log")), False, "malformed_tag"),
        (GOOD + "\u00a0", False, "trailing_text"),
        (GOOD + " \r\n\t", False, None),
        ("```shader\nls\n```", False, "no_call"),
        ("```Bash\nls\n```", False, "call_as_text"),
        ('{"name": "exec_command"}', False, "call_as_text"),
        ("my_exec_command(x)", False, "no_call"),
        (block(invoke("exec_command", cmd=1), invoke("bash")), False, "unknown_tool"),
    ],
)
def test_decides_the_edge_cases_as_documented(raw, thinking, finding):
    assert judged(raw, thinking=thinking).finding == finding


@pytest.mark.parametrize(
    ("schema", "value", "finding"),
    [
        ({"type": "integer"}, 3.0, None),
        ({"type": "integer"}, 3.5, "wrong_type"),
        ({"type": "number"}, True, "wrong_type"),
        ({"type": ["string", "null"]}, None, None),
        ({"oneOf": [{"$ref": "#/$defs/a~1b"}, {"type": "null"}]}, "3", "wrong_type"),
        ({"$ref": "#/$defs/loop"}, [[[]]], None),
        ({"$ref": "#/$defs/loop"}, [[1]], "schema_violation"),
        ({"$ref": "http://127.0.0.1:9/never-fetched.json#/a"}, 1, None),
        ({"const": {"$ref": "x.json"}}, {"$ref": "x.json"}, None),
        ({"$ref": "#whole"}, "3", "wrong_type"),
        ({"type": "integer", "description": None, "required": True}, 1, None),
        ({"items": [{"type": "integer"}]}, ["a"], "schema_violation"),
        ({"minimum": 1, "exclusiveMinimum": True}, 1, "schema_violation"),
        ({"enum": ["a"]}, 1, "schema_violation"),
        ({"type": "string", "format": "email"}, "formats only annotate", None),
    ],
)
def test_checks_values_against_their_schema(schema, value, finding):
    definitions = {
        "a/b": {"type": "integer", "$anchor": "whole"},
        "loop": {"type": "array", "items": {"$ref": "#/$defs/loop"}},
    }
    assert judged(block(invoke("f", x=value)), {"properties": {"x": schema}, "$defs": definitions}).finding == finding


def test_follows_a_ref_at_the_top_of_a_schema():
    schema = {"$ref": "#/$defs/Args", "$defs": {"Args": {"properties": {"x": {}}, "required": ["x"]}}}
    assert judged(block(invoke("f", x=1)), schema).valid
    assert judged(block(invoke("f")), schema).finding == "missing_parameter"


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        ("1e999", None),
        (" 1\n", None),
        ("-Infinity", "bad_json_value"),
        ("01", "bad_json_value"),
        ("", "bad_json_value"),
        ('"a\nb"', "bad_json_value"),
        ("[" * 100000, "bad_json_value"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_reads_exactly_rfc_8259(text, finding):
    raw = block(invoke("f", x=7)).replace(">7<", f">{text}<")
    assert judged(raw, {"properties": {"x": {"type": "number"}}}).finding == finding


def test_reports_every_finding_at_its_offset():
    raw = block(invoke("exec_command", dir="/")) + "Done."
    assert [(fault.finding, fault.offset) for fault in judged(raw).faults] == [
        ("trailing_text", raw.index("Done.")),
        ("unknown_parameter", raw.index("<｜DSML｜parameter")),
        ("missing_parameter", raw.index("<｜DSML｜invoke")),
    ]


def test_gives_no_calls_for_broken_markup():
    assert judged(GOOD.removesuffix("</｜DSML｜tool_calls>")).calls is None


def test_a_marker_spelt_from_ordinary_tokens_is_no_call():
    assert judged(GOOD, marker_tokens=6).valid
    assert judged(GOOD, marker_tokens=5).finding == "spelled_marker"


@pytest.mark.parametrize(
    ("expect", "finding"),
    [
        (Expectation(), None),
        (Expectation(call=False), "unexpected_call"),
        (Expectation(tool="other"), "wrong_tool"),
        (Expectation(tool="exec_command", arguments={"cmd": "ls"}), None),
        (Expectation(arguments={"cmd": "ls"}, more=({"cmd": "ls"},)), "wrong_value"),
        (Expectation(arguments={"cmd": "ls "}), "wrong_value"),
    ],
)
def test_holds_a_call_to_its_expectation(expect, finding):
    assert judged(GOOD, expect=expect).finding == finding


def test_each_expected_call_finds_an_invoke_of_its_own():
    raw = block(invoke("exec_command", cmd="ls"), invoke("exec_command", cmd="pwd"))
    assert judged(raw, expect=Expectation(tool="exec_command", more=({"cmd": "ls"},))).valid


def test_refuses_a_tool_whose_schema_is_broken():
    with pytest.raises(InputError, match='parameters of "f" are no JSON Schema'):
        judged("", {"type": "text"})


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab <>"\\\n/é', max_size=20),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=3), inner, max_size=3),
    max_leaves=6,
)


@given(
    st.lists(st.dictionaries(st.text("abc_", min_size=1, max_size=5), json_values, max_size=3), min_size=1, max_size=2)
)
def test_reads_back_whatever_calls_were_written(calls):
    judgment = judged(block(*(invoke("f", **arguments) for arguments in calls)), {"additionalProperties": True})
    assert judgment.valid
    assert [call.arguments for call in judgment.calls] == calls


@given(st.integers(0, len(GOOD) - 1))
def test_no_deleted_character_of_a_tag_goes_unnoticed(position):
    harmless = GOOD[position] == "\n" or position - GOOD.index(">ls<") in (1, 2)
    assert judged(GOOD[:position] + GOOD[position + 1 :]).valid == harmless


@given(
    st.lists(st.sampled_from([*GOOD.split("\n"), "</think>", "｜", "DSML", "x", "\ud800"]), max_size=12), st.booleans()
)
def test_any_jumble_of_tags_is_judged(pieces, thinking):
    raw = "".join(pieces)
    assert all(0 <= fault.offset <= len(raw) for fault in judged(raw, thinking=thinking).faults)


@given(st.randoms(use_true_random=True), st.integers(1, 420), st.integers(-3, 3), st.integers(0, 1500))
def test_finds_a_loop_exactly_when_it_is_long_enough(random, period, excess, lead):
    unit = "#" + "".join(random.choices("abcdefgh", k=period - 1))
    length = max(400, 10 * period) + excess
    raw = "".join(random.choices("0123456789", k=lead)) + (unit * 500)[:length] + "0"
    assert find_loop(raw, 0, len(raw)) == ((lead, period) if excess >= 0 and period <= 400 else None)


@pytest.mark.parametrize(
    "unit", ["｜", "|DSML", '<｜DSML｜invoke name="', "<｜", "exec_command ", "``` ", "a" * 399 + "b"]
)
def test_a_megabyte_built_to_stall_a_regex_is_judged(unit):
    # A quadratic step would take hours here.
    assert judged(unit * (2**20 // len(unit))).finding == "repetition"
