"""Where a server's stations run. The driver knows sites only through this."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol, cast

from abtest.collect.launch import Launch
from abtest.collect.station import Posting, Station
from abtest.errors import AbtestError


class NodeLostError(AbtestError):
    """An actor or its node went away. Unlike a server's crash, that says nothing about the arm."""


@dataclass(frozen=True)
class Crew:
    """One server's stations, the leader first, and what each is to launch."""

    stations: list[Station]
    launches: list[Launch]


class Site(Protocol):
    def crew(self, posting: Posting) -> AbstractAsyncContextManager[Crew]: ...


@dataclass(frozen=True)
class _StationOnLoop:
    station: Station
    loop: asyncio.AbstractEventLoop

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        call = getattr(self.station, method)
        return lambda *arguments: asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(*arguments), self.loop))


class EndpointSite:
    """An endpoint needs no node. Its station runs in this process, on a loop that does no judging or writing."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._turns: dict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def crew(self, posting: Posting) -> AsyncIterator[Crew]:
        # Two arms on one server at once would double its load.
        async with self._turns[posting.pin.endpoint]:
            yield Crew([cast(Station, _StationOnLoop(Station(posting), self._loop))], [])
