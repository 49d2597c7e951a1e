# Does a footer with the tools' exact names stop V4-Flash from inventing tools? 8×H100 an arm.
#
# Episodes run for three turns, so a model that copies its own invalid call is counted. The metadata is sent
# twice, as it was by the client with which invented calls were reported.
name: flash-footer
vary: [mitigations]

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
  names: {mitigations: {footer: names}}
  example: {mitigations: {footer: example}}

workload:
  - {suite: coding-agent, turns: 3, duplicate_metadata: true}
  - {suite: grounding, axes: [history, example]}
load: [32]
trials: 6000  # enough to see a gain of 4 points; a footer that does less is hardly worth its tokens
margin: 0.04
