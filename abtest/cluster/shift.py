"""A shift: the loads that one replica, in one launch of an arm, takes on one server and its replacements."""

import asyncio
import time
from dataclasses import dataclass
from functools import partial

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
    arm: str
    launch: int
    replica: int
    loads: list[str]
    resolved: Resolved
    ledger: Ledger
    progress: Progress

    def jobs(self) -> list[Job]:
        """What is still to do."""
        pin, jobs = self.resolved.lock.arms[self.arm], []
        for name in self.loads:
            load = self.resolved.lock.loads[name]
            indices = share(load.trials, load.concurrency, (self.launch, pin.launches), (self.replica, pin.replicas))
            pending = indices[self.ledger.tally.outcomes(self.arm, name)[indices] == PENDING]
            if len(pending) and self.replica not in ran_out_of_time(self.ledger.servers, self.arm, name):
                jobs.append(Job(name, load, pending))
        return jobs

    async def work(self, site: Site) -> None:
        for attempt in range(self.resolved.file.experiment.restarts + 1):
            if not self.jobs() or self.arm in self.ledger.hopeless:
                return
            if attempt:
                await asyncio.sleep(_RECONNECT_SECONDS * attempt)
            server = await self._use_a_server(site)
            if server.cause:
                self.progress.say(f"{self.arm}: server {server.status}: {server.cause}")

    async def _use_a_server(self, site: Site) -> Server:
        ledger, server = self.ledger, self._new_server()
        serving = Serving(self.resolved, server, self.progress, partial(ledger.writer.add_log, server))
        try:
            async with serving.placed(site):
                if self.arm in ledger.hopeless:  # as it turned out while this shift was queueing
                    return server
                ledger.save(server)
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
                ledger.save(server)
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
        for number, job in enumerate(self.jobs()):
            ledger.save(server)
            if number and not (job.load.checks and job.name.endswith(".after")):
                await serving.reset_cache()
            await serving.run(job, partial(ledger.add, self.arm))

    def _new_server(self) -> Server:
        return Server(
            id=self.ledger.new_server_id(),
            arm=self.arm,
            launch=self.launch,
            replica=self.replica,
            loads=self.loads,
            status="starting",
            started=time.time(),
        )
