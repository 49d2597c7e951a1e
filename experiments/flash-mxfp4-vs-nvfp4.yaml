# Is NVIDIA's NVFP4 build of V4-Flash less valid than the official MXFP4 one? 4×B200 an arm.
#
# NVFP4 needs Blackwell. It scales experts in groups of 16 where MXFP4 has 32, and takes another MoE kernel.
# The NVFP4 repo is named without a commit: `abtest lock` pins one.
name: flash-mxfp4-vs-nvfp4
vary: [artifact]

runtime:
  engine: vllm
  version: 0.36.0
  gpus: 4
  gpu_type: B200
  flags:
    tensor-parallel-size: 4
    enable-expert-parallel: true
    kv-cache-dtype: fp8
    block-size: 256
    max-model-len: 65536
encoding: deepseek-v4
sampling: {temperature: 1.0, top_p: 1.0, max_tokens: 16384}

arms:
  mxfp4: {artifact: deepseek-ai/DeepSeek-V4-Flash@60d8d70770c6776ff598c94bb586a859a38244f1}
  nvfp4: {artifact: nvidia/DeepSeek-V4-Flash-NVFP4}

workload:
  - suite: coding-agent
  - suite: syntax
  - suite: echo
load: [32]
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
