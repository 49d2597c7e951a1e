"""A program for an engine's own environment. It puts completions through the parsers that the engine's server uses.

Usage: parse_in_engine.py ENGINE FOLDER. It reads FOLDER/input.jsonl, whose lines have `parsers`, `tools`, `thinking`,
`finish_reason` and `chunkings`, and writes a list of messages for each to FOLDER/output.jsonl: first for the
whole text, and then streamed in each chunking. FOLDER also holds a tokenizer.
"""

import importlib.util
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

Case = dict[str, Any]
Delta = tuple[str | None, str | None, list[tuple[int, str | None, str | None]]]
"""Reasoning, content, and the index, name and arguments of each piece of a call."""
Parse = Callable[[Case, list[str], bool], Iterator[Delta]]


def vllm_parser(folder: Path, tool_parser: str, reasoning_parser: str) -> Parse:
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser import ParserManager
    from vllm.tokenizers.registry import TokenizerRegistry

    tokenizer = TokenizerRegistry.load_tokenizer(tool_parser, str(folder))
    kind = ParserManager.get_parser(
        tool_parser_name=tool_parser, reasoning_parser_name=reasoning_parser, enable_auto_tools=True
    )

    def parse(case: Case, chunks: list[str], stream: bool) -> Iterator[Delta]:
        options = {"thinking": case["thinking"]}
        request = ChatCompletionRequest(
            model="m", messages=[], tools=case["tools"] or None, chat_template_kwargs=options
        )
        parser = kind(tokenizer, request.tools, chat_template_kwargs=options)
        ids = [tokenizer.encode(chunk, add_special_tokens=False) for chunk in chunks]
        if not stream:
            reasoning, content, calls = parser.parse(
                chunks[0], request, enable_auto_tools=True, model_output_token_ids=ids[0]
            )
            yield reasoning, content, [(n, call.name, call.arguments) for n, call in enumerate(calls or [])]
            return
        prompt = tokenizer.encode(
            "<｜Assistant｜>" + ("<think>" if case["thinking"] else "</think>"), add_special_tokens=False
        )
        ending = [tokenizer.eos_token_id] * (case["finish_reason"] != "length")
        for number, (chunk, chunk_ids) in enumerate(zip([*chunks, ""], [*ids, ending], strict=True)):
            if delta := parser.parse_delta(
                chunk, chunk_ids, request, prompt_token_ids=prompt, finished=number == len(chunks)
            ):
                pieces = [(c.index, c.function.name, c.function.arguments) for c in delta.tool_calls if c.function]
                yield delta.reasoning, delta.content, pieces

    return parse


def sglang_id_parser(folder: Path, encoding: str) -> Parse:
    from sglang.srt.parser.deepseek_recipe_output import DeepSeekRecipeOutputParser
    from sglang.srt.parser.deepseek_recipe_renderer import DeepSeekRecipe
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    recipe = DeepSeekRecipe(encoding, tokenizer)

    def parse(case: Case, chunks: list[str], stream: bool) -> Iterator[Delta]:
        stage = recipe.parse_start(thinking=case["thinking"])
        parser = DeepSeekRecipeOutputParser(recipe, thinking_stage=stage, parse_tool_calls=bool(case["tools"]))
        deltas = [parser.feed(tokenizer.encode(chunk, add_special_tokens=False).ids) for chunk in chunks]
        for delta in [*deltas, parser.finish([], {"type": case["finish_reason"]})]:
            yield delta.reasoning, delta.content, [(call.index, call.name, call.arguments) for call in delta.tool_calls]

    return parse


def sglang_text_parser(tool_parser: str, reasoning_parser: str) -> Parse:
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    def parse(case: Case, chunks: list[str], stream: bool) -> Iterator[Delta]:
        tools = FunctionCallParser([Tool(**tool) for tool in case["tools"]], tool_parser)
        thoughts = ReasoningParser(
            reasoning_parser, stream, case["thinking"], tool_call_parser_active=bool(case["tools"])
        )
        if not stream:
            reasoning, text = thoughts.parse_non_stream(chunks[0])
            text, calls = tools.parse_non_stream(text) if case["tools"] and tools.has_tool_call(text) else (text, [])
            yield reasoning, text, [(n, call.name, call.parameters) for n, call in enumerate(calls)]
            return
        for reasoning, text in [*map(thoughts.parse_stream_chunk, chunks), thoughts.parse_stream_end()]:
            text, calls = tools.parse_stream_chunk(text or "") if case["tools"] else (text, [])
            yield reasoning, text, [(call.tool_index, call.name, call.parameters) for call in calls]
        text, calls = tools.parse_stream_end()
        yield None, text, [(call.tool_index, call.name, call.parameters) for call in calls]

    return parse


def message(deltas: Iterable[Delta]) -> dict[str, Any]:
    reasoning, content, calls = "", "", dict[int, dict[str, str]]()
    try:
        for thought, text, pieces in deltas:
            reasoning, content = reasoning + (thought or ""), content + (text or "")
            for index, name, arguments in pieces:
                call = calls.setdefault(index, {"id": "", "name": "", "arguments": ""})
                call["name"] += name or ""
                call["arguments"] += arguments or ""
    except Exception as error:  # on a server, this would be an HTTP 500
        return {"error": f"{type(error).__name__}: {error}"}
    return {"message": {"role": "assistant", "content": content, "reasoning": reasoning, "calls": list(calls.values())}}


@cache
def parser(engine: str, folder: Path, tools: str, reasoning: str) -> Parse:
    if engine == "vllm":
        return vllm_parser(folder, tools, reasoning)
    # From 0.5.23 on, SGLang's server parses these from token ids. Their text parsers are still there, but unused.
    encoding = {"deepseekv4": "dsv4", "deepseekv41": "dsv41"}.get(tools)
    if encoding and importlib.util.find_spec("sglang.srt.parser.deepseek_recipe_output"):
        return sglang_id_parser(folder, encoding)
    return sglang_text_parser(tools, reasoning)


def main(engine: str, folder: Path) -> None:
    with (folder / "input.jsonl").open("rb") as cases, (folder / "output.jsonl").open("w") as output:
        for case in map(json.loads, cases):
            parse = parser(engine, folder, *case["parsers"])
            whole = parse(case, ["".join(case["chunkings"][0])], False)
            streams = [parse(case, chunks, True) for chunks in case["chunkings"]]
            print(json.dumps([message(deltas) for deltas in (whole, *streams)]), file=output)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
