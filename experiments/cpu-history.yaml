# What does one invalid call in the history do, and which defence helps? The small stand-in model, on a CPU.
#
# Half of the cases have an earlier call to a `bash` tool that was never offered. The table by axis shows its
# effect, and the verdicts show the defences'. It takes about twelve minutes on two cores.
name: cpu-history
vary: [mitigations]

artifact: HuggingFaceTB/SmolLM2-135M-Instruct
runtime:
  flags: {max-model-len: 2048}
encoding: {name: deepseek-v4, special_tokens: chatml, thinking: false}
sampling: {temperature: 0.6, max_tokens: 128}

arms:
  plain: {}
  strip: {mitigations: [strip_history]}
  footer: {mitigations: [footer]}
  manifest: {mitigations: [manifest]}
  retry: {mitigations: [retry]}
  constrain: {mitigations: [constrain]}

workload:
  - {suite: grounding, size: small, axes: [history], cases: 8}
load: [8]
trials: 192
stop_early: false  # the table by axis needs all the trials
margin: 0.05
