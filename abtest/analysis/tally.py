"""Judge trials as they come, and keep a few numbers for each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.verdict import ERROR, INVALID, PENDING, VALID, Evidence
from abtest.collect.schedule import launch_spans
from abtest.dsml.delivered import judge_message
from abtest.dsml.findings import RANK, Finding, Judgment
from abtest.dsml.judge import judge
from abtest.dsml.tools import Toolbox, toolbox
from abtest.errors import InputError
from abtest.locking.lock import Lock
from abtest.records.trial import Trial
from abtest.workloads.case import Case

FINDINGS = list(Finding)
"""By outcome, counted from INVALID."""

_COLUMNS = np.dtype([("raw", "i1"), ("delivered", "i1"), ("case", "i4"), ("server", "i4"), ("tokens", "i4")])
_KINDS_OF_ERROR = 20


class Tally:
    def __init__(self, lock: Lock, cases: Sequence[Case]) -> None:
        self.lock, self.cases = lock, cases
        self.tables: dict[tuple[str, str], NDArray[np.void]] = {
            (arm, name): np.zeros(load.trials, _COLUMNS) for arm in lock.arms for name, load in lock.loads.items()
        }
        """For each arm and load, a row for each planned trial."""
        self.errors: dict[str, Counter[str]] = defaultdict(Counter)
        self.server_prompts: dict[str, dict[str, str | None]] = defaultdict(dict)
        self.done: Counter[str] = Counter()
        self.valid: Counter[str] = Counter()
        self._gives_raw: dict[str, bool] = {}
        self._case_numbers = {case.id: number for number, case in enumerate(cases)}
        self._toolbox = cache(self._compile)

    def add(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            table, case = self.tables.get((trial.arm, trial.load)), self._case_numbers.get(trial.case)
            if table is None or case is None or not 0 <= trial.index < len(table):
                raise InputError(f"trial {trial.arm}/{trial.load}/{trial.index} is not one that the run's lock plans")
            if table["raw"][trial.index] != PENDING:
                raise InputError(f"trial {trial.arm}/{trial.load}/{trial.index} is recorded twice")
            raw, delivered = _outcome(self.judge(trial)), _outcome(self.judge_delivered(trial))
            self._note(trial)
            tokens = len(trial.completion.ids or ()) if trial.completion else 0
            table[trial.index] = (raw, delivered, case, trial.server, tokens)
            self.done[trial.arm] += 1
            self.valid[trial.arm] += (delivered if self.is_parsed_only(trial.arm) else raw) == VALID

    def judge(self, trial: Trial) -> Judgment | None:
        """None for an error."""
        completion, arm = trial.completion, self.lock.arms[trial.arm]
        if completion is None or completion.text is None:
            return None
        number, marker = self._case_numbers[trial.case], arm.artifact.marker_token
        return judge(
            completion.text,
            self._toolbox(number),
            self.cases[number].expect,
            thinking=arm.encoding.thinking,
            dialect=arm.encoding.dialect,
            truncated=completion.finish_reason == "length",
            marker_tokens=completion.ids.count(marker) if marker is not None and completion.ids else None,
        )

    def judge_delivered(self, trial: Trial) -> Judgment | None:
        """Of the server's parsed message. None without one."""
        if trial.completion is None or trial.completion.message is None:
            return None
        number, truncated = self._case_numbers[trial.case], trial.completion.finish_reason == "length"
        return judge_message(
            trial.completion.message, self._toolbox(number), self.cases[number].expect, truncated=truncated
        )

    def is_parsed_only(self, arm: str) -> bool:
        """Once an arm has given any raw output, a trial without it is an error. The two are never mixed."""
        return self._gives_raw.get(arm) is False

    def outcomes(self, arm: str, load: str) -> NDArray[np.int8]:
        return self.tables[arm, load]["delivered" if self.is_parsed_only(arm) else "raw"]

    def evidence(self, arm: str, load: str) -> Evidence:
        lock, pin = self.lock, self.lock.loads[load]
        repeated = [n for n in (lock.arms[name].launches for name in (arm, lock.baseline)) if n > 1]
        launches = launch_spans(pin.trials, min(*repeated, pin.trials)) if repeated else []
        baseline = self.outcomes(lock.baseline, load)
        return Evidence.of(baseline, self.outcomes(arm, load), pin.independent_after, lock.comparisons, launches)

    def _note(self, trial: Trial) -> None:
        if trial.completion is None:
            errors = self.errors[trial.arm]
            errors[str(trial.error) if trial.error in errors or len(errors) < _KINDS_OF_ERROR else "other"] += 1
            return
        self._gives_raw[trial.arm] = self._gives_raw.get(trial.arm) or trial.completion.text is not None
        seen = self.server_prompts[trial.arm]
        seen[trial.case] = seen.get(trial.case) or trial.completion.server_prompt

    def _compile(self, case: int) -> Toolbox:
        return toolbox(self.cases[case].tools)


def _outcome(judgment: Judgment | None) -> int:
    if judgment is None:
        return ERROR
    return VALID if judgment.finding is None else INVALID + RANK[judgment.finding]
