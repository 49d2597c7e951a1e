import os
import subprocess
from pathlib import Path

import pytest

from abtest.runtimes.cpu import plugin

pytestmark = pytest.mark.engine


def test_paged_attention_gives_the_logits_of_plain_attention(cpu_python):
    command = [cpu_python("vllm"), Path(__file__).with_name("compare_attention.py")]
    variables = os.environ | {"PYTHONPATH": str(Path(plugin.__file__).parent), "HF_HUB_OFFLINE": "1"}
    assert float(subprocess.check_output(command, env=variables, text=True).split()[-1]) < 1e-3
