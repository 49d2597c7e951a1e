import json
import re
from collections import Counter
from pathlib import Path

import pytest

import abtest
from abtest import InputError
from abtest.dsml.judge import judge
from abtest.dsml.tools import toolbox
from abtest.locking.resolve import resolve
from abtest.spec.file import ExperimentFile
from tests.support.checkpoints import text_of, write_checkpoint
from tests.support.completions import block, invoke
from tests.support.flash import V4_TOKENIZER


@pytest.fixture(scope="module")
def v4_model(tmp_path_factory):
    return str(write_checkpoint(tmp_path_factory.mktemp("v4") / "model", tokenizer_json=V4_TOKENIZER.read_text()))


@pytest.fixture
def questions(experiment):
    def posed(workload, **settings):
        path = experiment({"a": {}}, workload=workload, **settings)
        return resolve(ExperimentFile(path), None, abtest.Progress()).questions["a"]

    return posed


@pytest.mark.slow
@pytest.mark.parametrize("twice", [False, True])
def test_the_coding_agent_has_thirteen_tools_a_hundred_tasks_and_no_bash(questions, v4_model, twice):
    posed = questions({"suite": "coding-agent", "duplicate_metadata": twice}, artifact=v4_model)
    assert len({question.case.messages[-1].content for question in posed}) == len(posed) >= 100
    assert all(len(question.case.tools) == 13 and 12_000 <= question.prompt.length <= 16_000 for question in posed)
    assert not any("bash" in str(question.case).lower() for question in posed)
    assert Counter(question.case.expect.call for question in posed)[False] >= 10


@pytest.mark.parametrize("size", ["small", "full"])
@pytest.mark.parametrize("suite", ["coding-agent", "grounding", "syntax", "echo"])
def test_every_expectation_can_be_met_and_small_suites_are_short(questions, suite, size):
    for question in questions({"suite": suite, "size": size}):
        case, expect = question.case, question.case.expect
        assert size == "full" or question.prompt.length < 6000  # in bytes, with this tokenizer
        if expect.tool:
            calls = block(*(invoke(expect.tool, **arguments) for arguments in (expect.arguments, *expect.more)))
            found = {fault.finding for fault in judge(calls, toolbox(case.tools), expect, thinking=False).faults}
            assert found <= ({"missing_parameter"} if suite == "coding-agent" else set()), case.id


def test_grounding_moves_each_of_eight_axes_alone_or_crosses_those_named(questions):
    alone = questions({"suite": "grounding", "size": "small", "cases": 1})
    assert len({axis for question in alone for axis in question.case.axes}) == 8
    # Thinking off is what this arm does anyway.
    assert len({question.prompt.hash for question in alone}) == len(alone) - 1
    crossed = questions({"suite": "grounding", "cases": 2, "axes": {"thinking": ["on", False], "tool_count": [1, 100]}})
    assert Counter((q.thinking, len(q.case.tools)) for q in crossed) == {
        (t, n): 2 for t in (True, False) for n in (1, 100)
    }


def test_grounding_follows_the_seed(questions):
    first, again, other = (
        [q.prompt.hash for q in questions({"suite": "grounding", "cases": 1}, seed=s)] for s in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.slow
def test_syntax_reaches_the_stated_context_and_no_further(questions, v4_model):
    posed = questions({"suite": "syntax", "axes": {"syntax": "typed"}, "context": 32_000}, artifact=v4_model)
    lengths = sorted(question.prompt.length for question in posed)[-3:]
    assert all(0.99 * target < length <= target for length, target in zip(lengths, (8000, 16_000, 32_000), strict=True))


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ({"suite": "grounding", "axes": ["histroy"]}, 'Did you mean "history"'),
        ({"suite": "grounding", "axes": {"history": "stale"}}, 'no level "stale"'),
        ({"suite": "echo", "context": 9}, "echo has no such option"),
        ({"suite": "echo", "requests": "r"}, "either requests or suite"),
    ],
)
def test_a_wrong_option_is_named(questions, workload, message):
    with pytest.raises(InputError, match=message):
        questions(workload)


def test_echo_gives_each_trial_its_own_identifier_and_catches_cross_talk(serve, endpoints):
    def copying(swaps):
        def script(body):
            seen[swaps].append(re.findall("Open the record (.*)<｜A", text_of(body["prompt"]))[-1])
            return block(invoke("open_record", id=seen[swaps][-2 if swaps and len(seen[swaps]) % 10 == 0 else -1]))

        return script

    seen = {False: [], True: []}
    summary = abtest.run(
        endpoints(serve(copying(False)), serve(copying(True)), workload={"suite": "echo", "size": "small"})
    )
    assert len(set(seen[False])) == 40
    assert set(seen[False]) == set(seen[True])
    assert [result.findings for result in summary.results] == [{}, {"wrong_value": 4}]
    assert sum(cell.valid for cell in summary.results[1].axes["shape"].values()) == 36


ENCODER = """
def encode_messages(messages, thinking_mode, reasoning_effort=None):
    open("ran", "w").close()
    return f"{len(messages[0]['tools'])} tool<｜User｜>{messages[-1]['content']}:{thinking_mode}"
"""


def test_a_checkpoints_own_encoder_runs_only_when_trusted(questions, tmp_path):
    write_checkpoint(tmp_path / "own", encoding__encoding_dsv4_py=ENCODER)
    workload = {"requests": "requests.jsonl"}
    questions(workload, artifact="own")
    with pytest.raises(InputError, match="trust_remote_code: true"):
        questions(workload, artifact="own", encoding="checkpoint")
    assert not Path("ran").exists()
    posed = questions(workload, artifact="own", encoding={"name": "checkpoint", "trust_remote_code": True})
    assert posed[0].prompt.ids == [*b"1 tool", 258, *b"Task 0.:thinking"]
    assert json.loads(abtest.lock("exp.yaml").read_text())["arms"]["a"]["encoding"]["encoder"].endswith("dsv4.py")
