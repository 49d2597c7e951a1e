"""`show`, Markdown and tables."""

import csv
import json
from pathlib import Path

import pandas
import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import abtest
from abtest import InputError
from abtest.text import inline
from tests.support.chat_server import ChatServer
from tests.support.completions import BAD, GOOD, HOSTILE, request

MARKDOWN = MarkdownIt("js-default", {"html": True})


@pytest.mark.slow
def test_show_lists_failures_and_marks_one_beside_its_pair(hostile_run, cli, monkeypatch):
    result = hostile_run().results[1]
    listing = cli("show", "run", "--finding", "UNKNOWN_TOOL", "--limit", "0").stdout
    trials = [line.split()[0] for line in listing.splitlines() if line.startswith("b/4/")]
    assert len(trials) == result.findings["unknown_tool"]
    monkeypatch.setenv("COLUMNS", "140")
    shown = cli("show", "run", trials[0]).stdout
    assert f"{'b: unknown_tool':68} │ a: valid" in shown
    assert '⟦here⟧<｜DSML｜invoke name="bash">' in shown
    assert "\\x1b[2J" in shown
    outputs = [listing, shown, cli("show", "run").stdout, cli("report", "run").stdout]
    assert not any("\x1b" in text or "\x07" in text for text in outputs)
    assert json.loads(cli("show", "run", "--json", "--limit", "1").stdout)["total"] == result.trials - result.valid
    assert 'Did you mean "no_call"?' in cli("show", "run", "--finding", "nocall").stderr
    assert cli("show", "run", "b/4/999").returncode == 2


def test_an_episode_shows_the_turn_that_failed(serve, endpoints):
    server = serve(lambda body: BAD if "Done." in bytes(id for id in body["prompt"] if id < 256).decode() else GOOD)
    abtest.run(endpoints(server, serve(), requests=[request(steps=[{"result": "Done."}])], trials=2), out="run")
    shown = abtest.show("run", "a/4/1")
    assert (shown.outcome, shown.request, shown.text, shown.asked) == ("unknown_tool", 2, BAD, "Done.")
    assert (shown.pair.outcome, shown.pair.request) == ("valid", 2)


def test_a_run_with_nothing_but_errors_says_so(serve, endpoints):
    summary = abtest.run(endpoints(serve(lambda body: web.Response(status=500)), trials=4), out="run")
    assert summary.answer[0].startswith("Every request of a failed.")
    assert "failing boundary" not in Path("run/report.html").read_text()


def test_the_gate_fails_a_server_that_loses_valid_calls(serve, endpoints):
    def loses_half(message, body):
        return message | {"tool_calls": []} if body["seed"] % 2 else message

    servers = serve(kind=ChatServer), serve(kind=ChatServer, message=loses_half)
    summary = abtest.run(
        endpoints(*servers, encoding="deepseek-v4", capture="chat", load=1, margin=0.2, trials=60), gate=True, out="run"
    )
    assert (summary.comparisons[0].verdict, summary.passes_gate) == ("equivalent", False)
    assert f"({summary.results[1].delivered_valid} as delivered)" in Path("run/summary.md").read_text()


def test_trials_as_a_frame_parquet_and_csv(hostile_run):
    result = hostile_run().results[1]
    frame = abtest.trials("run")
    own = frame[frame.arm == "b"]
    assert (len(own), own.valid.sum(), own.valid.isna().sum()) == (result.trials, result.valid, result.errors)
    assert own.finding.value_counts().to_dict() == result.findings
    assert HOSTILE in set(pandas.read_parquet(abtest.export("run", "t.parquet")).text)
    with abtest.export("run", "t.CSV").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert [row["trial"] for row in rows] == list(frame.trial)
    cells = {cell for row in rows for cell in row.values()}
    assert any(cell.startswith("'=HYPERLINK") for cell in cells)
    assert not any(cell.lstrip().startswith(("=", "+", "-", "@")) or "\x1b" in cell for cell in cells)
    with pytest.raises(InputError, match=r"must end in \.parquet or \.csv"):
        abtest.export("run", "t.xlsx")


def test_the_markdown_summary_leads_with_the_answer_and_holds_no_markup_and_no_servers_words(hostile_run):
    summary = hostile_run(name=HOSTILE.partition(" @everyone")[0])
    html = MARKDOWN.render(Path("run/summary.md").read_text())
    assert f"<p><strong>{summary.answer[0]}</strong></p>" in html
    assert "<td>worse</td>" in html
    assert html.count("HYPERLINK") == 1  # in the name, and not from the errors
    assert not any(markup in html for markup in ("<script", "<img", "<a ", "<strong>bold", " @everyone", "\x1b"))


@given(st.lists(st.sampled_from([*"`*_[]()<>!&\\|~# \n:;a1", "``", "amp", "http://x", "www.x"])).map("".join))
def test_any_text_reads_the_same_inside_a_line_of_markdown(text):
    tokens = MARKDOWN.parseInline(inline(text))[0].children
    assert {token.type for token in tokens} <= {"text", "code_inline"}
    assert "".join(token.content for token in tokens) == " ".join(text.split())
