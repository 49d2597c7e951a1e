"""Hold a load against one server, and turn each reply into a trial."""

import asyncio
import contextlib
import heapq
import itertools
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from abtest.collect.capture import Asker
from abtest.collect.client import FAILURES, describe
from abtest.collect.meter import Meter
from abtest.collect.player import Player
from abtest.collect.probes import read_gauges
from abtest.collect.schedule import case_of, seed_of, uniform
from abtest.collect.shapes import SHAPES, Ticket
from abtest.errors import AbtestError
from abtest.locking.lock import LoadPin
from abtest.records.trial import Delivery, Trial
from abtest.secrets import scrub
from abtest.workloads.prompter import Question

_ERRORS_IN_A_ROW = 200
_SAMPLE_SECONDS = 1.0
_WARM_UPS_AT_ONCE = 4
_OPENING_TOKENS = 256


class ServerDownError(AbtestError):
    """A server did not start, or stopped answering."""


@dataclass(frozen=True)
class Job:
    """Some of a load's trials, for one server."""

    name: str
    load: LoadPin
    indices: NDArray[np.int64]
    cases: Mapping[int, int] | None = None
    """For a replay: the number of each index's case, in place of the planned one."""
    guests: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)
    """The indices of other arms that share the server."""


@dataclass
class Collector:
    players: dict[str, Player]
    """By arm, the server's own first."""
    seed: int
    owns_cache: bool
    secrets: Sequence[str]
    check_alive: Callable[[], Awaitable[None]]
    """Raises ServerDownError."""
    deliver: Callable[[Trial], None]

    down: ServerDownError | None = None
    stopped: Set[str] = frozenset()
    _errors_in_a_row = 0

    @property
    def asker(self) -> Asker:
        return next(iter(self.players.values())).asker

    async def collect(self, job: Job) -> Delivery:
        """It returns early, with `down` set, if the server can take no more."""
        load = job.load
        for arm, indices in self._indices(job).items():
            await self._warm_up(job, self.players[arm], indices)
        meter, ended = Meter(job.name, load.concurrency), asyncio.Event()
        async with asyncio.TaskGroup() as beside:
            if gauges := await read_gauges(self.asker.client, self.asker.engine):
                meter.sample(gauges)
                beside.create_task(self._sample(meter, ended))
            for slot in range(load.background_concurrency):
                beside.create_task(self._prefill(job, slot, meter.delivery, ended))
            await SHAPES[load.shape](load, self.seed, self._pending(job, meter), partial(self._send, job, meter), meter)
            ended.set()
        return meter.close()

    def _indices(self, job: Job) -> dict[str, NDArray[np.int64]]:
        return {next(iter(self.players)): job.indices, **job.guests}

    def _pending(self, job: Job, meter: Meter) -> Iterator[Ticket]:
        """Arms that share the server send each pair side by side."""
        deadline = time.monotonic() + (job.load.seconds or float("inf"))

        def tickets(arm: str, indices: NDArray[np.int64]) -> Iterator[Ticket]:
            return (
                Ticket(int(index), arm) for index in itertools.takewhile(lambda _: arm not in self.stopped, indices)
            )

        for ticket in heapq.merge(*itertools.starmap(tickets, self._indices(job).items())):
            meter.delivery.ran_out_of_time = time.monotonic() > deadline
            if self.down or meter.delivery.ran_out_of_time:
                return
            yield ticket

    def _question(self, job: Job, player: Player, index: int) -> Question:
        questions = player.questions
        return questions[
            job.cases[index] if job.cases else case_of(self.seed, index // job.load.repeats, len(questions))
        ]

    async def _send(self, job: Job, meter: Meter, ticket: Ticket) -> None:
        index, player, load = ticket.number, self.players[ticket.arm], job.load
        question = self._question(job, player, index)
        for decoy in itertools.takewhile(
            lambda n: uniform("cancel", self.seed, index, n) < load.cancel, itertools.count()
        ):
            with meter.request(), self._counting_failures(meter.delivery):
                await player.asker.abandon(question, player.pin.sampling, decoy, cold=load.cache == "cold")
                meter.delivery.cancelled += 1
        with meter.request():
            trial = await self._trial(job, meter, question, ticket)
        self.deliver(trial)
        self._errors_in_a_row = self._errors_in_a_row + 1 if trial.error else 0
        if trial.error and not self.down:
            # Or a dead server would turn all remaining trials into errors within a second.
            try:
                await self.check_alive()
                if self._errors_in_a_row >= max(_ERRORS_IN_A_ROW, 4 * load.concurrency):
                    raise ServerDownError(f"{self._errors_in_a_row} requests failed in a row: {trial.error}")
            except ServerDownError as error:
                self.down = error

    async def _trial(self, job: Job, meter: Meter, question: Question, ticket: Ticket) -> Trial:
        index, player = ticket.number, self.players[ticket.arm]
        trial = Trial(
            arm=ticket.arm,
            load=job.name,
            index=index,
            case=question.case.id,
            seed=seed_of(self.seed, index),
            server=player.server,
            order=sum(other.asker.sent for other in self.players.values()),
            sent=time.time(),
            seconds=0,
            in_flight=meter.in_flight,
        )
        began, request_seconds = time.monotonic(), meter.request_seconds()
        try:
            await player.play(question, trial, cold=job.load.cache == "cold")
        except FAILURES as failure:
            trial.error = scrub(describe(failure), self.secrets)
        request_seconds, seconds = meter.request_seconds() - request_seconds, time.monotonic() - began
        trial.seconds, trial.mean_in_flight = round(seconds, 6), round(request_seconds / max(seconds, 1e-9), 2)
        return trial

    async def _warm_up(self, job: Job, player: Player, indices: NDArray[np.int64]) -> None:
        load = job.load
        if load.cache == "warm":
            used = (self._question(job, player, int(i)) for i in indices[: 2 * load.repeats * len(player.questions)])
            pending = iter({question.prompt.hash: question for question in used}.values())
        elif self.owns_cache and not (load.cache or job.cases or load.shape == "burst"):
            pending = _shared_openings([self._question(job, player, int(i)) for i in indices[: load.concurrency]])
        else:
            return

        async def warm() -> None:
            for question in pending:
                with contextlib.suppress(*FAILURES):  # the cache hits in the report will show it
                    await player.asker.prefill(question)

        await asyncio.gather(*(warm() for _ in range(min(_WARM_UPS_AT_ONCE, job.load.concurrency))))

    async def _prefill(self, job: Job, slot: int, delivery: Delivery, ended: asyncio.Event) -> None:
        """The last one is left to finish, or it would be an abort that nobody asked for."""
        draw, ids = random.Random(f"{self.seed}/{slot}"), next(iter(self.players.values())).questions[0].prompt.ids
        while not ended.is_set():
            done = delivery.background
            with self._counting_failures(delivery):
                await self.asker.prefill_ids(draw.choices(ids, k=job.load.background_tokens))
                delivery.background += 1
            await asyncio.sleep(0 if delivery.background > done else 0.2)

    @contextlib.contextmanager
    def _counting_failures(self, delivery: Delivery) -> Iterator[None]:
        try:
            yield
        except FAILURES as failure:
            delivery.extra_failures += 1
            delivery.extra_failure = scrub(describe(failure), self.secrets)

    async def _sample(self, meter: Meter, ended: asyncio.Event) -> None:
        while not ended.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(ended.wait(), _SAMPLE_SECONDS)
            if gauges := await read_gauges(self.asker.client, self.asker.engine):
                meter.sample(gauges)


def _shared_openings(first_wave: Sequence[Question]) -> Iterator[Question]:
    """One question for each opening that several of them would otherwise all prefill at once."""
    openings = Counter[tuple[int, ...]]()
    for question in first_wave:
        openings[opening := tuple(question.prompt.ids[:_OPENING_TOKENS])] += 1
        if openings[opening] == 2:
            yield question
