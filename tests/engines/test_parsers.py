"""The engines' real parsers disagree as their issue trackers say."""

import json
from itertools import product
from pathlib import Path

import pytest

from tests.support.completions import BAD, GOOD, TOOL, good_in

pytestmark = pytest.mark.engine

RAW = {
    "sound": GOOD,
    "no wrapper": GOOD.replace("<｜DSML｜tool_calls>\n", ""),  # vllm-project/vllm#48931
    "unknown tool": BAD,
    "no string attribute": GOOD.replace(' string="true"', ""),
    "garbled invoke": GOOD.replace("invoke name", "invok name"),
    "bad json": GOOD.replace('"true"', '"false"'),
}


@pytest.mark.parametrize(
    ("runtime", "whole"),
    [
        ("vllm==0.24.0", ["faithful", "leaked", "faithful", "altered", "leaked", "repaired"]),
        ("vllm==0.36.0", ["faithful", "repaired", "faithful", "repaired", "lost", "repaired"]),
        ("sglang==0.5.22", ["faithful", "repaired", "lost", "lost", "lost", "repaired"]),
        ("sglang==1.0.1", ["faithful", "repaired", "faithful", "leaked", "lost", "altered"]),
    ],
)
def test_who_loses_leaks_or_repairs_what(cli, runtime, whole):
    lines = (json.dumps({"id": id, "raw": raw, "tools": [TOOL], "thinking": False}) for id, raw in RAW.items())
    others = ["v3.2"] if runtime == "vllm==0.24.0" else ["v3.2", "v4.1"]
    more = (json.dumps({"id": id, "raw": good_in(id), "tools": [TOOL], "dialect": id}) for id in others)
    Path("raw.jsonl").write_text("\n".join([*lines, *more]))
    result = cli("parsers", "raw.jsonl", "--runtime", runtime, "--json", timeout=900)
    assert result.returncode == 0, result.stderr
    parsed = {(line["id"], line["stream"]): line for line in map(json.loads, result.stdout.splitlines())}
    assert [parsed[id, False]["handling"] for id in RAW] == whole
    for key in product(["sound", *others], [False, True]):
        assert parsed[key]["calls"] == [{"name": "exec_command", "arguments": {"cmd": "ls"}}], key
        assert (parsed[key]["finding"], parsed[key]["handling"]) == (None, "faithful"), key
    assert parsed["unknown tool", True]["calls"] == [{"name": "bash", "arguments": {"command": "ls"}}]
