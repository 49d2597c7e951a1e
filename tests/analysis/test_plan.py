import json

import pytest

from tests.support import flash

pytestmark = pytest.mark.slow

FLASH = "deepseek-ai/DeepSeek-V4-Flash"


@pytest.fixture
def plan(hub, cli, experiment):
    def run(other, **runtime):
        arms = {"a": {"artifact": FLASH}, "b": {"artifact": other}}
        path = experiment(arms, runtime={"python": None, "gpus": 8, "gpu_type": "H100"} | runtime)
        flash.publish(hub, path.read_text())
        return cli("plan", path, "--json")

    return run


def test_reads_real_formats_from_headers_and_states_the_missing_expert_dtype(plan, hub):
    a, b = json.loads(plan("sgl-project/DeepSeek-V4-Flash-FP8").stdout)["arms"].values()
    assert (a["formats"]["experts"], a["formats"]["attention"], b["formats"]["experts"]) == ("mxfp4", "fp8", "fp8")
    assert (round(a["weight_bytes"], -10), round(b["weight_bytes"], -10)) == (160e9, 290e9)
    overrides = b["artifact_settings"]["hf-overrides"]
    ignored = overrides["quantization_config"].pop("ignored_layers")
    assert overrides == {"expert_dtype": "fp8", "quantization_config": flash.FP8}
    assert (len(ignored), ignored[0], a["artifact_settings"]) == (44, "model.layers.0.attn.wo_a", {})
    assert b["lineage"]["status"] == "same"
    assert [line.partition(":")[0] for line in b["differences"]] == ["artifact"]
    assert not [path for path in hub.whole_downloads() if path.endswith(".safetensors")]


def test_says_that_weights_do_not_fit_and_that_old_vllm_needs_scale_fmt(plan):
    result = plan("Intel/DeepSeek-V4-Flash-W4A16-AutoRound", gpus=2, version="0.20.0")
    a, b = json.loads(result.stdout)["arms"].values()
    assert result.returncode == 2
    assert "do not fit in 90% of 2×H100" in a["problems"][0]
    assert ["scale_fmt" in str(arm["warnings"]) for arm in (a, b)] == [False, True]


def test_refuses_what_an_engine_would_misread_or_die_on(plan):
    result = plan("owner/V4-Flash-E8M0")
    assert result.returncode == 2
    assert ["E8M0" in str(arm["problems"]) for arm in json.loads(result.stdout)["arms"].values()] == [False, True]
    result = plan("owner/V4-Flash-E8M0", version="0.37.0")
    assert (result.returncode, "unless this build has mended it" in result.stdout) == (0, True)
    result = plan("owner/V4-Flash-E8M0", engine="sglang", flags={"kv-cache-dtype": "bfloat16"})
    assert (result.returncode, "only in FP8" in result.stdout, "E8M0 scales" in result.stdout) == (2, True, False)
    assert '"swiglu_limit"' in result.stdout  # which the mock's config lacks


def test_a_flag_as_json_text_cannot_replace_what_the_checkpoint_needs(plan):
    result = plan("sgl-project/DeepSeek-V4-Flash-FP8", flags={"hf-overrides": '{"rope_theta": 1}'})
    assert (result.returncode, "write hf-overrides as a mapping" in result.stderr) == (2, True)


def test_refuses_flash_against_a_later_release(plan):
    result = plan("deepseek-ai/DeepSeek-V4-Flash-0731")
    assert result.returncode == 2
    assert 'arm "b" is a different model from "a"' in result.stderr
