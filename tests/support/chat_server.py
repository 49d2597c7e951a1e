"""A scripted chat server that shows its prompt and output ids as vLLM does, with a fault at any boundary."""

import asyncio
import json
import re
from uuid import uuid4

from aiohttp import web

from abtest.dsml.render import render
from abtest.workloads.requests import read_request
from tests.support.checkpoints import text_of, token_ids
from tests.support.completions import GOOD
from tests.support.scripted import ScriptedServer

THOUGHT = "I will look."


def calls_once(body):
    return "There is one file." if body["messages"][-1]["role"] == "tool" else GOOD


def parsed(text):
    calls = [
        (name, dict(re.findall(r'name="(\w+)" string="true">([^<]*)', inside)))
        for name, inside in re.findall(r'invoke name="(\w+)">(.*?)</｜DSML｜ ?invoke>', text, re.DOTALL)
    ]
    return {
        "role": "assistant",
        "content": None if calls else text,
        "reasoning": THOUGHT,
        "tool_calls": [
            {"index": n, "id": uuid4().hex, "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
            for n, (name, a) in enumerate(calls)
        ],
    }


def unchanged(value, body):
    return value


class ChatServer(ScriptedServer):
    """`prompt` and `message` get the right value and the request's body, and give what the server has instead."""

    def __init__(self, script=calls_once, prompt=unchanged, message=unchanged, shows_ids=True, dialect="v4", **options):
        super().__init__(script, owner="vllm" if shows_ids else "someone", **options)
        self.prompt, self.message, self.shows_ids = prompt, message, shows_ids
        self.pause, self.hung_up, self.encoding = 0, 0, f"deepseek-{dialect}"
        self.app.add_routes([web.post("/detokenize", self._detokenize)])

    async def _detokenize(self, request):
        return web.json_response({"prompt": text_of((await request.json())["tokens"])})

    async def _chat(self, request):
        reply = await self.answer(request)
        if isinstance(reply, web.StreamResponse):
            return reply
        body, message = await request.json(), parsed(reply["text"])
        ending = {"index": 0, "finish_reason": "tool_calls" if message["tool_calls"] else "stop"}
        head = {"id": "1", "created": 0, "model": self.model, "object": "chat.completion"}
        ids = {}
        if self.shows_ids and body.get("return_token_ids"):
            case = read_request(body, "").case
            options = {"encoding": self.encoding, "special_tokens": "deepseek", "thinking": True, "effort": "low"}
            prompt = self.prompt("".join(render(case.messages, case.tools, **options)), body)
            ids = {"prompt_token_ids": token_ids(prompt)}
            ending["token_ids"] = [*token_ids(f"{THOUGHT}</think>{reply['text']}"), 257]
        message = self.message(message, body)
        if not body.get("stream"):
            return web.json_response(head | ids | {"choices": [ending | {"message": message}]})
        head["object"] = "chat.completion.chunk"
        events = [ids | {"choices": [{"index": 0, "delta": message}]}, {"choices": [ending | {"delta": {}}]}]
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            for event in events:
                await response.write(f"data: {json.dumps(head | event)}\n\n".encode())
                await asyncio.sleep(self.pause)
        except asyncio.CancelledError:
            self.hung_up += 1
            raise
        await response.write(b"data: [DONE]\n\n")
        return response
