"""Run a coroutine from plain code, even in a notebook, whose thread already has an event loop."""

import asyncio
import contextlib
import sys
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_to_end(work: Coroutine[Any, Any, Result]) -> Result:
    """Ctrl-C cancels the work, and waits until it has cleaned up."""
    if sys.platform == "win32":
        loop = asyncio.new_event_loop()
    else:
        import uvloop

        loop = uvloop.new_event_loop()
    task = loop.create_task(work)

    async def wait() -> Result:
        return await task

    def run() -> Result:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(wait())

    with ThreadPoolExecutor(1, "abtest") as thread:
        try:
            return thread.submit(run).result()
        except (KeyboardInterrupt, SystemExit):
            with contextlib.suppress(RuntimeError):  # it has just ended by itself
                loop.call_soon_threadsafe(task.cancel)
            raise
