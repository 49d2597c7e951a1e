# yaml-language-server: $schema=experiment.schema.json
# This runs as it stands, with or without a GPU, on a small stand-in model.
# `abtest plan` on this file says what it needs and what it can detect.
name: my-experiment
vary: [artifact]              # all that may differ between arms

runtime:
  engine: vllm
  version: 0.36.0
  # gpus: 8                   # by default one if there is one, else the CPU
  flags: {max-model-len: 1024}
# For a DeepSeek checkpoint, write just `encoding: deepseek-v4`.
encoding: {name: deepseek-v4, special_tokens: chatml, thinking: false}
sampling: {temperature: 0.6, max_tokens: 128}

arms:                         # the first is the baseline
  bf16: {artifact: HuggingFaceTB/SmolLM2-135M-Instruct}
  mxfp4: {artifact: {source: HuggingFaceTB/SmolLM2-135M-Instruct, quantize: mxfp4}}

workload:
  - requests: requests.jsonl  # OpenAI chat requests, relative to this file
load: [8]                     # requests in flight
trials: 192                   # the most for each arm and load
margin: 0.05                  # a smaller difference in validity counts as equivalent
seed: 0
