# Does the FP8 KV cache, which is the default, cost validity against bf16? The same weights, on 8×H100 an arm.
#
# This is on SGLang, which allows both for V4. A cache's error grows with the context, so the workload adds
# prompts of up to 96,000 tokens.
name: flash-kv-dtype
vary: [runtime.flags.kv-cache-dtype]

artifact: deepseek-ai/DeepSeek-V4-Flash@60d8d70770c6776ff598c94bb586a859a38244f1
runtime:
  engine: sglang
  version: 1.0.1
  gpus: 8
  gpu_type: H100
  flags: {tp-size: 8, context-length: 131072}
encoding: deepseek-v4
sampling: {temperature: 1.0, top_p: 1.0, max_tokens: 16384}

arms:
  bf16: {runtime: {flags: {kv-cache-dtype: bfloat16}}}
  fp8: {runtime: {flags: {kv-cache-dtype: fp8_e4m3}}}

workload:
  - suite: coding-agent
  - {suite: syntax, context: 96000}
  - suite: echo
load: [32]
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
