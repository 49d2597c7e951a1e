# Does an FP8 KV cache cost validity against bf16? The same weights, on 4×B200 an arm.
#
# vLLM's FlashInfer backend, which needs Blackwell, offers both for V4. Its FP8 has one scale a tensor, where the
# default backend's has one a block. A cache's error grows with the context, so the workload adds
# prompts of up to 96,000 tokens.
name: flash-kv-dtype
vary: [runtime.flags.kv-cache-dtype]

artifact: deepseek-ai/DeepSeek-V4-Flash@60d8d70770c6776ff598c94bb586a859a38244f1
runtime:
  engine: vllm
  version: 0.36.0
  gpus: 4
  gpu_type: B200
  flags:
    tensor-parallel-size: 4
    enable-expert-parallel: true
    attention-backend: FLASHINFER_MLA_SPARSE_DSV4
    block-size: 256
    max-model-len: 131072
encoding: deepseek-v4
sampling: {temperature: 1.0, top_p: 1.0, max_tokens: 16384}

arms:
  bf16: {runtime: {flags: {kv-cache-dtype: bfloat16}}}
  fp8: {runtime: {flags: {kv-cache-dtype: fp8}}}

workload:
  - suite: coding-agent
  - {suite: syntax, context: 96000}
  - suite: echo
load: [32]
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
