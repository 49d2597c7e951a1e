import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from abtest.environments.install import resolve
from abtest.runtimes.cpu import plugin
from abtest.runtimes.engines import ENGINES

pytestmark = pytest.mark.engine


def test_paged_attention_gives_the_logits_of_plain_attention(cpu_python):
    command = [cpu_python("vllm"), Path(__file__).with_name("compare_attention.py")]
    variables = os.environ | {"PYTHONPATH": str(Path(plugin.__file__).parent), "HF_HUB_OFFLINE": "1"}
    assert float(subprocess.check_output(command, env=variables, text=True).split()[-1]) < 1e-3


@pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_an_engines_pinned_packages_install_on_every_python(engine, python):
    requirements = engine.requirements(engine.cpu_version, on_cpu=True)
    Path("pins").write_text("\n".join(f"{name}=={version}" for name, version in resolve(requirements).items()))
    Path("left-out").write_text("\n".join(requirements.left_out))
    command = [find_uv_bin(), "pip", "compile", "-", "-q", "--python", sys.executable, "--python-version", python]
    subprocess.run(
        [*command, "-c", "pins", "--excludes", "left-out"], input="\n".join(requirements.wanted).encode(), check=True
    )
