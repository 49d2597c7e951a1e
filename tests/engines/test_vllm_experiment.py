"""Real vLLM, Ray and MLflow, with a real small model."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import abtest
from abtest import RefusedError
from abtest.artifacts.derive import derive
from abtest.artifacts.locate import locate
from tests.engines.conftest import MODEL

pytestmark = pytest.mark.engine


def starter(extra_arm, **replacements):
    path = abtest.init()
    text = path.read_text().replace("\nworkload:", f"  {extra_arm}\nworkload:")
    for old, new in replacements.items():
        text = text.replace(f"\n{old}:", f"\n{old}: {new} #")
    path.write_text(text)
    return path


def derived_copy(recipe, name):
    source = locate(MODEL, Path.cwd())
    return Path(shutil.copytree(derive(source, source.hashes(list(source.sizes)), recipe)[0], name))


def test_mxfp4_is_worse_and_a_broken_checkpoint_fails_to_load():
    import mlflow

    config = derived_copy("fp8", "broken") / "config.json"
    config.write_text(config.read_text().replace('"compressed-tensors"', '"no-such-method"'))
    load = "{concurrency: 8, independent_after: 1}"  # allowing for bursts takes three times the trials
    summary = abtest.run(starter("broken: {artifact: ./broken}", load=load, trials=48), out="run")

    assert [(found.arm, found.verdict) for found in summary.comparisons] == [("mxfp4", "worse")]
    assert [result.errors for result in summary.results] == [0, 0]
    assert summary.finished
    assert summary.arms["broken"].status == "load_failed"
    assert "no-such-method" in summary.arms["broken"].cause
    assert summary.arms["broken"].lineage.status == "same"
    assert summary.arms["bf16"].honours_seeds
    assert summary.arms["mxfp4"].engine_choices["quantization"] == "compressed-tensors"
    children = mlflow.MlflowClient().search_runs([summary.mlflow.experiment_id], "params.arm = 'mxfp4'")
    assert children[0].data.metrics["validity"] == summary.results[1].validity
    packages = json.loads(Path("run/experiment.lock").read_text())["environments"]["vllm==0.36.0"]
    assert packages.keys() >= {"vllm", "torch", "transformers"}


def test_real_derived_forms_share_a_lineage_that_perturbed_weights_do_not():
    derived_copy("mxfp4", "packed")
    assert abtest.plan(starter("other: {artifact: ./packed}")).arms["other"].lineage.status == "same"
    shutil.rmtree("packed")
    shutil.copytree(locate(MODEL, Path.cwd()).folder(), "packed")
    random = np.random.default_rng(0)
    perturbed = {
        name: (tensor.astype(np.float32) * random.normal(1, 0.01, tensor.shape[-1])).astype(tensor.dtype)
        for name, tensor in load_file("packed/model.safetensors").items()
    }
    save_file(perturbed, "packed/model.safetensors")
    with pytest.raises(RefusedError, match='"other" is a different model'):
        abtest.plan("experiment.yaml")
