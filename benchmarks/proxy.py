"""What the proxy adds to the first byte, with 64 streams in flight.

Run: python -m benchmarks.proxy
"""

import asyncio
import contextlib
import json
import multiprocessing
import random
import statistics
import tempfile
import time

import aiohttp
from aiohttp import web

from abtest.text import table
from tests.support.checkpoints import text_of, token_ids
from tests.support.completions import request
from tests.support.proxying import proxying
from tests.support.scripted import ScriptedServer

STREAMS, ROUNDS, TOKENS, SECONDS_A_TOKEN = 64, 4, 100, 0.03
PROMPT_TOKENS = (1_000, 20_000)


def event(choice, **fields):
    return f"data: {json.dumps({'choices': [choice], **fields})}\n\n".encode()


class Streaming(ScriptedServer):
    """Streams a token at a time, and shows its ids as vLLM does, so that the proxy does all its work."""

    def __init__(self):
        super().__init__(owner="vllm")
        self.app.add_routes([web.post("/detokenize", self._detokenize)])

    async def _detokenize(self, request):
        return web.json_response({"prompt": text_of((await request.json())["tokens"])})

    async def _chat(self, request):
        body, response = await request.json(), web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        ids = token_ids(body["messages"][0]["content"][::4]) if body.get("return_token_ids") else None
        await response.write(event({"delta": {"role": "assistant"}}, prompt_token_ids=ids))
        for _ in range(TOKENS):
            await asyncio.sleep(SECONDS_A_TOKEN)
            await response.write(event({"delta": {"content": "a"}, "token_ids": [97]}))
        await response.write(event({"delta": {}, "finish_reason": "stop"}) + b"data: [DONE]\n\n")
        return response


def serve(urls):
    urls.put(Streaming().start().url)
    time.sleep(3600)


async def first_bytes(url, prompt_tokens):
    body, milliseconds = json.dumps(request("abc " * prompt_tokens, stream=True)), []

    async def stream(session, number):
        await asyncio.sleep(random.Random(number).random() * TOKENS * SECONDS_A_TOKEN)
        for _ in range(ROUNDS):
            started = time.perf_counter()
            async with session.post(f"{url}/chat/completions", data=body) as response:
                await response.content.readany()
                milliseconds.append(1000 * (time.perf_counter() - started))
                await response.read()

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(stream(session, number) for number in range(STREAMS)))
    return statistics.median(milliseconds), statistics.quantiles(milliseconds, n=20)[-1]


if __name__ == "__main__":
    urls = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=(urls,), daemon=True).start()
    upstream, rows = urls.get(), [["prompt tokens", "direct ms", "added ms", "direct p95", "added p95"]]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for size in PROMPT_TOKENS:
            with proxying(upstream) as url:
                direct, proxied = (asyncio.run(first_bytes(target, size)) for target in (upstream, url))
            added = [f"{figure:.1f}" for d, p in zip(direct, proxied, strict=True) for figure in (d, p - d)]
            rows.append([f"{size:,}", *added])
    print(table(rows))
