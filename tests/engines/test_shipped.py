"""Every shipped V4-Flash experiment, against the mock Hub and the engines' own argument parsers."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from abtest.artifacts.layout import Layout
from abtest.runtimes.command import server_command
from abtest.runtimes.engine import Seat, Settings
from abtest.runtimes.engines import ENGINES
from abtest.spec.file import ExperimentFile
from tests.conftest import EXPERIMENTS
from tests.engines.conftest import installed_for_the_cpu
from tests.support import flash

pytestmark = pytest.mark.engine

FLASH_EXPERIMENTS = sorted(EXPERIMENTS.glob("flash-*.yaml"))
LAYOUTS = [Layout(flash.CONFIG, {"experts": experts}, {}) for experts in ("fp8", "mxfp4")]


@pytest.mark.parametrize("path", FLASH_EXPERIMENTS, ids=lambda path: path.stem)
def test_passes_plan(hub, cli, path):
    flash.publish(hub, path.read_text())
    result = cli("plan", path, "--json")
    if path.stem == "flash-vs-base":
        assert (result.returncode, 'arm "base" is a different model' in result.stderr) == (2, True)
        return
    assert result.returncode == 0, result.stderr
    plan = json.loads(result.stdout)
    if "-load-" not in path.stem:  # those look for large faults, not for equivalence
        assert all(load["trials"] >= load["trials_for_equivalence"] for load in plan["loads"]), plan["loads"]
    assert all(arm["gpu_type"] for arm in plan["arms"].values())


def version_of(runtime):
    return runtime.engine, runtime.version or ENGINES[runtime.engine].default_version


ARMS = {
    f"{path.stem}/{name}": arm
    for path in sorted(EXPERIMENTS.glob("*.yaml"))
    for name, arm in ExperimentFile(path).experiment.arms.items()
}


def command_lines(engine, version):
    """Each arm as written, with what either expert format adds, on one node and as the second of two."""
    for name, arm in ARMS.items():
        runtime = arm.runtime
        for number, layout in enumerate(LAYOUTS if version_of(runtime) == (engine.name, version) else []):
            span = {"nodes": 2, "rank": 1, "leader": ("127.0.0.1", 29501)} if number else {}
            seat = Seat(Path("/model"), "arm", 8000, Path.cwd(), runtime.gpus or 0, **span)
            settings = engine.needs(layout, runtime.gpu_type) | Settings(runtime.flags, {})
            arguments, _ = server_command(engine, seat, "chat" if number else arm.capture, settings)
            yield f"{name}/{number}", arguments[3 if engine.name == "vllm" else 2 :]


@pytest.mark.parametrize(("name", "version"), sorted({version_of(arm.runtime) for arm in ARMS.values()}))
def test_the_engine_accepts_every_shipped_command_line(name, version):
    engine = ENGINES[name]
    lines = dict(command_lines(engine, version))
    lines["control"] = [*next(iter(lines.values())), "--no-such-flag"]
    _, env = server_command(engine, Seat(Path("/model"), "x", 1, Path.cwd(), gpus=0), "tokens", Settings({}, {}))
    program = [installed_for_the_cpu(name, version), Path(__file__).with_name("parse_command_lines.py"), engine.name]
    result = subprocess.run(program, input=json.dumps(lines), capture_output=True, text=True, env=os.environ | env)
    assert result.stdout.splitlines()[-1:] == ['["control"]'], result.stderr[-2000:]
