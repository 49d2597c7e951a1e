"""A scripted server, for injecting faults. It speaks as much of vLLM's API as abtest uses."""

import asyncio
import inspect
import json
import random
import threading

from aiohttp import web

from tests.support.completions import BAD, GOOD

PROBE_TEMPERATURE = 2.0


def failing(rate, salt=0):
    """Fails a fixed share of seeds."""
    return lambda body: BAD if random.Random(f"{salt}:{body['seed']}").random() < rate else GOOD


class ScriptedServer:
    """`script` gets a request's body, and gives a completion's text, fields of its choice, or a whole response."""

    def __init__(
        self, script=lambda body: GOOD, model="scripted", context=None, honours_seeds=True, api_key=None, owner=None
    ):
        self.script, self.model, self.context, self.owner = script, model, context, owner
        self.honours_seeds, self.api_key = honours_seeds, api_key
        self.bodies, self.in_flight_seen, self.in_flight = [], [], 0
        self.healthy = True
        self.app = web.Application(client_max_size=2**28)
        self.app.add_routes([web.get("/v1/models", self._models), web.post("/v1/completions", self._completions)])
        self.app.add_routes([web.post("/v1/chat/completions", self._chat)])

    def start(self):
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(self.app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def stop(self):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _refusal(self, request):
        if self.api_key and request.headers.get("Authorization") != f"Bearer {self.api_key}":
            return web.json_response({"error": f"bad key: {request.headers.get('Authorization')}"}, status=401)
        return None if self.healthy else web.Response(status=503)

    async def _models(self, request):
        if (refusal := self._refusal(request)) is not None:
            return refusal
        return web.json_response({"data": [{"id": self.model, "max_model_len": self.context, "owned_by": self.owner}]})

    async def _completions(self, request):
        reply = await self.answer(request)
        if isinstance(reply, web.StreamResponse):
            return reply
        return web.json_response({"choices": [{"finish_reason": "stop"} | reply]})

    async def _chat(self, request):
        reply = await self.answer(request)
        if isinstance(reply, web.StreamResponse):
            return reply
        message = reply.pop("message", None) or {"content": reply.pop("text")}
        if not (await request.json()).get("stream"):
            return web.json_response({"choices": [{"finish_reason": "stop", "message": message} | reply]})
        choices = [{"delta": message}, {"delta": {}, "finish_reason": "stop"} | reply]
        events = [json.dumps({"choices": [choice]}) for choice in choices]
        return web.Response(text="".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]))

    async def answer(self, request):
        if (refusal := self._refusal(request)) is not None:
            return refusal
        body = await request.json()
        if body.get("temperature") == PROBE_TEMPERATURE:
            return {"text": str(body.get("seed") if self.honours_seeds else random.random())}
        self.bodies.append(body)
        self.in_flight += 1
        self.in_flight_seen.append(self.in_flight)
        try:
            reply = self.script(body)
            reply = await reply if inspect.isawaitable(reply) else reply
        finally:
            self.in_flight -= 1
        return {"text": reply} if isinstance(reply, str) else reply
