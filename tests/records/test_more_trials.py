"""A run that is resumed with more trials than it was planned with."""

from pathlib import Path

import pytest

import abtest
from abtest import RefusedError
from abtest.progress import SILENT
from abtest.records.folder import RunFolder
from abtest.records.restore import restore
from abtest.records.writer import Contents, writing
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
        ({"trials": 40}, {"trials": 39}, "trials: 40 in the lock, 39 now"),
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


def test_a_writer_that_was_overtaken_does_not_shorten_it(serve, endpoints):
    servers = serve(), serve()
    abtest.run(endpoints(*servers, trials=8), out="run")
    stale = Contents.of(restore(RunFolder(Path("run")), SILENT))
    abtest.run(endpoints(*servers, trials=16), out="run")
    with pytest.raises(RefusedError, match="trials: 16 in the lock, 8 now"), writing(Path("run"), stale):
        pass
