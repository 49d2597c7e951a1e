"""Runs in the engine's environment: the CPU worker's paged attention against transformers' own."""

import numpy as np
import torch
from abtest_cpu import attention
from transformers import AttentionInterface, LlamaConfig, LlamaForCausalLM

torch.manual_seed(0)
shape = {"num_hidden_layers": 2, "num_attention_heads": 6, "num_key_value_heads": 2, "hidden_size": 48}
model = LlamaForCausalLM(LlamaConfig(vocab_size=50, intermediate_size=64, initializer_range=0.3, **shape))
prefix = torch.randint(50, (8,))
sequences = [torch.cat([prefix, torch.randint(50, (extra,))]) for extra in (3, 6, 13)] + [torch.randint(50, (7,))]
blocks = [[5, 2, 7], [5, 2, 1, 9], [5, 2, 3, 4, 8, 6], [0, 10]]
expected = [model(sequence[None]).logits[0] for sequence in sequences]

AttentionInterface.register(attention.NAME, attention.paged_attention)
model.set_attn_implementation(attention.NAME)
cache, worst = torch.zeros(2, 2, 2, 11, 4, 8), 0.0
steps = [
    [(0, 0, 9), (3, 0, 5)],  # prefills
    [(0, 9, 10), (3, 5, 6), (1, 8, 13), (2, 8, 19)],  # decodes that share nothing, and prefills on a cached prefix
    [(0, 10, 11), (1, 13, 14), (2, 19, 20)],  # decodes of different lengths that share a prefix
    [(2, 20, 21)],
]
for step in steps:
    spans = [attention.Span(np.arange(start, end), np.array(blocks[n])) for n, start, end in step]
    with torch.inference_mode():
        logits = model(
            torch.cat([sequences[n][start:end] for n, start, end in step])[None],
            position_ids=torch.cat([torch.arange(start, end) for _, start, end in step])[None],
            use_cache=False,
            step=attention.PagedStep(cache, spans),
        ).logits[0]
        worst = max(worst, float((logits - torch.cat([expected[n][start:end] for n, start, end in step])).abs().max()))
print(worst)
