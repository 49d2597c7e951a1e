"""Send bodies that the caller wrote, and hand back the replies unread."""

import asyncio
from collections.abc import Sequence
from typing import Any

import msgspec

from abtest.collect.client import FAILURES, Client, describe, url_of, whole

Relayed = bytes | str
"""A reply's bytes, or why there is none."""


async def relay(
    client: Client, path: str, bodies: Sequence[dict[str, Any]], concurrency: int, timeout: float
) -> list[Relayed]:
    room = asyncio.Semaphore(concurrency)

    async def send(body: dict[str, Any]) -> Relayed:
        try:
            async with (
                room,
                asyncio.timeout(timeout),
                client.send("POST", url_of(client.api, path), msgspec.json.encode(body)) as chunks,
            ):
                return await whole(chunks)
        except FAILURES as failure:
            return describe(failure)

    return await asyncio.gather(*map(send, bodies))
