import json
import shutil
from pathlib import Path

import pytest

import abtest
from abtest import InputError, RefusedError
from tests.support.checkpoints import tokenizer_json, write_checkpoint
from tests.support.completions import request

ARMS = {"a": {}, "b": {"artifact": {"quantize": "fp8"}}}


def test_a_lock_is_the_same_in_another_folder_with_another_cache(experiment, tmp_path, monkeypatch):
    first = abtest.lock(experiment(ARMS)).read_bytes()
    shutil.copytree(tmp_path, elsewhere := tmp_path.with_name(tmp_path.name + "-copy"))
    monkeypatch.setenv("ABTEST_CACHE", str(elsewhere / "cache"))
    assert abtest.lock(elsewhere / "exp.yaml").read_bytes() == first
    lock = json.loads(first)
    assert lock["arms"]["b"]["artifact"]["files"].keys() == {"config.json", "model.safetensors", "tokenizer.json"}
    assert lock["arms"]["b"]["sampling"]["temperature"] == 1.0
    assert next(iter(lock["environments"].values()))["vllm"] == "0.36.0"


def test_one_changed_byte_in_a_weight_file_stops_a_locked_run(experiment):
    abtest.lock(experiment())
    content = bytearray(Path("model/model.safetensors").read_bytes())
    content[-100] ^= 1
    Path("model/model.safetensors").write_bytes(content)
    with pytest.raises(RefusedError, match=r"arms.a.artifact.files.model.safetensors: \w{64} in the lock, \w{64} now"):
        abtest.run("exp.yaml")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("change", "drift"),
    [
        ({"seed": 5}, "seed: 0 in the lock, 5 now"),
        ({"runtime": {"flags": {"block-size": 8}}}, "arms.a.runtime.flags.block-size: unset in the lock, 8 now"),
        ({"requests": [request("Task 0.", expects_call=False)]}, "cases.requests-1: "),
        ({"arms": {"b": {}, "a": {}}}, "arms: their order has changed"),
    ],
)
def test_says_exactly_what_drifted(experiment, change, drift):
    abtest.lock(experiment())
    with pytest.raises(RefusedError, match=drift):
        abtest.run(experiment(**change))


def test_a_lock_holds_no_secret(experiment):
    env = {"HF_TOKEN": "hf_planted", "HTTPS_PROXY": "http://me:planted@proxy", "MAX_TOKENS": "77"}
    text = abtest.lock(experiment(runtime={"env": env, "flags": {"store": {"password": "planted"}}})).read_text()
    assert "planted" not in text
    assert '"MAX_TOKENS": "77"' in text


def test_refuses_a_lock_from_a_later_release(experiment):
    Path("exp.lock").write_text('{"format": 99}')
    with pytest.raises(InputError, match="has format 99"):
        abtest.run(experiment())


def test_a_prompt_longer_than_the_context_is_refused_before_any_launch(experiment):
    path = experiment(requests=[request("x" * 3000, id="long")], runtime={"flags": {"max-model-len": "2K"}})
    with pytest.raises(InputError, match=r'case "long" has 4,\d+ tokens.*context of 2,048'):
        abtest.run(path)


def test_a_tokenizer_without_the_role_markers_is_refused(experiment, tmp_path):
    write_checkpoint(tmp_path / "chatml", tokenizer_json=tokenizer_json(["<|im_start|>", "<|im_end|>"]))
    with pytest.raises(InputError, match="special_tokens: chatml"):
        abtest.plan(experiment(artifact="chatml"))


def test_effort_names_follow_the_pinned_checkpoint(experiment, tmp_path):
    write_checkpoint(tmp_path / "preview", encoding__encoding_dsv4_py='MAX = "Absolute maximum"')
    write_checkpoint(tmp_path / "0731", encoding__encoding_dsv4_py='MAX = "Beyond maximum"')

    def prompts(artifact, effort):
        lock = abtest.lock(experiment(artifact=artifact, encoding={"effort": effort}))
        return json.loads(lock.read_text())["arms"]["a"]["prompts"]

    assert prompts("preview", None) == prompts("preview", "high") == prompts("0731", "low") == prompts("0731", None)
    assert prompts("preview", "max") == prompts("0731", "high") != prompts("0731", "max")
