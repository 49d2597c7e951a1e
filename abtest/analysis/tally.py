"""Judge trials as they come, and keep a few numbers for each."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.verdict import ERROR, INVALID, PENDING, VALID, Evidence
from abtest.collect.referee import Referee
from abtest.collect.schedule import launch_spans
from abtest.dsml.findings import RANK, Finding
from abtest.dsml.parsing import handling
from abtest.dsml.tools import toolbox
from abtest.errors import InputError
from abtest.locking.lock import Lock
from abtest.records.trial import Trial
from abtest.runtimes.wire import Completion
from abtest.workloads.case import Case
from abtest.workloads.episode import COURSES

FINDINGS = list(Finding)
"""By outcome, counted from INVALID."""

Measure = Literal["first", "repaired"]
"""A trial's outcome by its first attempts, or after repairs and retries."""

_OUTCOMES = [(name, "i1") for name in ("first", "repaired", "delivered", "boundary")]
_MEASURES = [
    *((name, "i4") for name in ("tokens", "cached_tokens", "order")),
    *((name, "f4") for name in ("seconds", "first_token", "in_flight")),
    ("output", "u4"),
]
_COLUMNS = np.dtype([*_OUTCOMES, ("course", "i1"), ("raw", "?"), ("case", "i4"), ("server", "i4"), *_MEASURES])
_KINDS_OF_ERROR = 20
NO_COURSE = -1
BOUNDARIES = (None, "render", "generate", "parse", "stream")


class Tally:
    def __init__(self, lock: Lock, cases: Sequence[Case]) -> None:
        self.lock, self.cases = lock, cases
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
        self._gives_raw: dict[str, bool] = {}
        self._case_numbers = {case.id: number for number, case in enumerate(cases)}
        self._toolbox = cache(lambda number: toolbox(cases[number].tools))
        self._arms = {name: (Referee(pin), pin.defences) for name, pin in lock.arms.items()}

    def add(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            table, case = self.tables.get((trial.arm, trial.load)), self._case_numbers.get(trial.case)
            if table is None or case is None or not 0 <= trial.index < len(table):
                raise InputError(f"trial {trial.arm}/{trial.load}/{trial.index} is not one that the run's lock plans")
            if table["first"][trial.index] != PENDING:
                raise InputError(f"trial {trial.arm}/{trial.load}/{trial.index} is recorded twice")
            completions = [trial.completion, *trial.later] if trial.completion else []
            outcomes = self._judge(trial, case, completions) if completions else (ERROR, ERROR, ERROR, 0, NO_COURSE)
            is_raw = bool(completions) and completions[0].text is not None
            table[trial.index] = (*outcomes, is_raw, case, trial.server, *_measures(trial, completions))
            self._note(trial, case)
            self.valid[trial.arm] += outcomes[0] == VALID

    def is_parsed_only(self, arm: str) -> bool:
        return self._gives_raw.get(arm) is False

    def outcomes(self, arm: str, load: str, measure: Measure = "first") -> NDArray[np.int8]:
        """Once an arm has given any raw output, a trial without it is an error. The two are never mixed."""
        table = self.tables[arm, load]
        if self.is_parsed_only(arm):
            return table[measure]
        return np.where(table["raw"] | (table[measure] == PENDING), table[measure], np.int8(ERROR))

    def evidence(self, arm: str, load: str, measure: Measure = "first") -> Evidence:
        lock, pin = self.lock, self.lock.loads[load]
        repeated = [n for n in (lock.arms[name].launches for name in (arm, lock.baseline)) if n > 1]
        launches = launch_spans(pin.trials, min(*repeated, pin.trials)) if repeated else []
        baseline, ours = (self.outcomes(name, load, measure) for name in (lock.baseline, arm))
        return Evidence.of(baseline, ours, pin.independent_after, lock.comparisons, launches)

    def _judge(self, trial: Trial, number: int, completions: list[Completion]) -> tuple[int, int, int, int, int]:
        (referee, defences), tools = self._arms[trial.arm], self._toolbox(number)
        case, first = self.cases[number].for_trial(trial.seed, trial.load, trial.index), completions[0]
        judged, delivered = referee.judge(case, tools, first), ERROR
        boundary = "generate" if judged.finding else None
        if first.message:
            as_delivered = referee.judge_delivered(case, tools, first)
            delivered = _outcome(as_delivered.finding)
            if (
                not boundary
                and first.text is not None
                and handling(first.text, judged, first.message, as_delivered) != "faithful"
            ):
                boundary = "stream" if referee.pin.capture == "chat-stream" else "parse"
        crossed = BOUNDARIES.index("render" if boundary and first.render_faults else boundary)
        if case.turns == 1 and not defences.repairs:
            return _outcome(judged.finding), _outcome(judged.finding), delivered, crossed, NO_COURSE
        episode = referee.follow(case, tools, defences, completions)
        unfinished = not episode.has_ended
        # What had already gone wrong stands. What had not yet is unknown.
        raw, repaired = (
            ERROR if unfinished and not found else _outcome(found) for found in (episode.raw, episode.repaired)
        )
        return (
            raw,
            repaired,
            delivered,
            crossed,
            NO_COURSE if unfinished or case.turns == 1 else COURSES.index(episode.course),
        )

    def _note(self, trial: Trial, case: int) -> None:
        self.done[trial.arm] += 1
        self.completed[trial.arm] += trial.completion is not None
        if trial.error:
            errors, error = self.errors[trial.arm], "in a later request: " * bool(trial.completion) + trial.error
            errors[error if error in errors or len(errors) < _KINDS_OF_ERROR else "other"] += 1
        if trial.completion:
            self._gives_raw[trial.arm] = self._gives_raw.get(trial.arm) or trial.completion.text is not None
            self.render_faults[trial.arm].update(trial.completion.render_faults[:1])
            seen, used = self.server_prompts[trial.arm], trial.completion.server_prompt
            # Such a case has another prompt in every trial, so only the fact of a change can be compared.
            seen[trial.case] = seen.get(trial.case) or (used and "changed" if self.cases[case].identifier else used)


def _measures(trial: Trial, completions: list[Completion]) -> tuple[float, ...]:
    first = completions[0] if completions else Completion(None, "")
    return (
        sum(len(completion.ids or ()) for completion in completions),
        -1 if first.cached_tokens is None else first.cached_tokens,
        trial.order,
        trial.seconds,
        first.first_token or 0,
        trial.mean_in_flight,
        zlib.crc32((first.text or "").encode()),
    )


def _outcome(finding: Finding | None) -> int:
    return VALID if finding is None else INVALID + RANK[finding]
