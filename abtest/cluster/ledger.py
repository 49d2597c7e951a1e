"""What a run has stored so far. Trials reach the disk through here before anything else sees them."""

import time
from itertools import product

from abtest.analysis.stopping import settled_after
from abtest.analysis.summarize import confounds, summarize
from abtest.analysis.summary import Summary
from abtest.analysis.tally import Tally
from abtest.errors import RefusedError
from abtest.progress import Progress
from abtest.records.folder import Stops
from abtest.records.trial import Server, Trial
from abtest.records.writer import RunWriter

_RESTS_PER_LOOK = 200


def refusal(arm: str, reason: str) -> RefusedError:
    return RefusedError(
        f'once running, arm "{arm}" differs in more than vary allows\n  {reason}\n'
        "  Make them equal (runtime.gpu_type, or a flag that states what the engine chose), or add it to vary."
    )


class Ledger:
    def __init__(self, writer: RunWriter, progress: Progress, stop_early: bool, gate: bool) -> None:
        self.writer, self._progress, self._stop_early, self._gate = writer, progress, stop_early, gate
        self._look_due = 0.0
        self.tally = Tally.of(writer.run)
        self.servers = writer.run.servers()
        self._next_id = max((server.id for server in self.servers), default=-1) + 1
        self.has_served: set[str] = set()
        self.hopeless: set[str] = set()
        """Arms whose first server of this invocation did not start."""
        loads = writer.run.lock.loads.values()
        self._planned = None if any(load.seconds for load in loads) else sum(load.trials for load in loads)
        for arm in writer.run.lock.arms:
            self._count(arm)
        self._keep_stops_that_hold()
        self._look()

    def has_stopped(self, arm: str, load: str) -> bool:
        """Because its verdicts are settled, or because it can get none."""
        baseline = self.tally.lock.baseline
        has_no_baseline = baseline in self.hopeless - self.has_served and not self.tally.done[baseline]
        return self.tally.has_stopped(arm, load) or (self._stop_early and has_no_baseline)

    def new_server_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def knows(self, server: Server) -> bool:
        return any(server is known for known in self.servers)

    def save(self, server: Server) -> None:
        if not self.knows(server):
            self.servers.append(server)
        self.writer.save_server(server)

    def add(self, trials: list[Trial]) -> None:
        if trials:
            self.writer.add_trials(trials)
            self.tally.add(trials)
            for arm in {trial.arm for trial in trials}:
                self._count(arm)
        if time.monotonic() >= self._look_due:
            self._look()

    def confound(self) -> tuple[str, str] | None:
        return next(iter(confounds(self.tally, self.servers).items()), None)

    def summary(self) -> Summary:
        summary = summarize(self.tally, self.servers)
        summary.folder = str(self.writer.run.path)
        return summary

    def _keep_stops_that_hold(self) -> None:
        """A run may be resumed with a gate, with a newer judge, or to run all its trials."""
        tally = self.tally
        kept = {
            arm: {
                load: pairs
                for load, pairs in tally.stops.get(arm, {}).items()
                if self._stop_early and load in tally.lock.loads and settled_after(tally, arm, load, self._gate, pairs)
            }
            for arm in tally.lock.candidates
        }
        if tally.stops:
            self._save_stops(kept)

    def _look(self) -> None:
        tally, began = self.tally, time.thread_time()
        for arm, (name, load) in product(tally.lock.candidates * self._stop_early, tally.lock.loads.items()):
            pairs = None if tally.has_stopped(arm, name) else settled_after(tally, arm, name, self._gate)
            if pairs and pairs < load.trials:
                self._save_stops(tally.stops | {arm: tally.stops.get(arm, {}) | {name: pairs}})
                self._progress.say(f"{arm}: settled at load {name} after {pairs:,} pairs")
        self._look_due = time.monotonic() + _RESTS_PER_LOOK * (time.thread_time() - began)

    def _save_stops(self, stops: Stops) -> None:
        self.writer.save_stops(stops)
        self.tally.stops = stops

    def _count(self, arm: str) -> None:
        completed = self.tally.completed[arm]
        validity = self.tally.valid[arm] / completed if completed else None
        self._progress.count(arm, self.tally.done[arm], self._planned, validity)
