import json
from pathlib import Path

import pytest

from tests.conftest import EXPERIMENTS

pytestmark = pytest.mark.engine


def test_compares_kv_cache_dtypes_on_real_sglang(cli):
    text = (EXPERIMENTS / "cpu-sglang-kv-dtype.yaml").read_text().replace("trials: 160", "trials: 8")
    Path("kv.yaml").write_text(text.replace("quickstart.jsonl", str(EXPERIMENTS / "quickstart.jsonl")))
    result = cli("run", "kv.yaml", "--json", timeout=900)
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    assert [(found["trials"], found["errors"]) for found in summary["results"]] == [(8, 0), (8, 0)]
    assert summary["results"][0]["valid"] > 0
    assert summary["arms"]["fp8"]["engine_choices"]["kv_dtype"] == "fp8_e4m3"
    assert summary["arms"]["fp8"]["differs_in"] == ["runtime.flags.kv-cache-dtype"]
