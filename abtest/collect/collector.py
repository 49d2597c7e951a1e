"""Hold exactly N requests in flight, and turn each reply into a trial."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from abtest.collect.client import FAILURES, describe
from abtest.collect.player import Player
from abtest.collect.schedule import case_of, seed_of
from abtest.errors import AbtestError
from abtest.records.trial import Trial
from abtest.secrets import scrub

_ERRORS_IN_A_ROW = 200


class ServerDownError(AbtestError):
    """A server did not start, or stopped answering."""


@dataclass(frozen=True)
class Job:
    """One server's part of one load."""

    load: str
    concurrency: int
    indices: NDArray[np.int64]


@dataclass
class Collector:
    arm: str
    server: int
    player: Player
    seed: int
    secrets: Sequence[str]
    check_alive: Callable[[], Awaitable[None]]
    """Raises ServerDownError."""
    deliver: Callable[[Trial], None]

    _sent = 0
    _in_flight = 0
    _errors_in_a_row = 0
    _down: ServerDownError | None = None

    async def collect(self, job: Job) -> None:
        pending = map(int, job.indices)
        async with asyncio.TaskGroup() as slots:
            for _ in range(min(job.concurrency, len(job.indices))):
                slots.create_task(self._fill_slot(job, pending))
        if self._down:
            raise self._down

    async def _fill_slot(self, job: Job, pending: Iterator[int]) -> None:
        while not self._down and (index := next(pending, None)) is not None:
            trial = await self._trial(job, index)
            self.deliver(trial)
            self._errors_in_a_row = self._errors_in_a_row + 1 if trial.error else 0
            if trial.error and not self._down:
                # Or a dead server would turn all remaining trials into errors within a second.
                try:
                    await self.check_alive()
                    if self._errors_in_a_row >= max(_ERRORS_IN_A_ROW, 4 * job.concurrency):
                        raise ServerDownError(f"{self._errors_in_a_row} requests failed in a row: {trial.error}")
                except ServerDownError as error:
                    self._down = error

    async def _trial(self, job: Job, index: int) -> Trial:
        question = self.player.questions[case_of(self.seed, index, len(self.player.questions))]
        self._in_flight += 1
        trial = Trial(
            arm=self.arm,
            load=job.load,
            index=index,
            case=question.case.id,
            seed=seed_of(self.seed, index),
            server=self.server,
            order=self._sent,
            sent=time.time(),
            seconds=0,
            in_flight=self._in_flight,
        )
        self._sent += 1
        began = time.monotonic()
        try:
            await self.player.play(question, trial)
        except FAILURES as failure:
            trial.error = scrub(describe(failure), self.secrets)
        finally:
            self._in_flight -= 1
        trial.seconds = round(time.monotonic() - began, 6)
        return trial
