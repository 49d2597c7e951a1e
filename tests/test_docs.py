"""The manual's examples, run."""

import json
import re
import shlex
import shutil
from pathlib import Path

import jsonschema_rs
import pytest
import typer.main
from ruamel.yaml import YAML
from typer.testing import CliRunner

import abtest
from abtest.cli import application
from abtest.dsml.findings import Finding
from abtest.spec.arm import ArmSettings
from abtest.spec.experiment import Experiment
from abtest.spec.file import ExperimentFile
from abtest.spec.load import Load
from abtest.spec.mitigations import Mitigations
from tests.support.agents import with_openai
from tests.support.chat_server import ChatServer
from tests.support.completions import BAD, GOOD, TOOL, request
from tests.support.proxying import proxying
from tests.support.scripted import failing

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SCHEMA = jsonschema_rs.validator_for(abtest.schema())
COMMANDS = typer.main.get_command(application()).commands


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("block", blocks("yaml"), ids=lambda block: block.split()[0])
def test_each_experiment_is_valid_for_abtest_and_for_an_editor(block):
    whole = {"artifact": "./model", "arms": {"a": {}}, "workload": {"suite": "echo"}} | YAML(typ="safe").load(block)
    assert ExperimentFile(Path("example.yaml"), json.dumps(whole)).experiment.arms
    SCHEMA.validate(whole)


def test_the_schema_takes_the_shipped_experiments_and_no_typing_error():
    for path in [*ROOT.glob("experiments/*.yaml"), abtest.init()]:
        SCHEMA.validate(experiment := YAML(typ="safe").load(path))
    assert json.loads(Path("experiment.schema.json").read_text()) == abtest.schema()
    mistakes = [{"trails": 5}, {"margin": 2}, {"load": {"bursts": 4}}, {"vary": ["artefact"]}]
    for mistake in [*mistakes, {"arms": {"a": {"runtime": {"gpu": 1}}}}, {"arms": {"a b": {}}}]:
        assert not SCHEMA.is_valid(experiment | mistake)


def command_lines(left_out):
    lines = [part for block in blocks("sh") for line in block.splitlines() for part in line.split(" && ")]
    return [shlex.split(re.sub(left_out, "", line), comments=True) for line in lines if line.startswith("abtest ")]


@pytest.mark.slow
def test_each_command_line_runs_unless_it_needs_an_engine_or_a_cluster_or_never_ends(serve, experiment):
    servers = {"fp8": serve(kind=ChatServer), "mxfp4": serve(lambda body: BAD, kind=ChatServer)}
    arms = {name: {"endpoint": server.url} for name, server in servers.items()}
    path = experiment(arms, vary="endpoint", load=16).rename("experiment.yaml")
    summary = abtest.run(path, out="runs/last-week")
    abtest.run(path, out="runs/today")
    Path("request.json").write_text(json.dumps(request()))
    Path("completions.jsonl").write_text(json.dumps({"raw": GOOD, "tools": [TOOL]}))
    with proxying(servers["fp8"].url) as url:
        with_openai(url)
    ours = {"RUN": "runs/today", "MLFLOW_RUN_ID": summary.mlflow.run_id, "EXP.yaml": str(path)}
    ours |= {"http://127.0.0.1:8000/v1": servers["fp8"].url, "runtime.version": "endpoint"}
    lines = [line for line in command_lines(r"\[.*?\]") if "mine/experiment.yaml" not in line]
    lines = [line for line in lines if line[1] not in ("submit", "ui", "proxy", "parsers")]
    assert len(lines) > 10
    for _, *arguments in lines:
        result = CliRunner().invoke(application(), [ours.get(word, word) for word in arguments], catch_exceptions=False)
        assert (result.exit_code, bool(result.stdout)) == (0, True), arguments


def test_each_command_line_parses_and_each_command_is_listed():
    lines = command_lines(r"[][]")
    assert len(lines) > 15
    for _, name, *arguments in lines:
        COMMANDS[name].make_context(name, arguments)
    listed = set(re.findall(r"^\| `abtest (\w+)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE))
    assert listed == set(COMMANDS)


@pytest.mark.parametrize("block", blocks("python"), ids=range(len(blocks("python"))))
def test_each_program_runs(block, serve, endpoints, capsys):
    Path("experiments").mkdir()
    endpoints(serve(), serve(failing(0.9)), artifact="../model", workload={"requests": "../requests.jsonl"}, trials=80)
    shutil.move("exp.yaml", "experiments/quickstart.yaml")
    exec(block, {})
    assert "b worse" in capsys.readouterr().out


def test_every_key_and_finding_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    names = [*(name for model in (Experiment, ArmSettings, Load, Mitigations) for name in model.model_fields), *Finding]
    assert [name for name in names if f"`{name}" not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
