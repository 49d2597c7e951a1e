"""Judge trials as they come, and keep a few numbers for each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.judged import COLUMNS, Batch, Remark, judged, recorded_twice
from abtest.analysis.judges import judged_run
from abtest.analysis.ruling import Court
from abtest.analysis.verdict import ERROR, INVALID, PENDING, VALID, Evidence
from abtest.collect.schedule import launch_spans
from abtest.locking.lock import Lock
from abtest.records.folder import RunFolder, Stops
from abtest.records.trial import Trial, trial_id
from abtest.workloads.case import Case

Measure = Literal["first", "repaired", "intact"]
"""A trial's outcome by its first attempts, after repairs and retries, or also counting what the server spoilt."""

_KINDS_OF_ERROR = 20


class Tally:
    def __init__(self, lock: Lock, cases: Sequence[Case]) -> None:
        self.lock, self.cases, self.court = lock, cases, Court(lock, cases)
        self.tables: dict[tuple[str, str], NDArray[np.void]] = {
            (arm, name): np.zeros(load.trials, COLUMNS) for arm in lock.arms for name, load in lock.loads.items()
        }
        """For each arm and load, a row for each planned trial."""
        self.errors: dict[str, Counter[str]] = defaultdict(Counter)
        self.server_prompts: dict[str, dict[str, str | None]] = defaultdict(dict)
        self.render_faults: dict[str, Counter[str]] = defaultdict(Counter)
        self.done: Counter[str] = Counter()
        self.completed: Counter[str] = Counter()
        self.valid: Counter[str] = Counter()
        self.stops: Stops = {}
        self._gives_raw: set[str] = set()

    @classmethod
    def of(cls, run: RunFolder) -> "Tally":
        tally = cls(run.lock, run.cases)
        tally.stops = run.stops()
        with closing(judged_run(tally.court, run)) as batches:
            tally._keep(batches)
        return tally

    def add(self, trials: Iterable[Trial]) -> None:
        self._keep(judged(self.court, trials))

    def has_stopped(self, arm: str, load: str) -> bool:
        """Early. The baseline runs for as long as any other arm does."""
        arms = self.lock.candidates if arm == self.lock.baseline else [arm]
        return bool(arms) and all(load in self.stops.get(name, ()) for name in arms)

    def stopped_early(self, arm: str, load: str) -> bool:
        """Whether its stop spared it, or the baseline, any trial."""
        stopped = (name for name in (arm, self.lock.baseline) if self.has_stopped(name, load))
        return any(PENDING in self.tables[name, load]["first"] for name in stopped)

    def is_parsed_only(self, arm: str) -> bool:
        return self.completed[arm] > 0 and arm not in self._gives_raw

    def outcomes(self, arm: str, load: str, measure: Measure = "first") -> NDArray[np.int8]:
        """Once an arm has given any raw output, a trial without it is an error. The two are never mixed."""
        table = self.tables[arm, load]
        if measure == "intact":
            first = self.outcomes(arm, load)
            return np.where((first == VALID) & (table["boundary"] > 0), np.int8(INVALID), first)
        if self.is_parsed_only(arm):
            return table[measure]
        return np.where(table["raw"] | (table[measure] == PENDING), table[measure], np.int8(ERROR))

    def evidence(self, arm: str, load: str, measure: Measure = "first", pairs: int | None = None) -> Evidence:
        """From the first `pairs`, or else from all that have finished."""
        lock, pin = self.lock, self.lock.loads[load]
        repeated = [n for n in (lock.arms[name].launches for name in (arm, lock.baseline)) if n > 1]
        launches = launch_spans(pin.trials, min(*repeated, pin.trials)) if repeated else []
        baseline, ours = (self.outcomes(name, load, measure)[:pairs] for name in (lock.baseline, arm))
        return Evidence.of(baseline, ours, pin.independent_after, lock.comparisons, launches)

    def gains(
        self, arm: str, load: str, pairs: int, measure: Measure = "first"
    ) -> tuple[NDArray[np.int8], NDArray[np.int32]]:
        """For each of the first pairs that has no error: the arm's validity minus the baseline's, and the case."""
        ours, theirs = (self.outcomes(name, load, measure)[:pairs] for name in (arm, self.lock.baseline))
        complete = (ours != ERROR) & (theirs != ERROR)
        gains = (ours == VALID).astype(np.int8) - (theirs == VALID)
        return gains[complete], self.tables[arm, load]["case"][:pairs][complete]

    def _keep(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            for (arm, load), (indices, rows) in batch.rows.items():
                table = self.tables[arm, load]
                for index in indices[table["first"][indices] != PENDING]:
                    raise recorded_twice(trial_id(arm, load, index))
                table[indices] = rows
                self.valid[arm] += int(np.sum(rows["first"] == VALID))
                if rows["raw"].any():
                    self._gives_raw.add(arm)
            for remark, count in batch.remarks.items():
                self._note(remark, count)

    def _note(self, remark: Remark, count: int) -> None:
        arm, case = remark.arm, self.cases[remark.case]
        self.done[arm] += count
        if remark.error:
            errors, error = self.errors[arm], "in a later request: " * remark.completed + remark.error
            errors[error if error in errors or len(errors) < _KINDS_OF_ERROR else "other"] += count
        if remark.completed:
            self.completed[arm] += count
            if remark.render_faults:
                self.render_faults[arm][remark.render_faults[0]] += count
            seen, used = self.server_prompts[arm], remark.server_prompt
            # Such a case has another prompt in every trial, so only the fact of a change can be compared.
            seen[case.id] = seen.get(case.id) or (used and "changed" if case.identifier else used)
