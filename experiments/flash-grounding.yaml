# What makes V4-Flash call a tool that it was not offered, and is MXFP4 more prone to it? 8×H100 an arm.
#
# The first workload moves each of the eight axes by itself. The second crosses the three that should matter
# most together. Read the table by axis; the verdict is about all cases at once.
name: flash-grounding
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
  fp8: {artifact: sgl-project/DeepSeek-V4-Flash-FP8@ae01d80c06cdfe30581edfd0e1c5449dc7ed7f17}

workload:
  - suite: grounding
  - {suite: grounding, axes: [history, tool_names, distance]}
load: [32]
stop_early: false  # the table by axis needs all the trials
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
