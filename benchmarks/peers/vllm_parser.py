"""In vLLM's environment: completions a second through its V4 parser and jsonschema. Usage: vllm_parser.py FOLDER

Requests, token ids and validators are made beforehand, off the clock.
"""

import json
import sys
import time
from pathlib import Path

import jsonschema
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser import ParserManager
from vllm.tokenizers.deepseek_v4 import DeepseekV4Tokenizer

folder = Path(sys.argv[1])
tokenizer = DeepseekV4Tokenizer.from_pretrained(str(folder / "model"))
Parser = ParserManager.get_parser(
    tool_parser_name="deepseek_v4", reasoning_parser_name="deepseek_v4", enable_auto_tools=True
)


def prepared(case):
    options = {"thinking": case["thinking"]}
    request = ChatCompletionRequest(model="m", messages=[], tools=case["tools"] or None, chat_template_kwargs=options)
    functions = [tool["function"] for tool in case["tools"]]
    validators = {it["name"]: jsonschema.Draft202012Validator(it.get("parameters") or {}) for it in functions}
    return case["raw"], tokenizer.encode(case["raw"], add_special_tokens=False), request, options, validators


def check(raw, ids, request, options, validators):
    parser = Parser(tokenizer, request.tools, chat_template_kwargs=options)
    _, _, calls = parser.parse(raw, request, enable_auto_tools=True, model_output_token_ids=ids)
    return [
        call.name in validators and validators[call.name].is_valid(json.loads(call.arguments)) for call in calls or []
    ]


rates = []
for corpus in json.loads((folder / "corpora.json").read_text()):
    cases, times = list(map(prepared, corpus)), []
    for _ in range(7):
        began = time.process_time()
        checked = [check(*case) for case in cases]
        times.append(time.process_time() - began)
    assert any(map(any, checked))
    rates.append(len(cases) / min(times))
print(json.dumps(rates))
