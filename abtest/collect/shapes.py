"""When requests are sent. A new shape is a function, and a line in SHAPES."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Iterator
from itertools import islice
from typing import Any, NamedTuple

from abtest.collect.meter import Meter
from abtest.collect.schedule import uniform
from abtest.locking.lock import LoadPin


class Ticket(NamedTuple):
    """A trial to send."""

    number: int
    """Its index in the planned order."""
    arm: str


Send = Callable[[Ticket], Coroutine[Any, Any, None]]


async def _fixed(load: LoadPin, seed: int, pending: Iterator[Ticket], send: Send, meter: Meter) -> None:
    async def fill_slot() -> None:
        for ticket in pending:
            await send(ticket)

    async with asyncio.TaskGroup() as slots:
        for _ in range(load.concurrency):
            slots.create_task(fill_slot())


async def _burst(load: LoadPin, seed: int, pending: Iterator[Ticket], send: Send, meter: Meter) -> None:
    for first in pending:
        # A resumed run may begin in the middle of a burst, and the next has another prompt.
        rest = islice(pending, load.concurrency - 1 - first.number % load.concurrency)
        async with asyncio.TaskGroup() as burst:
            for ticket in (first, *rest):
                burst.create_task(send(ticket))


async def _poisson(load: LoadPin, seed: int, pending: Iterator[Ticket], send: Send, meter: Meter) -> None:
    room, due = asyncio.Semaphore(load.concurrency), time.monotonic()
    async with asyncio.TaskGroup() as requests:
        for ticket in pending:
            due -= math.log1p(-uniform("arrival", seed, ticket.number)) / (load.rate or 1)
            await asyncio.sleep(max(0, due - time.monotonic()))
            if room.locked():
                meter.delivery.held_back += 1
            await room.acquire()
            requests.create_task(send(ticket)).add_done_callback(lambda _: room.release())


SHAPES = {"fixed": _fixed, "burst": _burst, "poisson": _poisson}
