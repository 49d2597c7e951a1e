"""Each of our parsers, as a function that takes any bytes. Only a failed assertion or a foreign error is a fault."""

import contextlib
import json
import shutil
from pathlib import Path

from abtest import InputError
from abtest.analysis.failures import exhibits, failing_groups, sample
from abtest.analysis.summarize import summarize
from abtest.analysis.tally import Tally
from abtest.dsml.judge import Expectation, judge
from abtest.dsml.prompt import Prompt
from abtest.dsml.render import render
from abtest.dsml.tools import read_tools, toolbox
from abtest.records.folder import RunFolder
from abtest.reporting.markdown import render_markdown
from abtest.reporting.terminal import render_summary
from abtest.runtimes.chat import ChatReply
from abtest.runtimes.wire import BadReplyError, read_completion
from abtest.spec.file import ExperimentFile
from abtest.workloads.captured import judge_captured
from abtest.workloads.requests import read_requests
from tests.support.completions import TOOL, request

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests/data"
STORED = DATA / "format-1/run"
RECORDS = ("trials.jsonl", "servers.jsonl", "experiment.lock", "run.json", "cases.jsonl", "prompts.jsonl")
CASES = [json.loads(line) for line in (DATA / "dsml.jsonl").read_text().splitlines()]
TOOLS = toolbox(read_tools(max((case["tools"] for case in CASES), key=len)))


def scanner(data):
    raw = data.decode(errors="replace")
    for thinking in (False, True):
        judgment = judge(raw, TOOLS, Expectation(call=True), thinking=thinking)
        assert all(0 <= fault.offset <= len(raw) for fault in judgment.faults)
        assert judgment.faults or (judgment.calls and raw.rstrip().endswith("</｜DSML｜tool_calls>"))


def stream(data):
    def assembled(size):
        reply = ChatReply()
        with contextlib.suppress(BadReplyError):
            for start in range(0, len(data), size):
                reply.feed(data[start : start + size])
            return reply.completion(Prompt.of([])), reply.prompt_ids

    assert assembled(len(data) + 1) == assembled(1 + len(data) % 61)
    with contextlib.suppress(BadReplyError):
        ChatReply.of(data, streamed=False).completion(Prompt.of([]))
    with contextlib.suppress(BadReplyError):
        read_completion(data, Prompt.of([]))


def importers(data):
    Path("input").write_bytes(data)
    with contextlib.suppress(InputError):
        for _, case in read_requests(Path("input")):
            render(
                case.messages,
                case.tools,
                encoding="deepseek-v4",
                special_tokens="deepseek",
                thinking=True,
                effort="low",
            )
    with contextlib.suppress(InputError):
        list(judge_captured(Path("input")))
    with contextlib.suppress(InputError):
        ExperimentFile(Path("input"))


def run_reader(data):
    """The first byte chooses which file of a stored run the rest replaces."""
    if not Path("run").exists():
        shutil.copytree(STORED, "run")
    name = RECORDS[data[0] % len(RECORDS) if data else 0]
    Path("run", name).write_bytes(data[1:])
    try:
        run = RunFolder(Path("run"))
        summary = summarize(tally := Tally.of(run), run.servers())
        assert render_summary(summary) is not None and render_markdown(summary)
        exhibits(run, tally.court, sample(tally, failing_groups(tally), 3))
        run.prompts()
    except InputError:
        pass
    finally:
        shutil.copyfile(STORED / name, Path("run", name))


def _requests():
    call = {"type": "function_call", "call_id": "1", "name": "exec_command", "arguments": "{}"}
    responses = {
        "input": [
            {"role": "user", "content": "Go."},
            call,
            {"type": "function_call_output", "call_id": "1", "output": "ok"},
        ]
    }
    entry = {
        "request": {
            "method": "POST",
            "url": "http://h/v1/chat/completions",
            "postData": {"text": json.dumps(request())},
        },
        "response": {"status": 200, "content": {"text": '{"choices": [{"message": {"tool_calls": [{}]}}]}'}},
    }
    labelled = request(expect={"tool": "exec_command"}, steps=[{"result": "ok"}], axes={"a": 1})
    values = [
        labelled,
        {"custom_id": "1", "body": request()},
        responses | {"tools": [TOOL["function"]]},
        {"log": {"entries": [entry]}},
    ]
    return [json.dumps(value).encode() for value in [*values, *CASES[::12]]]


SEEDS = {
    scanner: [case["raw"].encode() for case in CASES],
    stream: [path.read_bytes()[-6000:] for path in sorted(DATA.glob("wire/*/*"))],
    importers: [
        *_requests(),
        (ROOT / "experiments/quickstart.jsonl").read_bytes().splitlines()[0],
        *((ROOT / "experiments" / name).read_bytes() for name in ("cpu-history.yaml", "flash-load-soak.yaml")),
    ],
    run_reader: [bytes([number]) + (STORED / name).read_bytes() for number, name in enumerate(RECORDS)],
}
