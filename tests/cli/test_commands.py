import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web

from abtest.spec.file import ExperimentFile
from tests.support.checkpoints import write_checkpoint
from tests.support.completions import BAD, GOOD, TOOL, block, invoke


def test_judge_prints_a_line_for_each_completion(cli):
    lines = [{"raw": f"hm</think>{GOOD}", "tools": [TOOL]}, {"id": "x", "raw": BAD, "tools": [TOOL]}]
    Path("c.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = cli("judge", "c.jsonl", "--json")
    first, second = map(json.loads, result.stdout.splitlines())
    assert result.returncode == 0
    assert (first["id"], first["valid"], first["calls"]) == (
        1,
        True,
        [{"name": "exec_command", "arguments": {"cmd": "ls"}}],
    )
    assert (second["id"], second["valid"], second["finding"]) == ("x", False, "unknown_tool")


def test_judge_shows_an_escape_sequence_as_text(cli):
    Path("c.jsonl").write_text(json.dumps({"raw": block(invoke("\x1b[2J")), "tools": []}))
    assert "unknown_tool at 21 (\\x1b[2J)" in cli("judge", "c.jsonl").stdout


def test_bad_input_exits_with_2_and_names_the_place(cli):
    Path("c.jsonl").write_text('{"raw": "", "tools": []}\n{"tools": []}\n')
    result = cli("judge", "c.jsonl")
    assert (result.returncode, result.stderr) == (2, "error: c.jsonl:2: Object missing required field `raw`\n")
    assert cli("run", "missing.yaml").stderr == "error: missing.yaml: No such file or directory\n"


def test_init_writes_a_valid_experiment_and_overwrites_nothing(cli):
    assert cli("init", "new").returncode == 0
    assert Path("new", ExperimentFile(Path("new/experiment.yaml")).experiment.workload[0].requests).exists()
    assert cli("init", "new").returncode == 2


@pytest.mark.slow
def test_says_when_an_arm_is_hardly_ever_valid_and_runs_out_of_tokens(serve, endpoints, cli):
    garbled = serve(lambda body: {"text": "petabits", "finish_reason": "length"})
    said = cli("run", endpoints(serve(), garbled, load=1)).stdout
    assert "b is almost never valid" in said
    assert "- b: over 10% of the replies ran into sampling.max_tokens" in said


def test_run_refuses_a_dashboards_address_before_it_makes_a_run(cli, experiment):
    result = cli("run", experiment(), "--address", "http://127.0.0.1:9")
    assert (result.returncode, "abtest submit" in result.stderr, Path("runs").exists()) == (2, True, False)


def test_the_gate_fails_an_arm_that_drops_most_requests(cli, serve, endpoints):
    drops = serve(lambda body: web.Response(status=500) if body["seed"] % 5 else GOOD)
    result = cli("run", endpoints(serve(), serve(), drops, trials=300, margin=0.1), "--gate", "--json", "--out", "run")
    assert result.returncode == 3
    assert "not shown to be within the margin: c\n" in result.stderr
    assert json.loads(result.stdout) == json.loads(Path("run/summary.json").read_text())


def test_judging_loads_no_heavy_library():
    program = "import sys, abtest.cli.experiments, abtest.cli.results, abtest.cli.diagnosis"
    program += ", abtest.workloads.captured; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert not {"ray", "mlflow", "numpy", "pydantic", "aiohttp"} & set(loaded)


def test_output_survives_a_locale_that_lacks_its_characters(cli, data, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "<\\uff5cDSML" in cli("show", data / "format-1/run", "a/1/0").stdout


@pytest.mark.slow
def test_commands_without_an_engine_import_nothing_that_only_linux_has(data):
    shutil.copytree(data / "format-1", ".", dirs_exist_ok=True)
    write_checkpoint(Path("model"))
    program = (
        "import sys, abtest; sys.modules |= dict.fromkeys(['ray', 'uvloop', 'resource', 'pwd', 'grp', 'termios']);"
    )
    program += "abtest.init('new'); abtest.plan('experiment.yaml'); abtest.report('run'); abtest.export('run', 't.csv')"
    subprocess.run([sys.executable, "-c", program], check=True)
