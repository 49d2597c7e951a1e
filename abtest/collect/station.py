"""A station sits beside one server: it starts it, observes it and sends it the load.

Its caller may be on another node, so all methods are coroutines over values that pickle.
"""

import asyncio
import platform
from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from abtest.collect.capture import Asker
from abtest.collect.client import FAILURES, Client, HttpError, describe
from abtest.collect.collector import Collector, Job, ServerDownError
from abtest.collect.launch import EngineProcess, Launch, free_port
from abtest.collect.player import Player
from abtest.collect.probes import honours_seeds, reset_cache, served_model
from abtest.collect.relay import Relayed, relay
from abtest.dsml.rendering import render_faults
from abtest.dsml.scan import dialect_of
from abtest.environments.hardware import Hardware, describe_hardware
from abtest.errors import InputError
from abtest.locking.lock import ArmPin
from abtest.locking.observed import Observed
from abtest.locking.prompts import check_context
from abtest.records.trial import Delivery, Trial
from abtest.runtimes.chat import ChatReply
from abtest.runtimes.engines import ENGINES
from abtest.secrets import scrub
from abtest.workloads.prompter import Prompter, Question

_BATCH_SECONDS = 0.2
# Each call through Ray costs as much as several trials, so a slow load is handed over once a second.
_BATCH_TRIALS, _WAITS_FOR_A_BATCH = 16, 5
_EXIT_SECONDS = 5


@dataclass(frozen=True)
class Posting:
    """Which arm a station works for."""

    arm: str
    pin: ArmPin
    server: int
    questions: list[Question]
    prompter: Prompter
    seed: int
    request_timeout: float
    api_key: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Batch:
    trials: list[Trial]
    delivery: Delivery | None
    """Once the job has ended."""
    failure: str | None = None
    """Why the server can take no more."""
    notes: tuple[str, ...] = ()


