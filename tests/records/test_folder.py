from pathlib import Path

import pytest
from filelock import FileLock

import abtest
from abtest import InputError, RefusedError
from abtest.records.folder import RunFolder
from tests.support.scripted import failing


@pytest.fixture
def finished(serve, endpoints):
    servers = serve(), serve(failing(0.3))
    return servers, abtest.run(endpoints(*servers), out="run")


def test_a_report_equals_the_runs_summary(finished):
    assert abtest.report("run") == finished[1]


def test_running_a_finished_run_again_sends_nothing(finished):
    servers, summary = finished
    assert abtest.run("exp.yaml", out="run") == summary
    assert [len(server.bodies) for server in servers] == [40, 40]


@pytest.mark.parametrize(("cut", "lost"), [(1, 0), (2, 1), (100, 1)])
def test_a_record_cut_short_is_sent_again_and_no_other(finished, cut, lost):
    servers, summary = finished
    trials = Path("run/trials.jsonl")
    trials.write_bytes(trials.read_bytes()[:-cut])
    assert len(list(RunFolder(Path("run")).trials())) == 80 - lost
    assert abtest.run("exp.yaml", out="run").comparisons == summary.comparisons
    assert sum(len(server.bodies) for server in servers) == 80 + lost
    assert len(trials.read_bytes().splitlines()) == 80


def test_damage_in_the_middle_is_named_and_not_passed_over(finished):
    lines = Path("run/trials.jsonl").read_bytes().splitlines(keepends=True)
    Path("run/trials.jsonl").write_bytes(b"".join([*lines[:9], lines[9][:50] + b"\n", *lines[10:]]))
    with pytest.raises(InputError, match=r"trials.jsonl:10: damaged record"):
        abtest.report("run")


def test_refuses_to_resume_with_a_changed_experiment(finished, endpoints):
    with pytest.raises(RefusedError, match="seed: 0 in the lock, 1 now"):
        abtest.run(endpoints(*finished[0], seed=1), out="run")


def test_refuses_a_second_writer(finished):
    with FileLock("run/.writer"), pytest.raises(InputError, match="another abtest is writing to run"):
        abtest.run("exp.yaml", out="run")


def test_leaves_a_folder_of_other_files_alone(experiment):
    with pytest.raises(InputError, match="not empty and holds no run"):
        abtest.run(experiment(), out="model")


def test_refuses_cases_that_were_edited(finished):
    Path("run/cases.jsonl").write_text(Path("run/cases.jsonl").read_text().replace("exec_command", "bash"))
    with pytest.raises(InputError, match="not the cases that the run's lock names"):
        abtest.report("run")
