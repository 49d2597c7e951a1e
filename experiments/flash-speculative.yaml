# Does speculative decoding alone cost validity? The same checkpoint with and without its MTP head, on 8×H100 an arm.
#
# Done right it leaves the distribution unchanged, so any difference is a fault of the runtime.
name: flash-speculative
vary: [runtime.flags.speculative-config]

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
  plain: {}
  mtp:
    runtime:
      flags:
        speculative-config: {method: mtp, num_speculative_tokens: 1}

workload:
  - suite: coding-agent
  - suite: syntax
  - suite: echo
load: [32]
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
