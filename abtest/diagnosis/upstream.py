"""The server behind the proxy, as one client's request reaches it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from abtest.collect.client import HttpError, url_of
from abtest.secrets import is_secret


class RefusalError(HttpError):
    """Kept whole, so that the client can be given it as it came."""

    def __init__(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        super().__init__(status, body)
        self.body, self.headers = body, headers


@dataclass(frozen=True)
class Upstream:
    session: aiohttp.ClientSession
    api: str
    headers: list[tuple[str, str]]
    """The client's own, with its credentials. They are passed on and never stored."""
    query: list[tuple[str, str]]

    @property
    def credentials(self) -> list[str]:
        return [
            word for name, value in self.headers + self.query if is_secret(name, value) for word in value.split()[-1:]
        ]

    def open(self, method: str, path: str, body: bytes | None = None) -> Any:
        url = URL(url_of(str(URL(self.api)), path), encoded=True)
        return self.session.request(method, url, headers=self.headers, data=body or None, allow_redirects=False)

    async def post(self, path: str, body: dict[str, Any]) -> bytes:
        async with self.open("POST", path, msgspec.json.encode(body)) as response:
            reply: bytes = await response.read()
        if response.status != 200:
            raise RefusalError(response.status, reply, response.headers)
        return reply
