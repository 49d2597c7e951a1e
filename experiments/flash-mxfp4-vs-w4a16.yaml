# Is a community W4A16 build of V4-Flash less valid than the official checkpoint? 4×H200 an arm.
#
# Its experts were rounded again, from FP4 to INT4, so their values really differ. Its origin in the preview is
# inferred from its date; the lineage check will confirm that or refuse. If it does not load, that is the result.
# The repo is named without a commit: `abtest lock` pins one.
name: flash-mxfp4-vs-w4a16
vary: [artifact]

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
encoding: deepseek-v4
sampling: {temperature: 1.0, top_p: 1.0, max_tokens: 16384}

arms:
  mxfp4: {artifact: deepseek-ai/DeepSeek-V4-Flash@60d8d70770c6776ff598c94bb586a859a38244f1}
  w4a16: {artifact: canada-quant/DeepSeek-V4-Flash-W4A16-FP8}

workload:
  - suite: coding-agent
  - suite: syntax
  - suite: echo
load: [32]
trials: 13000  # what `abtest plan` says that equivalence needs
margin: 0.02
