"""One server, from its start to its end, as the driver sees it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from abtest.cluster.site import Crew, NodeLostError, Site
from abtest.collect.collector import Job, ServerDownError
from abtest.collect.relay import Relayed
from abtest.collect.station import Posting, Station
from abtest.environments.hardware import together
from abtest.locking.resolve import Resolved
from abtest.progress import Progress
from abtest.records.trial import Server, Trial
from abtest.runtimes.engine import Settings
from abtest.runtimes.logs import tail_of
from abtest.spec.keys import api_keys

_POLL_SECONDS = 0.25
_STOP_SECONDS = 30
_TAIL_CHARACTERS = 20_000


@dataclass
class Serving:
    resolved: Resolved
    server: Server
    """Its record, which this keeps up to date."""
    progress: Progress
    write_log: Callable[[str], None]

    guests: Sequence[Server] = ()
    """The records of other arms that share its process."""
    _log_tail = ""

    def records(self) -> list[Server]:
        for guest in self.guests:
            for name in set(Server.__struct_fields__) - {"id", "arm", "observed"}:
                setattr(guest, name, getattr(self.server, name))
            guest.host = self.server.id
        return [self.server, *self.guests]

    @contextlib.asynccontextmanager
    async def placed(self, site: Site) -> AsyncIterator[None]:
        """Holds its place. Whatever `start` then launches is stopped on the way out."""
        async with site.crew(self._posting(self.server)) as crew:
            self._crew: Crew = crew
            self.server.started = time.time()
            try:
                yield
            finally:
                await self._stop()

    @property
    def log_tail(self) -> str | None:
        return tail_of(self._log_tail) or None

    async def start(self, changed_flags: dict[str, object] | None = None, *, probe_seeds: bool = True) -> None:
        """A changed flag of None is left out."""
        server, crew, leader = self.server, self._crew, self._crew.stations[0]
        for station, launch in zip(crew.stations, crew.launches, strict=False):
            flags = {
                name: value
                for name, value in (launch.settings.flags | (changed_flags or {})).items()
                if value is not None
            }
            command = await station.start(replace(launch, settings=Settings(flags, launch.settings.env)))
            server.command = server.command or command
            server.nodes.append(await station.node_name())
        if crew.launches:
            server.launched, server.gpus = time.time(), crew.launches[0].gpus
            self.progress.say(f"{server.arm}: starting {self.resolved.lock.arms[server.arm].runtime.environment}")
        timeout = self.resolved.file.experiment.arms[server.arm].runtime.start_timeout
        while not await leader.is_ready():
            await self._watch()
            if time.time() - server.started > timeout:
                raise ServerDownError(f"it was not ready after {timeout:g} s, which is runtime.start_timeout")
            await asyncio.sleep(_POLL_SECONDS)
        with self.resolved.file.blame("arms", server.arm):
            observed = await leader.observe(probe_seeds)
        hardware = together([await station.hardware() for station in crew.stations]) if crew.launches else None
        server.observed = msgspec.structs.replace(observed, hardware=hardware)
        for guest in self.guests:
            with self.resolved.file.blame("arms", guest.arm):
                await leader.admit(self._posting(guest))
            guest.observed = server.observed
        server.status, server.ready = "serving", time.time()

    async def reset_cache(self) -> None:
        # An endpoint's cache serves other people too, so it is left alone.
        if self._crew.launches and not await self._crew.stations[0].reset_cache():
            self.server.notes.append("the prefix cache could not be reset between loads")

    async def run(
        self, job: Job, take: Callable[[list[Trial]], None], has_stopped: Callable[[str], bool] = lambda arm: False
    ) -> None:
        """An arm that `has_stopped` sends no more, and its requests in flight are left to end."""
        leader = self._crew.stations[0]
        await leader.begin(job)
        while True:
            batch = await leader.take({it.arm for it in (self.server, *self.guests) if has_stopped(it.arm)})
            take(batch.trials)
            self.server.notes = list(dict.fromkeys([*self.server.notes, *batch.notes]))
            if batch.delivery:
                self.server.deliveries.append(batch.delivery)
                if batch.failure:
                    raise ServerDownError(batch.failure)
                return
            await self._watch()

    async def relay(self, path: str, bodies: Sequence[dict[str, Any]], concurrency: int) -> list[Relayed]:
        return await self._crew.stations[0].relay(path, bodies, concurrency)

    def _posting(self, server: Server) -> Posting:
        resolved, arm = self.resolved, server.arm
        return Posting(
            arm,
            resolved.lock.arms[arm],
            server.id,
            resolved.questions[arm],
            resolved.prompters[arm],
            resolved.lock.seed,
            resolved.file.experiment.request_timeout,
            api_keys(resolved.file).get(arm),
        )

    async def _watch(self) -> None:
        for station in self._crew.stations:
            self._log(await station.new_log())
        for follower in self._crew.stations[1:]:
            await follower.check_process()

    async def _stop(self) -> None:
        async def stop(station: Station) -> str:
            # If the actor does not answer, it is about to be killed, and its guard ends the server.
            with contextlib.suppress(NodeLostError, TimeoutError):
                return await asyncio.wait_for(station.stop(), _STOP_SECONDS)
            return ""

        self.server.ended = time.time()
        for log in await asyncio.gather(*map(stop, self._crew.stations)):
            self._log(log)
        self.server.ended = time.time()

    def _log(self, text: str) -> None:
        self._log_tail = (self._log_tail + text)[-_TAIL_CHARACTERS:]
        self.write_log(text)
