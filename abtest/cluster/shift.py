"""A shift: the loads that one replica, in one launch of an arm, takes on one server and its replacements."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.verdict import PENDING
from abtest.cluster.ledger import Ledger, refusal
from abtest.cluster.serving import Serving
from abtest.cluster.site import NodeLostError, Site
from abtest.collect.collector import Job, ServerDownError
from abtest.collect.schedule import share
from abtest.locking.resolve import Resolved
from abtest.progress import Progress
from abtest.records.trial import Server, ran_out_of_time

_RECONNECT_SECONDS = 2


@dataclass
class Shift:
    arms: list[str]
    """The first launches the server, and any others share it."""
    launch: int
    replica: int
    loads: list[str]
    resolved: Resolved
    ledger: Ledger
    progress: Progress

    @property
    def arm(self) -> str:
        return self.arms[0]

    def job(self, load: str) -> Job | None:
        """What is still to do under a load."""
        own, *others = pending = [self._pending(arm, load) for arm in self.arms]
        guests = dict(zip(self.arms[1:], others, strict=True))
        return Job(load, self.resolved.lock.loads[load], own, guests=guests) if any(map(len, pending)) else None

    @property
    def has_work(self) -> bool:
        return any(map(self.job, self.loads)) and self.arm not in self.ledger.hopeless

    async def work(self, site: Site) -> None:
        for attempt in range(self.resolved.file.experiment.restarts + 1):
            if not self.has_work:
                return
            if attempt:
                await asyncio.sleep(_RECONNECT_SECONDS * attempt)
            server = await self._use_a_server(site)
            if server.cause:
                self.progress.say(f"{self.arm}: server {server.status}: {server.cause}")

    def _pending(self, arm: str, name: str) -> NDArray[np.int64]:
        pin, load, tally = self.resolved.lock.arms[arm], self.resolved.lock.loads[name], self.ledger.tally
        indices = share(load.trials, load.concurrency, (self.launch, pin.launches), (self.replica, pin.replicas))
        if self.ledger.has_stopped(arm, name) or self.replica in ran_out_of_time(self.ledger.servers, arm, name):
            return indices[:0]
        return indices.compress(tally.outcomes(arm, name)[indices] == PENDING)

    async def _use_a_server(self, site: Site) -> Server:
        ledger, (server, *guests) = self.ledger, map(self._new_server, self.arms)
        serving = Serving(self.resolved, server, self.progress, partial(ledger.writer.add_log, server), guests)
        try:
            async with serving.placed(site):
                if not self.has_work:  # as it turned out while this shift was queueing
                    return server
                self._save(serving)
                await self._serve(serving)
                server.status = "finished"
        except ServerDownError as error:
            server.status = "died" if server.ready or self.resolved.lock.arms[self.arm].endpoint else "load_failed"
            server.cause, server.log_tail = str(error), serving.log_tail
        except NodeLostError as error:
            server.status, server.cause = "lost", str(error)
        finally:
            if server.cause or ledger.knows(server):
                server.status = "interrupted" if server.status in ("starting", "serving") else server.status
                self._save(serving)
        return server

    async def _serve(self, serving: Serving) -> None:
        ledger, server = self.ledger, serving.server
        try:
            await serving.start()
        except ServerDownError:
            if self.arm not in ledger.has_served:  # it would fail to start in the same way again
                ledger.hopeless.add(self.arm)
            raise
        ledger.has_served.add(self.arm)
        if confound := ledger.confound():
            server.status, server.cause = "refused", confound[1]
            raise refusal(*confound)
        for number, job in enumerate(filter(None, map(self.job, self.loads))):
            self._save(serving)
            if number and not (job.load.checks and job.name.endswith(".after")):
                await serving.reset_cache()
            await serving.run(job, ledger.add, partial(ledger.has_stopped, load=job.name))

    def _save(self, serving: Serving) -> None:
        for server in serving.records():
            self.ledger.save(server)

    def _new_server(self, arm: str) -> Server:
        return Server(
            id=self.ledger.new_server_id(),
            arm=arm,
            launch=self.launch,
            replica=self.replica,
            loads=self.loads,
            status="starting",
            started=time.time(),
        )
