"""A run and a lock that release 0.1.0 wrote. Never write them anew: every later release must open them."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest

import abtest
from abtest.records.folder import RunFolder
from tests.support.chat_server import ChatServer
from tests.support.checkpoints import write_checkpoint


@pytest.fixture(autouse=True)
def stored(isolated, data):
    shutil.copytree(data / "format-1", ".", dirs_exist_ok=True)
    write_checkpoint(Path("model"))


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == (pytest.approx(old) if isinstance(old, float) else old)


def test_the_run_opens_whole_and_gives_the_same_figures():
    old = json.loads(Path("run/summary.json").read_text())
    new = json.loads(abtest.report("run").to_json())
    assert all(holds(new[part], old[part]) for part in ("arms", "results", "comparisons", "loads"))
    run = RunFolder(Path("run"))
    assert msgspec.json.Encoder().encode_lines(run.trials()) == Path("run/trials.jsonl").read_bytes()
    assert run.prompts().keys() == set(run.lock.arms["a"].prompts.values())
    assert len(abtest.trials("run")) == 28


def test_the_lock_still_matches_its_experiment():
    old = Path("experiment.lock").read_bytes()
    assert abtest.plan("experiment.yaml").cases == 2
    assert abtest.lock("experiment.yaml").read_bytes() == old


def test_the_run_resumes(serve):
    server = serve(kind=ChatServer)
    for path in map(Path, ("experiment.yaml", "experiment.lock", "run/experiment.lock")):
        path.write_text(re.sub(r"http://127.0.0.1:\d+/v1", server.url, path.read_text()))
    with Path("experiment.yaml").open("a") as experiment:
        experiment.write("stop_early: false\n")
    trials = Path("run/trials.jsonl")
    trials.write_bytes(b"".join(trials.read_bytes().splitlines(keepends=True)[:-3]))
    assert abtest.run("experiment.yaml", out="run").finished
    assert len(list(RunFolder(Path("run")).trials())) == 28


def test_records_saved_with_other_line_ends_are_read_or_refused_but_never_lost():
    trials = Path("run/trials.jsonl")
    trials.write_bytes(trials.read_bytes().replace(b"\n", b"\r\n"))
    assert len(abtest.trials("run")) == 28
    trials.write_bytes(saved := trials.read_bytes().replace(b"\n", b""))
    with pytest.raises(abtest.InputError, match="lines end in CR alone"):
        abtest.run("experiment.yaml", out="run")
    assert trials.read_bytes().startswith(saved)
