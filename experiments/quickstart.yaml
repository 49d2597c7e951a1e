# Does MXFP4 make this model's DSML tool calls less valid than FP8 or bf16?
#
# SmolLM2-135M is a small stand-in that runs on a CPU. It was never trained on DSML, and copies the format
# from the one earlier call in each prompt. Of the prompt styles tried, this one showed the widest gap, which
# keeps the run short. The result says nothing about DeepSeek-V4-Flash.
name: quickstart
vary: [artifact]

runtime:
  engine: vllm
  version: 0.36.0
  flags: {max-model-len: 1024}
encoding: {name: deepseek-v4, special_tokens: chatml, thinking: false}
sampling: {temperature: 0.6, max_tokens: 128}

arms:
  bf16: {artifact: HuggingFaceTB/SmolLM2-135M-Instruct}
  fp8: {artifact: {source: HuggingFaceTB/SmolLM2-135M-Instruct, quantize: fp8}}
  mxfp4: {artifact: {source: HuggingFaceTB/SmolLM2-135M-Instruct, quantize: mxfp4}}

workload:
  - requests: quickstart.jsonl
load: [8]
trials: 160
margin: 0.05
seed: 0
