"""Where a server's stations run. The driver knows sites only through this."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Protocol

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


class EndpointSite:
    """An endpoint needs no node, so its station runs in this process."""

    def __init__(self) -> None:
        self._turns: dict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    @asynccontextmanager
    async def crew(self, posting: Posting) -> AsyncIterator[Crew]:
        # Two arms on one server at once would double its load.
        async with self._turns[posting.pin.endpoint]:
            yield Crew([Station(posting)], [])
