# Does the small stand-in model say the same at 1 and at 16 in flight? Real vLLM on a CPU, for about three minutes.
#
# It is greedy, so any change of output comes from the batch's arithmetic.
name: cpu-load

artifact: HuggingFaceTB/SmolLM2-135M-Instruct
runtime:
  flags: {max-model-len: 2048}
encoding: {name: deepseek-v4, special_tokens: chatml, thinking: false}
sampling: {temperature: 0, max_tokens: 128}

arms:
  bf16: {}

workload:
  - {suite: coding-agent, size: small, axes: {task: [inspect, run]}}
load:
  - {concurrency: 1, trials: 24}
  - {concurrency: 16, trials: 128, cancel: 0.1, check: 8}
