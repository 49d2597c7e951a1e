import pytest

import abtest
from abtest.environments.hardware import Hardware
from abtest.locking.lock import read_lock
from abtest.locking.observed import Observed, running_confounds

H100, H200 = Hardware("H100", 8, "580.1"), Hardware("H200", 8, "580.1")
QUANTIZED = {"artifact": {"quantize": "fp8"}}


@pytest.mark.parametrize(
    ("arm", "vary", "other", "confound"),
    [
        (QUANTIZED, "artifact", Observed(H200), "hardware.model: H100 in a, H200 in b"),
        (QUANTIZED, "artifact", Observed(Hardware("H100", 8, "570")), "hardware.driver: 580.1 in a, 570 in b"),
        ({}, "hardware", Observed(H200), None),
        (QUANTIZED, "artifact", Observed(H100, choices={"moe_kernel": "triton"}), None),
        ({}, "artifact", Observed(H100, choices={"moe_kernel": "triton"}), "moe_kernel: marlin in a, triton in b"),
        (QUANTIZED, "artifact", Observed(H100, choices={"kv_dtype": "bf16"}), "kv_dtype: fp8 in a, bf16 in b"),
        ({"runtime": {"flags": {"x": 1}}}, "runtime", Observed(H100, choices={"kv_dtype": "bf16"}), None),
    ],
)
def test_what_servers_report_may_differ_only_as_a_consequence_of_what_varies(experiment, arm, vary, other, confound):
    lock = read_lock(abtest.lock(experiment({"a": {}, "b": arm}, vary=vary)))
    baseline = Observed(H100, choices={"kv_dtype": "fp8", "moe_kernel": "marlin"})
    found = [reason for _, reason in running_confounds(lock, {"a": [baseline], "b": [other]}, {})]
    assert [reason.removeprefix("the engine's ") for reason in found] == ([confound] if confound else [])


def test_one_arm_may_not_move_to_other_hardware(experiment):
    lock = read_lock(abtest.lock(experiment()))
    assert [arm for arm, _ in running_confounds(lock, {"a": [Observed(H100), Observed(H200)]}, {})] == ["a"]
