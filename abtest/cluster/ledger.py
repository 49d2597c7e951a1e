"""What a run has stored so far. Trials reach the disk through here before anything else sees them."""

from abtest.analysis.summarize import confounds, summarize
from abtest.analysis.summary import Summary
from abtest.analysis.tally import Tally
from abtest.errors import RefusedError
from abtest.progress import Progress
from abtest.records.trial import Server, Trial
from abtest.records.writer import RunWriter


def refusal(arm: str, reason: str) -> RefusedError:
    return RefusedError(
        f'once running, arm "{arm}" differs in more than vary allows\n  {reason}\n'
        "  Make them equal (runtime.gpu_type, or a flag that states what the engine chose), or add it to vary."
    )


class Ledger:
    def __init__(self, writer: RunWriter, progress: Progress) -> None:
        self.writer, self._progress = writer, progress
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

    def new_server_id(self) -> int:
        self._next_id += 1
        return self._next_id - 1

    def knows(self, server: Server) -> bool:
        return any(server is known for known in self.servers)

    def save(self, server: Server) -> None:
        if not self.knows(server):
            self.servers.append(server)
        self.writer.save_server(server)

    def add(self, arm: str, trials: list[Trial]) -> None:
        if trials:
            self.writer.add_trials(trials)
            self.tally.add(trials)
            self._count(arm)

    def confound(self) -> tuple[str, str] | None:
        return next(iter(confounds(self.tally, self.servers).items()), None)

    def summary(self) -> Summary:
        summary = summarize(self.tally, self.servers)
        summary.folder = str(self.writer.run.path)
        return summary

    def _count(self, arm: str) -> None:
        completed = self.tally.completed[arm]
        validity = self.tally.valid[arm] / completed if completed else None
        self._progress.count(arm, self.tally.done[arm], self._planned, validity)
