# The control: two identical arms, each split over four fresh launches, on 8×H100 a launch.
#
# Run it first on new hardware. Its figures by server show how much launches differ by themselves. If they do,
# give your other experiments `launches` too.
name: flash-aa-control
vary: [artifact]

artifact: deepseek-ai/DeepSeek-V4-Flash@60d8d70770c6776ff598c94bb586a859a38244f1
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
launches: 4
encoding: deepseek-v4
sampling: {temperature: 1.0, top_p: 1.0, max_tokens: 16384}

arms:
  first: {}
  second: {}

workload:
  - suite: coding-agent
  - suite: syntax
  - suite: echo
load: [32]
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
