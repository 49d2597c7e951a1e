"""Sit between an agent and its server: pass traffic through, record it, check it, and optionally defend."""

import asyncio
import contextlib
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
from aiohttp import web

from abtest.collect.client import FAILURES, MAX_REPLY_BYTES, describe
from abtest.diagnosis import gateway
from abtest.diagnosis.recorder import HUNG_UP, Recorded, Recorder, open_recording
from abtest.diagnosis.upstream import RefusalError, Upstream
from abtest.errors import InputError
from abtest.progress import Progress
from abtest.runtimes.engine import Engine
from abtest.runtimes.engines import ENGINES
from abtest.spec.mitigations import Mitigations
from abtest.workloads.requests import read_request

_NONE = Mitigations()
_STREAM = "text/event-stream"
_OF_ONE_HOP = {
    "host",
    "connection",
    "keep-alive",
    "transfer-encoding",
    "content-length",
    "content-encoding",
    "accept-encoding",
    "upgrade",
}
# An event with no choices, which the client did not ask for and may not survive.
_SGLANG_IDS = re.compile(rb'^data: [^\n]*"choices":\[\][^\n]*"sglext"[^\n]*\n\n', re.MULTILINE)


def _passed_on(headers: Any) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP]


class Proxy:
    def __init__(self, api: str, session: aiohttp.ClientSession, recorder: Recorder, mitigations: Mitigations) -> None:
        self._api, self._session, self._recorder, self._mitigations = api, session, recorder, mitigations
        self._engine: asyncio.Task[Engine | None] | None = None

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.url.host not in ("127.0.0.1", "localhost"):  # a web page could otherwise reach it by DNS rebinding
            raise web.HTTPForbidden
        upstream = Upstream(self._session, self._api, _passed_on(request.headers), list(request.query.items()))
        body, route = await request.read(), request.path if request.method == "POST" else ""
        is_a_turn, kept = route.endswith(("/chat/completions", "/responses")), list[bytes]()
        try:
            if route.endswith("/chat/completions"):
                return await self._chat(request, upstream, body, kept)
            response = await _pass(request, upstream, body, kept)
            if is_a_turn:
                self._recorder.add(upstream, body, b"".join(kept), Recorded(status=response.status))
            return response
        except asyncio.CancelledError:
            if is_a_turn:
                self._recorder.add(upstream, body, b"".join(kept), Recorded(error=HUNG_UP))
            raise
        except FAILURES as failure:
            if request.writer.output_size and request.transport:  # a clean end would pass for a whole reply
                request.transport.abort()
            said = msgspec.json.encode({"error": {"message": f"abtest proxy: {describe(failure)}"}})
            response = web.Response(status=502, body=said, content_type="application/json")
            if isinstance(failure, RefusalError):
                said = failure.body
                response = web.Response(status=failure.status, body=said, headers=_passed_on(failure.headers))
            if is_a_turn:
                self._recorder.add(upstream, body, said, Recorded(status=response.status))
            return response

    async def _chat(
        self, request: web.Request, upstream: Upstream, body: bytes, kept: list[bytes]
    ) -> web.StreamResponse:
        engine, sent = await self._engine_of(upstream), body
        wanted = engine.chat_fields if engine else {}
        extra = {name: value for name, value in wanted.items() if f'"{name}"'.encode() not in body}
        # Spliced in, as parsing a long request would delay it.
        if extra and b'"messages"' in body and body.rstrip().endswith(b"}"):
            sent = body.rstrip()[:-1] + b"," + msgspec.json.encode(extra)[1:]
        if self._mitigations != _NONE:
            with contextlib.suppress(InputError, msgspec.DecodeError):  # then it is the server's to answer
                fields = msgspec.json.decode(body, type=dict[str, Any]) | extra
                case = read_request({"messages": None} | fields, "").case  # never as a Responses request
                if self._mitigations.repairs and case.tools and fields.get("n") in (None, 1):
                    post = partial(upstream.post, request.rel_url.raw_path_qs)
                    first, returned, data = await gateway.repaired(fields, case, self._mitigations, post)
                    self._recorder.add(upstream, body, first, Recorded(returned=returned))
                    return web.Response(body=data, content_type=_STREAM if fields.get("stream") else "application/json")
                sent = msgspec.json.encode(gateway.defended(fields, case, self._mitigations))
        response = await _pass(request, upstream, sent, kept, hides_ids=bool(engine and engine.name == "sglang"))
        self._recorder.add(upstream, body, b"".join(kept), Recorded(status=response.status))
        return response

    async def _engine_of(self, upstream: Upstream) -> Engine | None:
        """Only an engine that we know is asked for token ids: other servers may refuse the unknown field."""

        async def find() -> Engine | None:
            async with upstream.open("GET", "/v1/models") as reply:
                owner = re.search(r'"owned_by": ?"(\w+)"', await reply.text(errors="replace"))
            if reply.status not in (200, 404, 405):  # so ask again next time
                self._engine = None
            return ENGINES.get(owner[1]) if owner else None

        if self._engine is None or (self._engine.done() and self._engine.exception()):
            self._engine = asyncio.create_task(find())
        return await asyncio.shield(self._engine)


async def _pass(
    request: web.Request, upstream: Upstream, body: bytes, kept: list[bytes], *, hides_ids: bool = False
) -> web.StreamResponse:
    """Adds the reply's chunks to `kept`. A client's hanging up cancels this, and so closes the connection upstream."""
    async with upstream.open(request.method, request.rel_url.raw_path_qs, body) as reply:
        response = web.StreamResponse(status=reply.status, headers=_passed_on(reply.headers))
        await response.prepare(request)
        size, by_event = 0, hides_ids and reply.content_type == _STREAM
        async for chunk in _events(reply.content) if by_event else reply.content.iter_any():
            # A client may hang up as soon as it reads the last event. Its turn is still to be recorded.
            with contextlib.suppress(ConnectionError):
                await response.write(_SGLANG_IDS.sub(b"", chunk) if by_event else chunk)
            kept += [chunk] if (size := size + len(chunk)) < MAX_REPLY_BYTES else []
            if chunk.endswith(b"data: [DONE]\n\n"):
                break
        return response


async def _events(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    unfinished = b""
    async for chunk in stream.iter_any():
        whole, end, unfinished = (unfinished + chunk).rpartition(b"\n\n")
        yield whole + end
    yield unfinished


@asynccontextmanager
async def serving(
    upstream: str, port: int, recording: Path, mitigations: Mitigations, progress: Progress
) -> AsyncIterator[str]:
    """Gives the URL to point an agent at."""
    connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    options: dict[str, Any] = {
        "timeout": aiohttp.ClientTimeout(sock_connect=60),
        "cookie_jar": aiohttp.DummyCookieJar(),
    }
    async with aiohttp.ClientSession(connector=connector, **options) as session:
        with closing(open_recording(recording)) as appender:
            recorder = Recorder(appender, progress, sees_prompts=mitigations == _NONE)
            proxy = Proxy(upstream, session, recorder, mitigations)
            app = web.Application(client_max_size=MAX_REPLY_BYTES)
            app.router.add_route("*", "/{path:.*}", proxy.handle)
            runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=1)
            await runner.setup()
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
                yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
            finally:
                await runner.cleanup()
                await recorder.finish()
