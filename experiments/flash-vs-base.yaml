# An example of what abtest refuses. `abtest plan` shows why, with no GPU. It would take 8×H100 an arm.
#
# -Base has FP8 experts, which makes it a tempting stand-in for "V4-Flash without MXFP4". But it also lacks the
# post-training, so a difference could not be laid on quantization. Its unquantized tensors give it away.
name: flash-vs-base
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
  base: {artifact: deepseek-ai/DeepSeek-V4-Flash-Base@8855555deef230a27a21a8d6f294b7b7497759b6}

workload:
  - suite: coding-agent
  - suite: syntax
  - suite: echo
load: [32]
trials: 13000
margin: 0.02
