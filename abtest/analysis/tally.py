"""Judge trials as they come, and keep a few numbers for each."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.ruling import BOUNDARIES, Court
from abtest.analysis.verdict import ERROR, INVALID, PENDING, VALID, Evidence
from abtest.collect.schedule import launch_spans
from abtest.errors import InputError
from abtest.locking.lock import Lock
from abtest.records.folder import RunFolder, Stops
from abtest.records.trial import Trial
from abtest.runtimes.wire import Completion
from abtest.workloads.case import Case
from abtest.workloads.episode import COURSES

Measure = Literal["first", "repaired", "intact"]
"""A trial's outcome by its first attempts, after repairs and retries, or also counting what the server spoilt."""

_OUTCOMES = [(name, "i1") for name in ("first", "repaired", "delivered", "boundary")]
_MEASURES = [
    *((name, "i4") for name in ("tokens", "cached_tokens", "order")),
    *((name, "f4") for name in ("seconds", "first_token", "in_flight")),
    ("output", "u4"),
]
_COLUMNS = np.dtype([*_OUTCOMES, ("course", "i1"), ("raw", "?"), ("case", "i4"), ("server", "i4"), *_MEASURES])
_KINDS_OF_ERROR = 20
_NO_COURSE = -1
_NO_COMPLETION = Completion(None, "")


class Tally:
    def __init__(self, lock: Lock, cases: Sequence[Case]) -> None:
        self.lock, self.cases, self.court = lock, cases, Court(lock, cases)
        self.tables: dict[tuple[str, str], NDArray[np.void]] = {
            (arm, name): np.zeros(load.trials, _COLUMNS) for arm in lock.arms for name, load in lock.loads.items()
        }
        """For each arm and load, a row for each planned trial."""
        self.errors: dict[str, Counter[str]] = defaultdict(Counter)
        self.server_prompts: dict[str, dict[str, str | None]] = defaultdict(dict)
        self.render_faults: dict[str, Counter[str]] = defaultdict(Counter)
        self.done: Counter[str] = Counter()
        self.completed: Counter[str] = Counter()
        self.valid: Counter[str] = Counter()
        self.stops: Stops = {}
        self._gives_raw: dict[str, bool] = {}

    @classmethod
    def of(cls, run: RunFolder) -> "Tally":
        tally = cls(run.lock, run.cases)
        tally.stops = run.stops()
        tally.add(run.trials())
        return tally

    def add(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            table, case = self.tables.get((trial.arm, trial.load)), self.court.case_numbers.get(trial.case)
            if table is None or case is None or not 0 <= trial.index < len(table):
                raise InputError(f"trial {trial.id} is not one that the run's lock plans")
            if table["first"][trial.index] != PENDING:
                raise InputError(f"trial {trial.id} is recorded twice")
            ruling, first = self.court.rule(trial), trial.completion or _NO_COMPLETION
            table[trial.index] = (
                ruling.first,
                ruling.repaired,
                ruling.delivered,
                BOUNDARIES.index(ruling.boundary),
                COURSES.index(ruling.course) if ruling.course else _NO_COURSE,
                first.text is not None,
                case,
                trial.server,
                trial.output_tokens,
                -1 if first.cached_tokens is None else first.cached_tokens,
                trial.order,
                trial.seconds,
                first.first_token or 0,
                trial.mean_in_flight,
                zlib.crc32((first.text or "").encode()),
            )
            self._note(trial, case)
            self.valid[trial.arm] += ruling.first == VALID

    def has_stopped(self, arm: str, load: str) -> bool:
        """Early. The baseline runs for as long as any other arm does."""
        arms = self.lock.candidates if arm == self.lock.baseline else [arm]
        return bool(arms) and all(load in self.stops.get(name, ()) for name in arms)

    def stopped_early(self, arm: str, load: str) -> bool:
        """Whether its stop spared it, or the baseline, any trial."""
        stopped = (name for name in (arm, self.lock.baseline) if self.has_stopped(name, load))
        return any(PENDING in self.tables[name, load]["first"] for name in stopped)

    def is_parsed_only(self, arm: str) -> bool:
        return self._gives_raw.get(arm) is False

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

    def _note(self, trial: Trial, case: int) -> None:
        self.done[trial.arm] += 1
        if trial.error:
            errors, error = self.errors[trial.arm], "in a later request: " * bool(trial.completion) + trial.error
            errors[error if error in errors or len(errors) < _KINDS_OF_ERROR else "other"] += 1
        if trial.completion:
            self.completed[trial.arm] += 1
            self._gives_raw[trial.arm] = self._gives_raw.get(trial.arm) or trial.completion.text is not None
            if trial.completion.render_faults:
                self.render_faults[trial.arm][trial.completion.render_faults[0]] += 1
            seen, used = self.server_prompts[trial.arm], trial.completion.server_prompt
            # Such a case has another prompt in every trial, so only the fact of a change can be compared.
            seen[trial.case] = seen.get(trial.case) or (used and "changed" if self.cases[case].identifier else used)
