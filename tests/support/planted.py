"""Faults that appear only under load, for a scripted server."""

import asyncio
import json
import re

from aiohttp import web

from tests.support.checkpoints import text_of
from tests.support.completions import block, invoke

ECHO = {"suite": "echo", "size": "small"}


class Planted:
    """Copies the echo suite's identifier, unless `when(self, body)` says to corrupt it or `swaps` is set."""

    def __init__(self, when=lambda state, body: False, swaps=False, delay=0.002):
        self.when, self.swaps, self.delay = when, swaps, delay
        self.running, self.served, self.since_abort, self.prefilling = [], 0, None, 0
        self.cached, self.hit = set(), False

    async def __call__(self, body):
        self.served += 1
        if body.get("stream"):
            self.since_abort = 0
            return web.Response(text="data: {}\n\n" * 5)
        if "temperature" not in body:
            self.prefilling += 1
            await asyncio.sleep(10 * self.delay)
            self.prefilling -= 1
            return ""
        own = re.findall("Open the record (.*)<｜A", text_of(body["prompt"]))[-1]
        self.running.append(own)
        await asyncio.sleep(self.delay)
        self.hit = body.get("cache_salt") in self.cached
        self.cached.add(body.get("cache_salt"))
        text = block(invoke("open_record", id=self.running[-1] if self.swaps else own))
        text = text.replace("invoke>", "invoke") if self.when(self, body) else text
        self.since_abort = None if self.since_abort is None else self.since_abort + 1
        self.running.remove(own)
        usage = {"prompt_tokens_details": {"cached_tokens": 64 * self.hit}}
        return web.Response(text=json.dumps({"choices": [{"text": text, "finish_reason": "stop"}], "usage": usage}))
