# Is an upgrade of vLLM safe? The same checkpoint and flags on two releases, on 8×H100 an arm. Submit it with --gate.
#
# Both get the same token ids, so this compares generation only. The two releases render and parse differently:
# set `capture: chat` to take that in too.
name: flash-vllm-versions
vary: [runtime.version]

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
encoding: deepseek-v4
sampling: {temperature: 1.0, top_p: 1.0, max_tokens: 16384}

arms:
  old: {runtime: {version: 0.27.1}}
  new: {}

workload:
  - suite: coding-agent
  - suite: syntax
  - suite: echo
load: [32]
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
