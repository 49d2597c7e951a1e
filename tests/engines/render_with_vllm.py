"""Runs inside vLLM's environment. Reads chat requests as JSON, and prints the prompts that its V4 encoder makes."""

import json
import sys

from vllm.tokenizers.deepseek_v4 import DeepseekV4Tokenizer

tokenizer = DeepseekV4Tokenizer.from_pretrained(sys.argv[1])
prompts = [
    tokenizer.apply_chat_template(
        request["messages"],
        tools=request.get("tools"),
        tokenize=False,
        reasoning_effort=request.get("reasoning_effort"),
        **request["chat_template_kwargs"],
    )
    for request in json.load(sys.stdin)
]
print(json.dumps(prompts))
