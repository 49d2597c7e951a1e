import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import scripted_engine
from tests.support.checkpoints import write_checkpoint
from tests.support.completions import request
from tests.support.hub import MockHub
from tests.support.scripted import ScriptedServer

DATA = Path(__file__).parent / "data"
EXPERIMENTS = Path(__file__).parents[1] / "experiments"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": "", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.fixture(scope="session")
def session_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("session")


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, session_folder, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{session_folder}/mlflow.db")
    # An engine takes gigabytes, so those tests share the user's cache.
    if not request.node.get_closest_marker("engine"):
        monkeypatch.setenv("ABTEST_CACHE", str(session_folder / "cache"))


@pytest.fixture
def data():
    return DATA


@pytest.fixture(scope="session")
def engine_python(session_folder):
    return str(scripted_engine.install(session_folder / "engine"))


@pytest.fixture
def experiment(tmp_path, engine_python):
    """Writes an experiment on the tiny checkpoint in ./model, with the scripted engine."""
    write_checkpoint(tmp_path / "model")

    def write(arms=None, requests=None, **settings):
        requests = requests or [request(f"Task {number}.") for number in range(4)]
        (tmp_path / "requests.jsonl").write_text("".join(json.dumps(line) + "\n" for line in requests))
        defaults = {
            "name": tmp_path.name,
            "artifact": "./model",
            "runtime": {"python": engine_python} | settings.pop("runtime", {}),
            "encoding": {"thinking": False},
            "workload": [{"requests": "requests.jsonl"}],
            "load": 4,
            "trials": 40,
            "stop_early": False,  # or how many trials a test gets would depend on timing
            "arms": arms or {"a": {}, "b": {}},
        }
        (tmp_path / "exp.yaml").write_text(json.dumps(defaults | settings, indent=1))
        return Path("exp.yaml")

    return write


@pytest.fixture
def serve():
    servers = []

    def start(*arguments, kind=ScriptedServer, **options):
        servers.append(kind(*arguments, **options).start())
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def endpoints(experiment):
    """Writes an experiment whose arms, a and b and so on, are these scripted servers."""

    def write(*servers, **settings):
        arms = {name: {"endpoint": server.url} for name, server in zip("abcde", servers, strict=False)}
        return experiment(arms, **{"vary": ["endpoint"]} | settings)

    return write


@pytest.fixture
def cli():
    def run(*arguments, timeout=300, **options):
        command = [sys.executable, "-m", "abtest", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
        assert "Traceback" not in result.stderr.split("\nerror: ")[0], result.stderr
        return result

    return run


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """For commands run through `cli`: the Hub client reads its settings once, on import."""
    mock = MockHub()
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", mock.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("ABTEST_CACHE", str(tmp_path / "cache"))
    yield mock
    mock.stop()
