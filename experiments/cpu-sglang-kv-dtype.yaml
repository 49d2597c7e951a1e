# Does an FP8 KV cache make calls less valid? Real SGLang on the CPU, with the small stand-in model.
# SGLang generates only about 25 tokens a second there, so this takes about ten minutes on two cores.
name: cpu-sglang-kv-dtype
vary: [runtime.flags.kv-cache-dtype]

artifact: HuggingFaceTB/SmolLM2-135M-Instruct
runtime: {engine: sglang, version: 1.0.1, gpus: 0}
encoding: {name: deepseek-v4, special_tokens: chatml, thinking: false}
sampling: {temperature: 0.6, max_tokens: 128}

arms:
  bf16: {}
  fp8: {runtime: {flags: {kv-cache-dtype: fp8_e4m3}}}

workload:
  - requests: quickstart.jsonl
load: [4]
trials: 160
margin: 0.05
