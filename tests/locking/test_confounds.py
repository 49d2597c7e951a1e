import json

import pytest

import abtest
from abtest import InputError, RefusedError
from tests.support.checkpoints import CONTROL_TOKENS, tokenizer_json, weights, write_checkpoint

ENCODER = 'def encode(messages):\n    return "<s>" + messages\n'


def differences(path):
    return [line.partition(":")[0] for line in abtest.plan(path).arms["b"].differences]


@pytest.mark.parametrize(
    ("override", "path"),
    [
        ({"sampling": {"temperature": 0.2}}, "sampling.temperature"),
        ({"encoding": {"thinking": True}}, "encoding.thinking"),
        ({"runtime": {"flags": {"kv_cache_dtype": "fp8"}}}, "runtime.flags.kv-cache-dtype"),
        ({"runtime": {"env": {"VLLM_USE_X": "1"}}}, "runtime.env.VLLM_USE_X"),
        ({"runtime": {"env": {"FUSION_PASS": "1"}}}, "runtime.env.FUSION_PASS"),
        ({"runtime": {"gpus": 2}}, "runtime.gpus"),
        ({"capture": "chat"}, "capture"),
    ],
)
def test_refuses_a_difference_until_vary_names_it(experiment, override, path):
    with pytest.raises(RefusedError, match=f'(?s)^exp.yaml:\\d+: arm "b" differs from "a".*\n  {path}: '):
        abtest.plan(experiment({"a": {}, "b": override}))
    assert differences(experiment({"a": {}, "b": override}, vary=[path])) == [path]


def test_values_that_are_taken_for_secrets_are_told_apart_but_not_shown(experiment):
    values = {"a": "planted-one", "b": "planted-two", "c": "planted-one"}
    arms = {name: {"runtime": {"env": {"CACHE_KEY": value}}} for name, value in values.items()}
    with pytest.raises(RefusedError, match=r"env\.CACHE_KEY: <redacted> in a, <redacted 2> in b"):
        abtest.plan(experiment(arms))
    plan = abtest.plan(experiment(arms, vary="runtime.env"))
    assert [len(arm.differences) for arm in plan.arms.values()] == [0, 1, 0]


def test_varying_one_flag_does_not_allow_another(experiment):
    arms = {"a": {}, "b": {"runtime": {"flags": {"block-size": 1, "block-size-x": 2}}}}
    with pytest.raises(RefusedError, match="block-size-x: unset in a, 2 in b"):
        abtest.plan(experiment(arms, vary=["runtime.flags.block-size"]))


@pytest.mark.parametrize(
    ("files", "path"),
    [
        ({"tokenizer_json": tokenizer_json(CONTROL_TOKENS[::-1])}, "tokenizer"),
        ({"tokenizer_json": {"normalizer": {"type": "Lowercase"}}}, "tokenizer"),
        ({"generation_config_json": {"top_k": 20}}, "sampling.top_k"),
        ({"generation_config_json": {"eos_token_id": [257, 258]}}, "sampling.eos_token_ids"),
        ({"config_json": {"rope_theta": 500}}, "config.rope_theta"),
        ({"config_json": {"torch_dtype": "float16"}}, "config.dtype"),
        ({"config_json": {"rope_scaling": {"type": "yarn", "factor": 4}}}, "config.rope_type"),
        ({"encoding__encoding_dsv4_py": ENCODER.replace("<s>", "")}, "encoding.files"),
    ],
)
def test_refuses_what_hides_inside_an_artifact(experiment, tmp_path, files, path):
    write_checkpoint(tmp_path / "one", encoding__encoding_dsv4_py=ENCODER, config_json={"dtype": "bfloat16"})
    write_checkpoint(tmp_path / "other", **files)
    with pytest.raises(RefusedError, match=f"\n  {path}: "):
        arms = {"a": {"artifact": "one"}, "b": {"artifact": "other", "mitigations": ["footer"]}}
        abtest.plan(experiment(arms, vary=["artifact", "mitigations"]))


def test_files_that_differ_only_in_bytes_are_no_confound(experiment, tmp_path):
    write_checkpoint(tmp_path / "one", encoding__encoding_dsv4_py=ENCODER, generation_config_json={"temperature": 0.3})
    write_checkpoint(
        tmp_path / "other",
        tokenizer_json=json.dumps(tokenizer_json(), indent=4, sort_keys=True),
        encoding__encoding_dsv4_py='"""Docs."""\n# A comment.\n' + ENCODER.replace('"', "'"),
        generation_config_json={"temperature": 0.9, "top_p": 1.0, "top_k": 0},
        config_json={"transformers_version": "9", "rope_parameters": {"rope_type": "default", "rope_theta": 1e4}},
    )
    arms = {"a": {"artifact": "one"}, "b": {"artifact": "other"}}
    assert differences(experiment(arms, sampling={"temperature": 1})) == []


def test_refuses_another_model_unless_model_varies(experiment, tmp_path):
    write_checkpoint(tmp_path / "base", weights(1), config_json={"rope_theta": 500})
    arms = {"a": {}, "b": {"artifact": "base"}}
    with pytest.raises(RefusedError, match=r'"b" is a different model from "a".*\n  0 of 18 sampled'):
        abtest.plan(experiment(arms))
    assert differences(experiment(arms, vary=["model"])) == ["model"]


def test_a_derived_artifact_differs_only_in_the_artifact(experiment):
    assert differences(experiment({"a": {}, "b": {"artifact": {"quantize": "mxfp4"}}})) == ["artifact"]


def test_an_endpoint_must_be_declared_even_against_itself(experiment):
    with pytest.raises(RefusedError, match='Add "endpoint" to vary'):
        abtest.plan(experiment(endpoint="http://127.0.0.1:9/v1"))


@pytest.mark.parametrize("flag", ["host", "--served_model_name", "api-key", "revis"])
def test_refuses_flags_that_abtest_owns(experiment, flag):
    with pytest.raises(InputError, match="abtest sets the flag"):
        abtest.plan(experiment(runtime={"flags": {flag: "x"}}))
