"""Arms of different runs as one run, if they pass the confound guard."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from abtest.artifacts.lineage import Lineage
from abtest.errors import AbtestError, InputError, RefusedError
from abtest.locking.artifact import Source, lineage_of
from abtest.locking.confounds import refuse_confounds
from abtest.locking.differences import differences, listed
from abtest.locking.lock import ArmPin, LoadPin, Lock, Origin
from abtest.records.folder import RunFolder
from abtest.records.trial import Server, Trial
from abtest.records.writer import Contents, RunWriter


@dataclass(frozen=True)
class Pick:
    """One arm of one run."""

    run: RunFolder
    arm: str
    ended: list[str]
    damaged: list[str]
    """Loads, as the analysis of its own run has them."""

    @property
    def pin(self) -> ArmPin:
        return self.run.lock.arms[self.arm]

    @cached_property
    def servers(self) -> list[Server]:
        return [server for server in self.run.servers() if server.arm == self.arm]

    @property
    def origin(self) -> Origin:
        manifest, runtime = self.run.manifest, self.pin.runtime
        observed = next((server.observed for server in self.servers if server.observed), None)
        if observed is None:
            raise InputError(f'{self.run.path}: arm "{self.arm}" never ran')
        on_cpu = observed.hardware is not None and not observed.hardware.gpus
        packages = self.run.lock.environments.get(runtime.environment_on(on_cpu), {}) | observed.packages
        if on_cpu:  # the worker is part of the runtime
            packages["abtest"] = manifest.abtest
        return self.pin.origin or Origin(
            run=manifest.id,
            arm=self.arm,
            created=manifest.created,
            packages=packages,
            ended=self.ended,
            damaged=self.damaged,
        )

    def source(self) -> Source:
        artifact = self.pin.artifact
        source = Source(artifact.source, Path(self.run.manifest.experiment_folder), artifact.revision)
        if sorted(source.checkpoint.hashes(source.checkpoint.weight_files).values()) != artifact.source_weights:
            raise InputError(f"{artifact.source} has changed since the run")
        return source


class Combination:
    def __init__(self, picks: Sequence[Pick], vary: list[str], margin: float | None) -> None:
        """The first is the baseline."""
        first, arms = picks[0], [pick.arm for pick in picks]
        distinct = len(set(arms)) == len(arms)
        self._picks = {pick.arm if distinct else f"{pick.arm}.{n}": pick for n, pick in enumerate(picks, 1)}
        if len({(pick.run.manifest.id, pick.arm) for pick in picks}) < len(picks):
            raise InputError("one arm of one run is given twice")
        for pick in picks[1:]:
            _refuse_other_workload(first.run, pick.run)
        self.lock: Lock = replace(
            first.run.lock,
            vary=vary,
            margin=margin or first.run.lock.margin,
            loads=_shared_loads(picks),
            arms={name: _pin(pick, first, vary) for name, pick in self._picks.items()},
            environments={},
        )
        refuse_confounds(self.lock, lambda _, arm, *keys: str(self._picks[arm].run.path))
        keys = [(name, server.id) for name, pick in self._picks.items() for server in pick.servers]
        self._server_ids: dict[tuple[str, int | None], int] = {key: number for number, key in enumerate(keys)}

    @property
    def contents(self) -> Contents:
        picks = list(self._picks.values())
        prompts = (prompt for pick in picks for prompt in pick.run.prompts().values())
        return Contents(self.lock, picks[0].run.cases, prompts, None)

    def servers(self) -> list[Server]:
        return [self._renamed(name, server) for name, pick in self._picks.items() for server in pick.servers]

    def trials(self) -> Iterator[Trial]:
        for name, pick in self._picks.items():
            for trial in pick.run.trials():
                # A run that is going on may have started another server meanwhile.
                if trial.arm == pick.arm and trial.load in self.lock.loads and (name, trial.server) in self._server_ids:
                    trial.arm, trial.server = name, self._server_ids[name, trial.server]
                    yield trial

    def write(self, writer: RunWriter) -> None:
        for name, pick in self._picks.items():
            for server in pick.servers:
                writer.save_server(renamed := self._renamed(name, server))
                if (log := pick.run.log_path(server)).exists():
                    shutil.copyfile(log, writer.run.log_path(renamed))
        writer.add_trials(self.trials())

    def _renamed(self, name: str, server: Server) -> Server:
        run = self._picks[name].run.manifest.id
        hosts = (
            self._server_ids.get((other, server.host))
            for other, pick in self._picks.items()
            if pick.run.manifest.id == run
        )
        host = next((id for id in hosts if id is not None), None)
        return replace(server, id=self._server_ids[name, server.id], arm=name, host=host)


def _pin(pick: Pick, baseline: Pick, vary: list[str]) -> ArmPin:
    lineage = None
    if pick is not baseline and not (pick.pin.endpoint or baseline.pin.endpoint):
        try:
            lineage = lineage_of(baseline.pin.artifact, pick.pin.artifact, lambda: (baseline.source(), pick.source()))
        except AbtestError as error:
            lineage = Lineage("unverified", str(error).partition("\n")[0])
            if "model" not in vary:
                raise RefusedError(
                    f"{pick.run.path}: cannot tell whether the arms are one model: {error}\n"
                    "  To compare them without their weights, add model to --vary."
                ) from None
    # Without the prompts' texts, only the same tokenizer file is known to split them the same way.
    otherwise = pick.pin.artifact.tokenizer_file != baseline.pin.artifact.tokenizer_file
    return replace(
        pick.pin,
        origin=pick.origin,
        lineage=lineage,
        tokenizes_otherwise=otherwise and pick.pin.prompts != baseline.pin.prompts,
    )


def _refuse_other_workload(first: RunFolder, other: RunFolder) -> None:
    ours, theirs = (
        {"seed": lock.seed, "share_server": lock.share_server, "cases": lock.cases} for lock in (first.lock, other.lock)
    )
    lines = [found.describe(f"in {first.path}", f"in {other.path}") for found in differences(ours, theirs)]
    if lines or list(first.lock.cases) != list(other.lock.cases):
        raise RefusedError(
            f"the runs' trials make no pairs{listed(lines or ['cases: their order differs'])}\n"
            "  Run both with the same workload, seed and share_server."
        )


def _shared_loads(picks: Sequence[Pick]) -> dict[str, LoadPin]:
    locks = [pick.run.lock for pick in picks]
    loads = {}
    for name, load in locks[0].loads.items():
        if all(name in lock.loads for lock in locks):
            loads[name] = replace(load, trials=max(lock.loads[name].trials for lock in locks))
            for pick in picks:
                own = pick.run.lock.loads[name]
                # Launches split the planned trials between them, so there the number matters.
                own = own if pick.pin.launches > 1 else replace(own, trials=loads[name].trials)
                if found := next(differences(loads[name], own, f"load.{name}"), None):
                    where = found.describe("in another run", f"in {pick.run.path}")
                    raise RefusedError(f"the runs' loads differ\n  {where}")
    if all(load.checks for load in loads.values()):
        names = " against ".join(", ".join(lock.main_loads) for lock in locks)
        raise RefusedError(f"the runs have no load in common: {names}")
    return loads
