"""Run a coroutine from plain code, even in a notebook, whose thread already has an event loop."""

import asyncio
import contextlib
import sys
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


@contextlib.contextmanager
def spare_loop() -> Iterator[asyncio.AbstractEventLoop]:
    """Running in a thread of its own."""
    loop, ended = _new_loop(), asyncio.Event()
    with ThreadPoolExecutor(1, "abtest-load") as thread:
        thread.submit(_run, loop, ended.wait())
        try:
            yield loop
        finally:
            loop.call_soon_threadsafe(ended.set)


def _run(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Result]) -> Result:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(work)


def run_to_end(work: Coroutine[Any, Any, Result]) -> Result:
    """Ctrl-C cancels the work, and waits until it has cleaned up."""
    loop = _new_loop()
    task = loop.create_task(work)

    async def wait() -> Result:
        return await task

    with ThreadPoolExecutor(1, "abtest") as thread:
        try:
            return thread.submit(_run, loop, wait()).result()
        except (KeyboardInterrupt, SystemExit):
            with contextlib.suppress(RuntimeError):  # it has just ended by itself
                loop.call_soon_threadsafe(task.cancel)
            raise
