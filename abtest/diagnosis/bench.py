"""A server to try traffic on, within a budget."""

from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import numpy as np

from abtest.cluster.serving import Serving
from abtest.cluster.site import Site
from abtest.collect.collector import Job
from abtest.collect.referee import Referee
from abtest.diagnosis.target import Request
from abtest.dsml.findings import Judgment
from abtest.dsml.tools import toolbox
from abtest.locking.lock import LoadPin
from abtest.locking.resolve import Resolved
from abtest.progress import Progress
from abtest.records.trial import Server, Trial
from abtest.workloads.case import Case


class CannotGoOnError(Exception):
    """The search ends with what it has."""


@dataclass(frozen=True)
class Shot:
    """A replayed trial that came back."""

    trial: Trial
    request: Request
    case: Case
    judgment: Judgment
    """Of its first attempt."""
    failed: bool


@dataclass
class Bench:
    resolved: Resolved
    arm: str
    load: str
    site: Site
    progress: Progress
    most_requests: int
    most_launches: int

    requests: int = 0
    launches: int = 0
    log: list[str] = field(default_factory=list)
    _open: AsyncExitStack = field(default_factory=AsyncExitStack)

    @property
    def can_relaunch(self) -> bool:
        return self.resolved.lock.arms[self.arm].endpoint is None

    async def fresh(self, changed_flags: dict[str, object] | None = None) -> Server:
        if self.launches and not self.can_relaunch:
            raise CannotGoOnError("it needs a fresh server, and abtest cannot restart an endpoint")
        if self.launches == self.most_launches:
            raise CannotGoOnError(f"the budget of {self.most_launches} launches is spent")
        await self.close()
        self.launches += 1
        server = Server(id=self.launches, arm=self.arm)
        self._serving = Serving(self.resolved, server, self.progress, self.log.append)
        await self._open.enter_async_context(self._serving.placed(self.site))
        await self._serving.start(changed_flags, probe_seeds=False)
        return server

    async def close(self) -> None:
        await self._open.aclose()

    async def send(self, load: LoadPin, requests: list[Request]) -> list[Shot]:
        """In the order of sending, without the errors."""
        if self.requests + len(requests) > self.most_requests:
            raise CannotGoOnError(f"the budget of {self.most_requests:,} requests is spent")
        self.requests += len(requests)
        trials: list[Trial] = []
        cases = dict(requests)
        await self._serving.run(Job(self.load, load, np.array([index for index, _ in requests]), cases), trials.extend)
        trials.sort(key=lambda trial: trial.order)
        shots = [self._shot(trial, cases[trial.index]) for trial in trials if not trial.error]
        if requests and not shots:
            raise CannotGoOnError(f"all of {len(requests)} requests were errors: {trials[-1].error}")
        return shots

    def _shot(self, trial: Trial, number: int) -> Shot:
        assert trial.completion is not None
        lock = self.resolved.lock
        case = self.resolved.cases[number].for_trial(trial.seed, trial.load, trial.index)
        referee, tools = Referee(lock.arms[self.arm]), toolbox(case.tools)
        episode = referee.follow(case, tools, lock.arms[self.arm].defences, trial)
        return Shot(trial, (trial.index, number), case, referee.judge(case, tools, trial.completion), bool(episode.raw))
