"""HTTP to one server."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncIterator
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import msgspec

from abtest.runtimes.wire import BadReplyError, error_message

MAX_REPLY_BYTES = 256 * 2**20
# Room for a million prompt ids sent back, and for each token in an event of its own.
_BASE_BYTES, _BYTES_A_TOKEN = 32 * 2**20, 1024

FAILURES = (aiohttp.ClientError, TimeoutError, BadReplyError)

# Engines close an idle connection after 5 s. Reusing one just then would look like a failed request.
_KEEPALIVE_SECONDS = 2
_CONTROL_SECONDS = 30


class HttpError(BadReplyError):
    def __init__(self, status: int, body: bytes) -> None:
        super().__init__(f"HTTP {status}: {error_message(body)}")
        self.status = status


def url_of(api_url: str, path: str) -> str:
    """`path` is from the server's root. The API need not be at /v1 there."""
    return api_url + path.removeprefix("/v1") if path.startswith("/v1/") else api_url.removesuffix("/v1") + path


def describe(failure: BaseException) -> str:
    if isinstance(failure, TimeoutError):
        return "timed out"
    if isinstance(failure, aiohttp.ClientResponseError):  # its own text would show the request's headers
        return f"unreadable reply: {failure.message}"
    return str(failure) if isinstance(failure, BadReplyError) else f"{type(failure).__name__}: {failure}"


class Client:
    def __init__(self, api_url: str, api_key: str | None = None) -> None:
        self.api = api_url
        self.root = api_url.removesuffix("/v1")
        self.rate_limited = 0
        self._most_bytes = _BASE_BYTES
        _allow_many_connections()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS),
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
            timeout=aiohttp.ClientTimeout(sock_connect=60),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    def expect_tokens(self, most: int) -> None:
        """Every request in flight may hold a whole reply in memory, so the limit is no higher than is needed."""
        self._most_bytes = max(self._most_bytes, min(_BASE_BYTES + _BYTES_A_TOKEN * most, MAX_REPLY_BYTES))

    async def close(self) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def send(self, method: str, url: str, body: bytes | None = None) -> AsyncIterator[AsyncIterator[bytes]]:
        """The chunks of a successful reply. Only a 429 is sent again, since it generated nothing."""
        backoff = 0.5
        while True:
            async with self._session.request(method, url, data=body, allow_redirects=False) as response:
                if response.status == 200:
                    # A reply that is not read to its end closes its connection.
                    yield _limited(response, self._most_bytes)
                    return
                if response.status != 429:
                    raise HttpError(response.status, await whole(_limited(response, self._most_bytes)))
            self.rate_limited += 1
            await asyncio.sleep(_retry_after(response.headers.get("Retry-After", "")) or backoff)
            backoff = min(2 * backoff, 30)

    async def control(self, method: str, url: str) -> bytes:
        async with asyncio.timeout(_CONTROL_SECONDS), self.send(method, url) as chunks:
            return await whole(chunks)

    async def succeeds(self, route: str) -> bool:
        # An engine binds its socket before the model loads, so a request may hang until then.
        with contextlib.suppress(*FAILURES):
            async with asyncio.timeout(3):
                await self.control("GET", self.root + route)
                return True
        return False

    async def optional_json(self, route: str) -> dict[str, Any]:
        """Empty if the server does not offer it."""
        try:
            return msgspec.json.decode(await self.control("GET", self.root + route), type=dict[str, Any])
        except (*FAILURES, ValueError):
            return {}


def _allow_many_connections() -> None:
    """Many systems start a process with room for only 1,024 open files."""
    if sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def whole(chunks: AsyncIterator[bytes]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


async def _limited(response: aiohttp.ClientResponse, most: int) -> AsyncIterator[bytes]:
    size = 0
    async for chunk in response.content.iter_any():
        size += len(chunk)
        if size > most:
            raise BadReplyError(f"the reply is over the limit of {most // 2**20} MiB")
        yield chunk


def _retry_after(header: str) -> float | None:
    with contextlib.suppress(ValueError):
        return max(0.0, float(header))
    with contextlib.suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return None
