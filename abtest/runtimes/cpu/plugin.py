"""Make the `abtest_cpu` package visible to one vLLM process, without installing it."""

import os
from pathlib import Path

VLLM_VERSION = "0.36.0"
"""The worker builds on this release's internals."""

# For GPUs or media only: 3.7 GB that the worker never imports.
UNUSED_PACKAGES = (
    *("cuda-bindings", "fastsafetensors", "flashinfer-python", "humming-kernels", "instanttensor", "numba"),
    *("nvidia-cudnn-frontend", "nvidia-cusolver", "nvidia-cutlass-dsl", "nvidia-nvtx", "nvtx"),
    *("opencv-python-headless", "pynvvideocodec", "quack-kernels", "tilelang", "tokenspeed-mla"),
    *("torchaudio", "torchcodec", "torchvision", "triton"),
)


def expose(scratch: Path) -> str:
    """The PYTHONPATH under which vLLM finds the plugin. A server on a GPU never gets it."""
    metadata = scratch / "abtest_cpu-0.dist-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: abtest-cpu\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[vllm.platform_plugins]\nabtest_cpu = abtest_cpu:register\n")
    return os.pathsep.join([str(scratch), str(Path(__file__).parent)])
