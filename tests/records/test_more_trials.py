"""A run that is resumed with more trials than it was planned with."""

from pathlib import Path

import pytest

import abtest
from abtest import RefusedError
from abtest.progress import SILENT
from abtest.records.folder import RunFolder
from abtest.records.restore import restore
from tests.support.scripted import failing

HINT = "raise trials in the experiment and resume"


@pytest.mark.parametrize("by_id", [False, True])
def test_it_keeps_its_trials_and_ends_as_a_longer_run_would(serve, endpoints, by_id):
    import mlflow

    servers = serve(), serve(failing(0.1))
    short = abtest.run(endpoints(*servers, trials=50), out="run")
    assert short.comparisons[0].verdict == "inconclusive"
    assert any(HINT in note for note in short.notes)

    grown = abtest.run(endpoints(*servers, trials=400), out=short.mlflow.run_id if by_id else "run")
    assert [len(server.bodies) for server in servers] == [400, 400]
    assert grown.comparisons == abtest.run("exp.yaml").comparisons
    assert grown.comparisons[0].verdict == "worse"
    assert not any(HINT in note for note in grown.notes)
    assert grown.mlflow == short.mlflow
    assert restore(RunFolder(Path(grown.folder)), SILENT).lock.loads["4"].trials == 400
    assert abtest.report(short.mlflow.run_id).comparisons == grown.comparisons
    family = f"tags.mlflow.parentRunId = '{short.mlflow.run_id}' and params.arm = 'b'"
    (child,) = mlflow.MlflowClient().search_runs([grown.mlflow.experiment_id], family)
    assert (child.data.metrics["pairs"], child.data.tags["verdict"]) == (400, "worse")


def test_an_arm_that_is_settled_gets_none(serve, endpoints):
    servers = serve(failing(0.3, "a")), serve(failing(1)), serve(failing(0.3, "c"))
    abtest.run(endpoints(*servers, trials=100), out="run")
    grown = abtest.run(endpoints(*servers, trials=200, stop_early=True), out="run")
    assert [result.trials for result in grown.results] == [200, 100, 200]
    assert grown.finished


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        ({"trials": 40}, {"trials": 39}, 'already run 40 trials of load "4", not 39'),
        ({"trials": 8}, {"trials": 16, "margin": 0.5}, "margin: 0.02 in the lock, 0.5 now"),
        ({"load": {"concurrency": 4, "soak": 8}}, {"load": {"concurrency": 4, "soak": 16}}, "a soak takes one server"),
        ({"load": [1, 4], "trials": 8}, {"load": [1, 4], "trials": 16}, "its serial checks"),
    ],
)
def test_refuses_what_the_stored_trials_depend_on(serve, endpoints, before, after, cause):
    servers = serve(), serve()
    abtest.run(endpoints(*servers, **before), out="run")
    lock = Path("run/experiment.lock").read_bytes()
    with pytest.raises(RefusedError, match=cause):
        abtest.run(endpoints(*servers, **after), out="run")
    assert Path("run/experiment.lock").read_bytes() == lock


def test_trials_that_were_never_sent_can_be_taken_back(serve, endpoints):
    servers = serve(), serve()
    first = abtest.run(endpoints(*servers, trials=200, margin=0.2), out="run")
    for server in servers:
        server.healthy = False
    assert not abtest.run(endpoints(*servers, trials=2000, margin=0.2, restarts=0), out="run").passes_gate
    again = abtest.run(endpoints(*servers, trials=200, margin=0.2), out="run")
    assert (again.comparisons, again.passes_gate) == (first.comparisons, True)


def test_added_bursts_have_one_prompt_each(serve, endpoints):
    server = serve()
    for trials in (12, 32):
        abtest.run(endpoints(server, load={"burst": 8}, trials=trials), out="run")
    bursts = []
    for trial in sorted(RunFolder(Path("run")).trials(), key=lambda trial: trial.index):
        bursts += [[]] * (trial.in_flight == 1)
        bursts[-1].append(trial.case)
    assert [(len(cases), len(set(cases))) for cases in bursts] == [(8, 1), (4, 1), (4, 1), (8, 1), (8, 1)]
