# Does one greedy turn start to loop after a few hundred requests, and does eager mode stop that? 4×H200 an arm.
#
# This follows the soak reported in vllm-project/vllm#52448: 64 in flight, with DSpark speculation. The first 256
# requests were clean, and then up to 67% looped. A max_tokens of 4,096 often missed it. The prompts here are our
# own, and the GPU type and the number of draft tokens are assumptions.
name: flash-load-soak
vary: [runtime.flags.enforce-eager]

artifact: deepseek-ai/DeepSeek-V4-Flash-0731@7872f01b1d1fe23eabc4c98b48bffcef5a386062
runtime:
  engine: vllm
  version: 0.36.0
  gpus: 4
  gpu_type: H200
  flags:
    tensor-parallel-size: 4
    enable-expert-parallel: true
    kv-cache-dtype: fp8
    block-size: 256
    max-model-len: 65536
    speculative-config: {method: dspark, num_speculative_tokens: 5}
encoding: deepseek-v4
sampling: {temperature: 0, max_tokens: 16384}

arms:
  eager: {runtime: {flags: {enforce-eager: true}}}
  graphs: {}

workload:
  - {suite: coding-agent, axes: {task: debug}}
load:
  - {concurrency: 64, soak: 2048, check: 16}  # twice the reported length, which a verdict needs
