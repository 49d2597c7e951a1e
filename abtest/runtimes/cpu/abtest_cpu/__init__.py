"""A vLLM platform plugin that needs no GPU and no compiled kernels.

It runs inside the engine's environment, as the top-level package `abtest_cpu`, and never imports abtest.
"""


def register() -> str:
    return "abtest_cpu.platform.TorchCpuPlatform"
