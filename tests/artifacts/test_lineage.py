import ml_dtypes
import numpy as np
import pytest

from abtest.artifacts.checkpoint import LocalCheckpoint
from abtest.artifacts.lineage import compare
from abtest.artifacts.tensors import read_headers
from tests.support.checkpoints import weights, write_checkpoint


def lineage(tmp_path, one, other):
    pair = [LocalCheckpoint(write_checkpoint(tmp_path / str(n), tensors)) for n, tensors in enumerate([one, other])]
    return compare(pair[0], read_headers(pair[0]), pair[1], read_headers(pair[1])).status


def scaled(tensor, factor):
    return (tensor.astype(np.float32) * factor).astype(tensor.dtype)


def test_matches_across_renamings(tmp_path):
    renamed = {
        name.removeprefix("model.").replace("input_layernorm", "attn_norm").replace("embed_tokens", "embed"): tensor
        for name, tensor in weights().items()
        if "_proj" not in name
    }
    assert lineage(tmp_path, weights(), renamed) == "same"


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_matches_in_the_narrower_dtype(tmp_path, dtype):
    assert (
        lineage(tmp_path, weights(), {name: w.astype(np.float32).astype(dtype) for name, w in weights().items()})
        == "same"
    )


def test_a_wider_original_matches_its_rounded_copy(tmp_path):
    assert lineage(tmp_path, weights(dtype=np.float32), weights()) == "same"


def test_rescaled_norms_leave_the_embedding_as_evidence(tmp_path):
    rescaled = {name: w if "embed" in name else scaled(w, 1.5) for name, w in weights().items()}
    assert lineage(tmp_path, weights(), rescaled) == "same"


def test_slightly_perturbed_weights_are_another_model(tmp_path):
    assert lineage(tmp_path, weights(), {name: scaled(w, 1.01) for name, w in weights().items()}) == "different"


def test_norms_that_are_all_ones_are_no_evidence(tmp_path):
    ones = {"model.norm.weight": np.ones(64, ml_dtypes.bfloat16)}
    assert lineage(tmp_path, weights(0) | ones, weights(1) | ones) == "different"


def test_shared_quantization_scales_are_no_evidence(tmp_path):
    quantized = {"layers.0.w.weight": np.ones((64, 64), np.int8), "layers.0.w.scale": np.arange(64, dtype=np.float32)}
    assert lineage(tmp_path, quantized, quantized) == "unverified"


def test_another_width_is_another_model(tmp_path):
    assert lineage(tmp_path, weights(), {"model.norm.weight": np.arange(128, dtype=np.float32)}) == "different"
