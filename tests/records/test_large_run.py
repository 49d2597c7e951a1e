"""A run that is large enough to be judged by several processes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import abtest
from abtest import InputError
from abtest.analysis.summarize import summarize
from abtest.analysis.tally import Tally
from abtest.records.folder import RunFolder
from abtest.records.lines import read_lines, stretches
from benchmarks.stored import write_run
from tests.support.processes import is_running, wait_for

TRIALS = 36_000


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ABTEST_CACHE", str(tmp_path_factory.mktemp("cache")))
        run = write_run(tmp_path_factory.mktemp("large"), TRIALS)
    assert (run / "trials.jsonl").stat().st_size > 64 * 2**20
    yield run
    shutil.rmtree(run)


@pytest.mark.slow
def test_it_comes_out_as_in_one_process_even_from_a_script_with_no_main_guard(written):
    run = RunFolder(written)
    together, alone = Tally.of(run), Tally(run.lock, run.cases)
    alone.add(run.trials())
    assert all(np.array_equal(table, alone.tables[key]) for key, table in together.tables.items())
    assert summarize(together, run.servers()) == summarize(alone, run.servers())
    assert together.done.total() == TRIALS

    Path("script.py").write_text(f"import abtest\nprint(abtest.failures({str(written)!r}).total)")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == (f"{TRIALS - alone.valid.total()}\n", "")


@pytest.mark.slow
def test_damage_far_into_it_is_named(written):
    trials = Path(shutil.copytree(written, "run"), "trials.jsonl")
    lines = trials.read_bytes().splitlines(keepends=True)
    for last, cause in ((b"{\n", f"trials.jsonl:{TRIALS + 1}: damaged record"), (lines[0], "a/64/0 is recorded twice")):
        trials.write_bytes(b"".join([*lines, last]))
        with pytest.raises(InputError, match=cause):
            abtest.failures("run")
    trials.unlink()


@pytest.mark.slow
@pytest.mark.skipif(joblib.cpu_count() < 2, reason="it takes two cores")
@pytest.mark.parametrize("victim", ["parent", "child"])
def test_a_killed_process_leaves_none_behind_and_loses_no_trial(written, victim):
    Path("random.py").write_text("open('imported', 'w')")
    command = [sys.executable, "-P", "-m", "abtest", "show", written, "--json"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        (child,) = wait_for(lambda: [found for found in parent.children() if "-c" in found.cmdline()])
        {"parent": parent, "child": child}[victim].kill()
        output, errors = parent.communicate(timeout=120)
    wait_for(lambda: not is_running(child), seconds=20)
    assert (errors, Path("imported").exists()) == (b"", False)
    assert victim == "parent" or json.loads(output)["total"] == abtest.failures(written).total


@given(st.lists(st.integers(0, 10**9) | st.none(), max_size=12), st.integers(1, 9), st.sampled_from(["", "[", "7"]))
def test_each_line_is_in_exactly_one_stretch(session_folder, values, count, last):
    path = session_folder / "lines.jsonl"
    path.write_text("".join("\n" if value is None else f"{value}\n" for value in values) + last)
    expected = [value for value in values if value is not None] + [7] * (last == "7")
    assert [value for stretch in stretches(path, count) for value in read_lines(path, int, stretch)] == expected
