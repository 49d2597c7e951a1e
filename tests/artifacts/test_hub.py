import hashlib
import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.checkpoints import weights, write_checkpoint

pytestmark = pytest.mark.slow


def test_a_lock_pins_commit_and_hashes_without_downloading_weights(hub, cli, experiment, tmp_path):
    extra = {f"note{n}_txt": "pushes the weights onto the listing's second page" for n in range(25)}
    folder = write_checkpoint(tmp_path / "upload", **extra)
    commit = hub.add("owner/model", folder)
    hub.add(
        "owner/repack", write_checkpoint(tmp_path / "repack", weights() | {"extra": weights()["model.norm.weight"]})
    )
    assert (
        cli("lock", experiment({"a": {"artifact": "owner/model"}, "b": {"artifact": "owner/repack"}})).returncode == 0
    )
    arms = json.loads(Path("exp.lock").read_text())["arms"]
    assert arms["a"]["artifact"]["revision"] == commit
    assert arms["a"]["artifact"]["files"] == {
        p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in folder.iterdir()
    }
    assert arms["b"]["lineage"]["status"] == "same"
    assert not [path for path in hub.whole_downloads() if path.endswith(".safetensors")]


def test_a_lock_keeps_its_commit_when_the_branch_moves_and_needs_no_hub(hub, cli, experiment, tmp_path):
    commit = hub.add("owner/model", write_checkpoint(tmp_path / "first"))
    cli("lock", experiment(artifact="owner/model"))
    hub.add("owner/model", write_checkpoint(tmp_path / "second", weights(1)))
    hub.requests.clear()
    assert json.loads(cli("plan", "exp.yaml", "--json").stdout)["arms"]["a"]["artifact"] == f"owner/model@{commit[:12]}"
    assert hub.requests == []


@pytest.mark.parametrize(
    ("artifact", "refusal", "status", "message"),
    [
        ("owner/model", (401, "GatedRepo"), 2, "owner/model is gated"),
        ("owner/model", (429, None), 1, "rate-limiting"),
        ("owner/model@nope", None, 2, 'owner/model has no revision "nope"'),
        ("owner/missing", None, 2, "owner/missing@main was not found on the Hub"),
        ("not/a/repo", None, 2, "neither a folder nor a Hub repo"),
    ],
)
def test_each_hub_error_has_its_own_message(hub, cli, experiment, tmp_path, artifact, refusal, status, message):
    hub.add("owner/model", write_checkpoint(tmp_path / "upload"))
    hub.refusals["owner/model"] = refusal or (None, None)
    result = cli("plan", experiment(artifact=artifact))
    assert result.returncode == status
    assert ("error: exp.yaml:3: " in result.stderr) == (status == 2)
    assert message in result.stderr


def test_offline_and_unreachable_are_told_apart(hub, cli, experiment, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert "cannot reach the Hub" in cli("plan", experiment(artifact="owner/model")).stderr
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "not in the local cache, and HF_HUB_OFFLINE is set" in cli("plan", "exp.yaml").stderr


def test_a_gated_repos_masked_hashes_are_never_pinned(hub, cli, experiment, tmp_path):
    hub.add("owner/model", write_checkpoint(tmp_path / "upload"))
    hub.refusals["owner/model"] = (401, "GatedRepo")
    assert "is gated" in cli("lock", experiment(artifact="owner/model")).stderr
    hub.refusals.clear()
    assert cli("lock", "exp.yaml").returncode == 0
    assert "****" not in Path("exp.lock").read_text()


def test_offline_a_branch_is_where_it_was_last_seen(hub, cli, experiment, tmp_path, monkeypatch):
    commit = hub.add("owner/model", write_checkpoint(tmp_path / "upload"))
    cli("plan", experiment(artifact="owner/model"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert f"owner/model@{commit[:12]}" in cli("plan", "exp.yaml").stdout


def test_a_download_goes_on_while_files_arrive(hub, tmp_path):
    shards = {f"model-{number}.safetensors": b"weights %d" % number for number in range(2)}
    download = "import sys, pathlib; from abtest.artifacts.locate import locate;"
    download += "print(*sorted(path.name for path in locate(sys.argv[1], pathlib.Path()).folder().iterdir()))"
    for repo, failures, said in (("owner/flaky", 1, " ".join(shards)), ("owner/down", 100, "HTTP 400 for owner/down")):
        hub.add(repo, shards | {"config.json": b"{}"})
        hub.failures["model-1.safetensors"] = failures
        result = subprocess.run([sys.executable, "-c", download, repo], capture_output=True, text=True, timeout=60)
        assert said in result.stdout + result.stderr
