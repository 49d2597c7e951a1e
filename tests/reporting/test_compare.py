"""Arms of different runs."""

import json
from pathlib import Path

import pytest

import abtest
from abtest import InputError, RefusedError
from tests.support.checkpoints import weights, write_checkpoint
from tests.support.completions import BAD, GOOD, request
from tests.support.scripted import failing

pytestmark = pytest.mark.slow


def test_compares_last_weeks_server_with_todays(serve, endpoints, cli):
    server = serve()
    abtest.run(endpoints(server, trials=120), out="old")
    server.script = failing(0.6)
    today = abtest.run(endpoints(server, serve(), trials=200, load=[4, 2]), out="new")
    assert "whose weights cannot be verified" in cli("compare", "old", "new:a").stderr
    result = cli("compare", "old", "new:a", "--vary", "endpoint", "--json", "--gate", "--out", "both")
    summary = json.loads(result.stdout)
    assert result.returncode == 3
    assert [(c["baseline"], c["arm"], c["pairs"], c["verdict"]) for c in summary["comparisons"]] == [
        ("a.1", "a.2", 120, "worse")
    ]
    assert "Only the endpoint differs" in summary["answer"][0]  # one URL at two times is not an A/A control
    assert summary["results"][1]["valid"] == today.results[0].valid
    assert abtest.report("both").answer == summary["answer"]
    assert abtest.failures("both").listed[0].pair.arm == "a.1"
    with pytest.raises(InputError, match="compares arms of other runs"):
        abtest.reproduce("both")


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"sampling": {"temperature": 0.5}}, "sampling.temperature: 1.0 in a.1, 0.5 in a.2"),
        ({"seed": 1}, "seed: 0 in old, 1 in new"),
        ({"requests": [request("Another.")]}, "make no pairs"),
        ({"load": 2}, "no load in common"),
        ({"load": {"concurrency": 2, "name": "4"}}, "load.4.concurrency"),
    ],
)
def test_refuses_runs_that_differ_in_more(serve, endpoints, change, reason):
    abtest.run(endpoints(serve(), trials=4), out="old")
    abtest.run(endpoints(serve(), trials=4, **change), out="new")
    with pytest.raises(RefusedError, match=reason):
        abtest.compare("old", "new", vary=["endpoint"], out="both")
    assert not Path("both").exists()


@pytest.mark.ray
def test_launched_arms_are_held_to_their_lineage_and_packages(experiment, cli):
    write_checkpoint(Path("other"), weights(seed=1))
    cli("run", experiment({"a": {}, "other": {"artifact": "./other"}}, vary="model", trials=4), "--out", "old")
    cli("run", experiment({"fp8": {"artifact": {"quantize": "fp8"}}}, trials=4), "--out", "new")
    assert abtest.compare("old:a", "new").arms["fp8"].lineage.status == "same"
    with pytest.raises(RefusedError, match="is a different model"):
        abtest.compare("old:other", "new")
    Path("other").rename("moved")
    with pytest.raises(RefusedError, match="cannot tell whether the arms are one model"):
        abtest.compare("old:other", "new")
    assert "Lineage is unverified" in abtest.compare("old:other", "new", vary=["model"]).answer[0]
    lock = Path("new/experiment.lock")
    lock.write_text(lock.read_text().replace('"numpy": "', '"numpy": "9'))  # as after an upgrade in place
    with pytest.raises(RefusedError, match=r"runtime\.packages: numpy 2\S+ in a, numpy 92"):
        abtest.compare("old:a", "new")
    summary = abtest.compare("old:a", "new", vary=["artifact, runtime"])
    assert "runtime.packages" in summary.arms["fp8"].differs_in
    assert "packages_sha256" in Path(summary.folder, "report.html").read_text()


def test_what_a_run_held_against_an_arm_still_counts(serve, endpoints):
    def dies(body):
        crashing.healthy = len(crashing.bodies) < 300
        return GOOD

    crashing = serve(dies)
    damaged = serve(lambda body: BAD if len(damaged.bodies) > 100 else GOOD)
    settings = {"trials": 400, "margin": 0.2, "restarts": 0}
    abtest.run(endpoints(serve(), crashing, load=1, **settings), out="old")
    abtest.run(endpoints(damaged, load=[8, 1], **settings), out="new")
    summary = abtest.compare("old:a", "old:b", "new", vary=["endpoint"])
    assert (summary.arms["b.2"].status, summary.passes_gate) == ("crashed", False)
    assert [found.arm for found in summary.comparisons] == ["b.2"]
    assert summary.loads.damaged_beforehand == [("a.3", "1")]
