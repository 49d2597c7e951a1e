# Is V4-Flash clean alone and corrupt at 16 or more in flight? 8×H100 for each load, on a fresh server.
#
# This follows the set-up reported in vllm-project/vllm#48089, which was on vLLM 0.24.0. The report's prompts and
# its other flags are not known here. If a load hurts, `abtest reproduce` finds the threshold.
name: flash-load-concurrency

artifact: deepseek-ai/DeepSeek-V4-Flash@60d8d70770c6776ff598c94bb586a859a38244f1
runtime:
  engine: vllm
  version: 0.24.0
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
  flash: {}

workload:
  - suite: coding-agent
  - suite: echo
stop_early: false  # telling what load does needs all the trials
load:
  - {concurrency: 1, trials: 240}
  - {sweep: [16, 64], trials: 2400, check: true}
