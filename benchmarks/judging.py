"""Completions judged a second, against vLLM's V4 parser followed by jsonschema."""

import json
import random
import tempfile
import time
from pathlib import Path

from abtest.dsml.judge import Expectation, judge
from abtest.dsml.tools import read_tools, toolbox
from abtest.text import table
from benchmarks.client_cpu import OFFLINE, PEERS, WORDS
from benchmarks.cost import cost
from benchmarks.stored import completion
from tests.engines.conftest import installed_for_the_cpu
from tests.support.checkpoints import write_checkpoint
from tests.support.completions import GOOD, TOOL
from tests.support.flash import V4_TOKENIZER


def corpora():
    draw = random.Random(0)
    cases = map(json.loads, Path(__file__).parents[1].joinpath("tests/data/dsml.jsonl").read_text().splitlines())
    made = {
        "a short thought and one call": [completion(draw, n, n % 20 == 0).text for n in range(500)],
        "10 kB of reasoning and one call": [
            f"{' '.join(draw.choices(WORDS, k=1800))}</think>{GOOD}" for _ in range(100)
        ],
    }
    return {"the judge's test cases": [case for case in cases if case.get("dialect", "v4") == "v4"]} | {
        name: [{"raw": raw, "tools": [TOOL], "thinking": True} for raw in texts] for name, texts in made.items()
    }


def our_rate(corpus):
    cases, times = [(case["raw"], toolbox(read_tools(case["tools"])), case["thinking"]) for case in corpus], []
    for _ in range(7):
        began, due = time.process_time(), Expectation(call=True)
        judged = [judge(raw, tools, due, thinking=thinking) for raw, tools, thinking in cases]
        times.append(time.process_time() - began)
    assert any(judgment.valid for judgment in judged)
    return len(cases) / min(times)


if __name__ == "__main__":
    found = corpora()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_checkpoint(folder / "model", tokenizer_json=V4_TOKENIZER.read_text())
        (folder / "model/config.json").unlink()
        (folder / "corpora.json").write_text(json.dumps(list(found.values())))
        output = cost([installed_for_the_cpu("vllm"), "-I", PEERS / "vllm_parser.py", folder], folder, OFFLINE).output
    rows = [["completions", "abtest a second", "vLLM a second", "ratio"]]
    for (label, corpus), theirs in zip(found.items(), json.loads(output.splitlines()[-1]), strict=True):
        rows.append([label, f"{(rate := our_rate(corpus)):,.0f}", f"{theirs:,.0f}", f"{rate / theirs:.1f}×"])
    print(table(rows))
