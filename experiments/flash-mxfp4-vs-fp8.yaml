# Is V4-Flash's official checkpoint (MXFP4 experts, FP8 elsewhere) less valid than its FP8 repack, on vLLM?
#
# The repack holds the same expert values, widened to FP8. So this compares the MoE kernels that the two
# formats take. It cannot tell what FP4 cost against the original weights, which are not published.
# Each arm fits one 8×H100 node. With two nodes the arms run side by side, and with one in turn.
# If `abtest plan` finds expert scales that vLLM misreads, use flash-mxfp4-vs-fp8-sglang.yaml.
name: flash-mxfp4-vs-fp8-vllm
vary: [artifact]

runtime:
  engine: vllm
  version: 0.36.0
  gpus: 8
  gpu_type: H100
  flags:
    tensor-parallel-size: 8
    enable-expert-parallel: true
    kv-cache-dtype: fp8
    block-size: 256
    max-model-len: 65536
encoding: deepseek-v4
sampling: {temperature: 1.0, top_p: 1.0, max_tokens: 16384}

arms:
  mxfp4: {artifact: deepseek-ai/DeepSeek-V4-Flash@60d8d70770c6776ff598c94bb586a859a38244f1}
  fp8: {artifact: sgl-project/DeepSeek-V4-Flash-FP8@ae01d80c06cdfe30581edfd0e1c5449dc7ed7f17}

workload:
  - suite: coding-agent
  - suite: syntax
  - suite: echo
load: [32]
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
