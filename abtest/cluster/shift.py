"""A shift: one replica in one launch of an arm. It is worked by one server, and by its replacements."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from abtest.analysis.verdict import PENDING
from abtest.cluster.ledger import Ledger, refusal
from abtest.cluster.site import Crew, NodeLostError, Site
from abtest.collect.collector import Job, ServerDownError
from abtest.collect.schedule import share
from abtest.collect.station import Posting, Station
from abtest.locking.resolve import Resolved
from abtest.progress import Progress
from abtest.records.trial import Server
from abtest.runtimes.logs import tail_of

_POLL_SECONDS = 0.25
_STOP_SECONDS = 30
_RECONNECT_SECONDS = 2
_TAIL_CHARACTERS = 20_000


@dataclass
class Shift:
    arm: str
    launch: int
    replica: int
    resolved: Resolved
    ledger: Ledger
    progress: Progress
    api_key: str | None

    _log_tail = ""

    def jobs(self) -> list[Job]:
        """What is still to do."""
        pin, jobs = self.resolved.lock.arms[self.arm], []
        for name, load in self.resolved.lock.loads.items():
            indices = share(load.trials, load.concurrency, (self.launch, pin.launches), (self.replica, pin.replicas))
            pending = indices[self.ledger.tally.outcomes(self.arm, name)[indices] == PENDING]
            if len(pending):
                jobs.append(Job(name, load.concurrency, pending))
        return jobs

    async def work(self, site: Site) -> None:
        has_served = False
        for attempt in range(self.resolved.file.experiment.restarts + 1):
            if not self.jobs():
                return
            if attempt:
                await asyncio.sleep(_RECONNECT_SECONDS * attempt)
            server = await self._use_a_server(site)
            has_served |= server.ready is not None
            if server.cause:
                self.progress.say(f"{self.arm}: server {server.status}: {server.cause}")
            if not has_served and server.status != "lost":  # it would fail to start in the same way again
                return

    async def _use_a_server(self, site: Site) -> Server:
        posting = self._posting()
        server = Server(
            id=posting.server,
            arm=self.arm,
            launch=self.launch,
            replica=self.replica,
            status="starting",
            started=time.time(),
        )
        try:
            async with site.crew(posting) as crew:
                server.started = time.time()
                self.ledger.save(server)
                try:
                    await self._start(crew, server)
                    await self._serve(crew, server)
                    server.status = "finished"
                finally:
                    await self._stop(crew, server)
        except ServerDownError as error:
            server.status = "died" if server.ready or posting.pin.endpoint else "load_failed"
            server.cause, server.log_tail = str(error), tail_of(self._log_tail) or None
        except NodeLostError as error:
            server.status, server.cause = "lost", str(error)
        finally:
            if server.ended or server.cause:
                server.status = "interrupted" if server.status in ("starting", "serving") else server.status
                self.ledger.save(server)
        return server

    def _posting(self) -> Posting:
        resolved = self.resolved
        return Posting(
            self.arm,
            resolved.lock.arms[self.arm],
            self.ledger.new_server_id(),
            resolved.questions[self.arm],
            resolved.prompters[self.arm],
            resolved.lock.seed,
            resolved.file.experiment.request_timeout,
            self.api_key,
        )

    async def _start(self, crew: Crew, server: Server) -> None:
        leader, self._log_tail = crew.stations[0], ""
        for station, launch in zip(crew.stations, crew.launches, strict=False):
            command = await station.start(launch)
            server.command = server.command or command
            server.nodes.append(await station.node_name())
        if crew.launches:
            self.progress.say(f"{self.arm}: starting {self.resolved.lock.arms[self.arm].runtime.environment}")
        timeout = self.resolved.file.experiment.arms[self.arm].runtime.start_timeout
        while not await leader.is_ready():
            await self._watch(crew, server)
            if time.time() - server.started > timeout:
                raise ServerDownError(f"it was not ready after {timeout:g} s, which is runtime.start_timeout")
            await asyncio.sleep(_POLL_SECONDS)
        with self.resolved.file.blame("arms", self.arm):
            server.observed = await leader.observe()
        server.status, server.ready = "serving", time.time()
        if confound := self.ledger.confound():
            server.status, server.cause = "refused", confound[1]
            raise refusal(*confound)
        self.ledger.save(server)

    async def _serve(self, crew: Crew, server: Server) -> None:
        leader = crew.stations[0]
        for number, job in enumerate(self.jobs()):
            # An endpoint's cache serves other people too, so it is left alone.
            if number and crew.launches and not await leader.reset_cache():
                server.notes.append(f"the prefix cache could not be reset before load {job.load}")
            await leader.begin(job)
            while True:
                batch = await leader.take()
                self.ledger.add(self.arm, batch.trials)
                server.notes = list(dict.fromkeys([*server.notes, *batch.notes]))
                if batch.failure:
                    raise ServerDownError(batch.failure)
                if batch.done:
                    break
                await self._watch(crew, server)

    async def _watch(self, crew: Crew, server: Server) -> None:
        for station in crew.stations:
            self._log(server, await station.new_log())
        for follower in crew.stations[1:]:
            await follower.check_process()

    async def _stop(self, crew: Crew, server: Server) -> None:
        async def stop(station: Station) -> str:
            # If the actor does not answer, it is about to be killed, and its guard ends the server.
            with contextlib.suppress(NodeLostError, TimeoutError):
                return await asyncio.wait_for(station.stop(), _STOP_SECONDS)
            return ""

        server.ended = time.time()
        for log in await asyncio.gather(*map(stop, crew.stations)):
            self._log(server, log)
        server.ended = time.time()

    def _log(self, server: Server, text: str) -> None:
        self._log_tail = (self._log_tail + text)[-_TAIL_CHARACTERS:]
        self.ledger.writer.add_log(server, text)