class Station:
    def __init__(self, posting: Posting) -> None:
        self._posting, self._pin = posting, posting.pin
        self._engine = ENGINES[posting.pin.runtime.engine]
        self._secrets = [posting.api_key] if posting.api_key else []
        self._launch: Launch | None = None
        self._process: EngineProcess | None = None
        self._client: Client | None = None
        self._collecting: asyncio.Task[Delivery] | None = None
        self._inspected: dict[str, tuple[str, ...]] = {}
        self._trials: list[Trial] = []

    async def node_name(self) -> str:
        return platform.node()

    async def spare_port(self) -> int:
        return free_port()

    async def start(self, launch: Launch) -> list[str]:
        """Returns the command at once. `is_ready` tells when the server has loaded."""
        self._launch, self._process = launch, EngineProcess(self._engine, launch)
        self._secrets += self._process.secrets
        return self._process.command

    async def is_ready(self) -> bool:
        if self._process is None:
            return True
        await self.check_process()
        return await self._http.succeeds(self._engine.ready_route)

    async def check_process(self) -> None:
        if self._process and (cause := self._process.why_ended()):
            raise ServerDownError(cause)

    async def hardware(self) -> Hardware:
        assert self._launch is not None
        return await asyncio.to_thread(describe_hardware, self._launch.gpus // self._launch.nodes)

    async def observe(self, probe_seeds: bool) -> Observed:
        """Also makes sure that the server can take this arm's trials."""
        posting, launch = self._posting, self._launch
        try:
            model = await served_model(self._http, launch.served_name if launch else self._pin.served_model)
        except FAILURES as failure:
            reason = scrub(f"{self._http.api}/models: {describe(failure)}", self._secrets)
            if isinstance(failure, HttpError) and failure.status in (401, 403):
                raise InputError(f"{reason}\n  Name the variable that holds a valid key as api_key_env.") from None
            raise ServerDownError(reason) from None
        engine = self._engine = self._engine if launch else ENGINES.get(str(model.owned_by), self._engine)
        info = await self._http.optional_json(engine.info_route)
        self._model, self._takes_seeds = model, engine.takes_seeds(info)
        player = self._player(posting)
        self._collector = Collector(
            {posting.arm: player},
            posting.seed,
            launch is not None,
            self._secrets,
            self._check_alive,
            self._trials.append,
        )
        version = info.get("version") or (await self._http.optional_json("/version")).get("version")
        return Observed(
            version=None if version is None else str(version),
            packages=launch.prepared.unpinned_packages if launch else {},
            choices=self._engine.choices(info) | (self._process.choices if self._process else {}),
            sends_seeds=self._takes_seeds,
            honours_seeds=await honours_seeds(player.asker, posting.questions[0], self._pin.sampling)
            if probe_seeds
            else None,
        )

    async def admit(self, guest: Posting) -> None:
        """Lets another arm send its trials too. None of them then hits what another has cached."""
        self._collector.players[guest.arm] = self._player(guest)
        for arm, player in self._collector.players.items():
            player.asker.cache_salt = arm

    async def reset_cache(self) -> bool:
        return await reset_cache(self._http, self._engine.reset_cache_route)

    async def begin(self, job: Job) -> None:
        self._collector.stopped = frozenset()
        self._collecting = asyncio.create_task(self._collector.collect(job))

    async def take(self, stopped: Set[str]) -> Batch:
        """The trials that have ended since the last call. The `stopped` arms send no more."""
        assert self._collecting is not None
        self._collector.stopped = stopped
        for _ in range(_WAITS_FOR_A_BATCH):
            done = (await asyncio.wait([self._collecting], timeout=_BATCH_SECONDS))[0]
            if done or len(self._trials) >= _BATCH_TRIALS:
                break
        trials, self._trials[:] = self._trials[:], []
        delivery, failure = self._collecting.result() if done else None, self._collector.down
        slowed = ("answered HTTP 429, so it held less than the set load at times",) if self._http.rate_limited else ()
        return Batch(trials, delivery, str(failure) if failure else None, slowed)

    async def relay(self, path: str, bodies: Sequence[dict[str, Any]], concurrency: int) -> list[Relayed]:
        asker = self._collector.asker
        replies = await relay(
            self._http, path, [body | {"model": asker.model} for body in bodies], concurrency, asker.timeout
        )
        return [scrub(reply, self._secrets) if isinstance(reply, str) else reply for reply in replies]

    async def new_log(self) -> str:
        return self._process.new_log() if self._process else ""

    async def stop(self) -> str:
        """Requests still in flight are dropped, to be sent again by a later run. Returns the rest of the log."""
        if self._collecting:
            self._collecting.cancel()
            await asyncio.gather(self._collecting, return_exceptions=True)
        if self._client:
            await self._client.close()
        process, self._process = self._process, None
        return await asyncio.to_thread(process.stop) if process else ""

    @property
    def _http(self) -> Client:
        if self._client is None:
            url = f"http://127.0.0.1:{self._process.port}/v1" if self._process else str(self._pin.endpoint)
            self._client = Client(url, self._posting.api_key)
        return self._client

    def _player(self, posting: Posting) -> Player:
        pin = posting.pin
        check_context(posting.questions, pin.sampling.max_tokens, self._model.max_model_len)
        self._http.expect_tokens(pin.sampling.max_tokens)
        asker = Asker(
            self._http,
            self._model.id,
            pin.capture,
            self._engine,
            pin.encoding.effort,
            self._takes_seeds,
            posting.request_timeout,
            partial(self._render_faults, posting),
        )
        return Player(asker, pin, posting.questions, posting.prompter, posting.server)

    def _render_faults(self, posting: Posting, question: Question, reply: ChatReply) -> tuple[str, ...]:
        key = question.prompt.hash
        if key not in self._inspected:
            prompt = posting.prompter.vocabulary.decode(reply.prompt_ids or [])
            dialect = dialect_of(posting.pin.encoding.name)
            self._inspected[key] = tuple(render_faults(prompt, question.messages, question.case.tools, dialect))
        return self._inspected[key]

    async def _check_alive(self) -> None:
        url = self._http.root + self._engine.ready_route if self._process else f"{self._http.api}/models"
        try:
            await self._http.control("GET", url)
        except FAILURES as failure:
            # A dying server's log says more than a refused connection does.
            for _ in range(_EXIT_SECONDS * 10 if self._process else 0):
                await self.check_process()
                await asyncio.sleep(0.1)
            raise ServerDownError(scrub(f"it stopped answering: {describe(failure)}", self._secrets)) from None
