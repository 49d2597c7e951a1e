import json

import ml_dtypes
import numpy as np
import pytest
from safetensors import deserialize

from abtest import InputError
from abtest.artifacts.checkpoint import LocalCheckpoint
from abtest.artifacts.derive import check_derivable, derive
from abtest.artifacts.formats import formats
from abtest.artifacts.quantize import scheme_for
from abtest.artifacts.tensors import read_headers
from tests.support.checkpoints import weights, write_checkpoint

FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6])
MLP = "model.layers.0.mlp.up_proj.weight"


def derived(source, recipe):
    checkpoint = LocalCheckpoint(source)
    return derive(checkpoint, checkpoint.hashes(list(checkpoint.sizes)), recipe)[0]


def test_mxfp4_packs_the_low_nibble_first_under_a_power_of_two():
    row = np.tile(FP4, 2)[None] / 8
    parts = scheme_for("mxfp4", MLP).convert(row.astype(ml_dtypes.bfloat16))
    assert parts["weight_scale"].tolist() == [[127 - 3]]
    assert parts["weight_packed"][0, :4].tolist() == [0x10, 0x32, 0x54, 0x76]


@pytest.mark.parametrize(("recipe", "least", "most"), [("fp8", 0.01, 0.04), ("mxfp4", 0.08, 0.14)])
def test_derived_weights_are_the_sources_with_rounding_error(tmp_path, recipe, least, most):
    folder = derived(write_checkpoint(tmp_path / "source"), recipe)
    raw = {name: tensor["data"] for name, tensor in deserialize((folder / "model.safetensors").read_bytes())}
    if recipe == "fp8":
        scale = np.frombuffer(raw[MLP + "_scale"], ml_dtypes.bfloat16).astype(float)
        values = np.frombuffer(raw[MLP], ml_dtypes.float8_e4m3fn).astype(float).reshape(96, 64) * scale[:, None]
    else:
        packed = np.frombuffer(raw[MLP + "_packed"], np.uint8)
        scale = 2.0 ** (np.frombuffer(raw[MLP + "_scale"], np.uint8) - 127.0)
        values = (FP4[np.stack([packed & 15, packed >> 4], 1)].reshape(-1, 32) * scale[:, None]).reshape(96, 64)
    source = weights()[MLP].astype(float)
    assert least < np.linalg.norm(values - source) / np.linalg.norm(source) < most


def test_a_derived_checkpoint_keeps_the_tokenizers_bytes_and_is_made_once(tmp_path):
    source = write_checkpoint(tmp_path / "source", generation_config_json='{ "temperature":1 }')
    folder = derived(source, "mxfp4")
    for name in ("tokenizer.json", "generation_config.json"):
        assert (folder / name).read_bytes() == (source / name).read_bytes()
    assert json.loads((folder / "config.json").read_text())["quantization_config"]["format"] == "mixed-precision"
    written = (folder / "model.safetensors").stat().st_mtime_ns
    assert (derived(source, "mxfp4") / "model.safetensors").stat().st_mtime_ns == written


def test_the_formats_foretold_are_the_ones_in_the_derived_headers(tmp_path):
    source = write_checkpoint(tmp_path / "source")
    expected = {"attention": "fp8", "mlp": "mxfp4", "other": "bf16"}
    assert formats(read_headers(LocalCheckpoint(source)), "mxfp4") == expected
    assert formats(read_headers(LocalCheckpoint(derived(source, "mxfp4")))) == expected


def test_refuses_to_quantize_twice(tmp_path):
    checkpoint = LocalCheckpoint(derived(write_checkpoint(tmp_path / "source"), "fp8"))
    with pytest.raises(InputError, match="already quantized"):
        check_derivable(checkpoint, read_headers(checkpoint), "mxfp4")
