"""Ray's real autoscaler, which starts its nodes on this machine. The engine is the scripted one."""

import contextlib
import json
from pathlib import Path
from uuid import uuid4

import psutil
import pytest
from ruamel.yaml import YAML

from infra.local_cluster import Nodes
from tests.support.checkpoints import write_checkpoint
from tests.support.processes import listening_addresses, marked

pytestmark = pytest.mark.ray

MANIFEST = Path(__file__).parents[2] / "infra/kuberay/cluster.yaml"


@pytest.fixture
def nodes(hub, monkeypatch):
    """No worker yet, and a group labelled as the shipped one is."""
    (group,) = list(YAML(typ="safe").load_all(MANIFEST))[-1]["spec"]["workerGroupSpecs"]
    with monkeypatch.context() as cluster:
        cluster.setenv("MARK", mark := uuid4().hex)
        cluster.setenv("HF_ENDPOINT", "http://127.0.0.1:9")  # so that the nodes must learn the Hub's from the driver
        nodes = Nodes({"h100": {"resources": {"CPU": 0, "GPU": 2}, "labels": group["labels"], "max_workers": 1}})
    for name, value in nodes.client_variables.items():
        monkeypatch.setenv(name, value)
    yield nodes
    processes = marked("MARK", mark)
    listening = listening_addresses(processes)
    nodes.cluster.shutdown()
    for process in processes:  # the autoscaler leaves its nodes running
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert listening == {"127.0.0.1"}


def test_a_cluster_scales_from_zero_and_its_nodes_use_the_drivers_hub(nodes, hub, cli, experiment, tmp_path):
    hub.add("owner/model", write_checkpoint(tmp_path / "upload"))
    path = experiment(artifact="owner/model", runtime={"gpu_type": "h100"}, queue_timeout=120)
    result = cli("run", path, "--address", nodes.address, "--json")
    assert result.returncode == 0, result.stderr
    assert "a: waiting for 1×h100 on one node" in result.stderr
    assert [found["valid"] for found in json.loads(result.stdout)["results"]] == [40, 40]
