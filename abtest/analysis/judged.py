"""Trials, judged and cut down to a few numbers each."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from abtest.analysis.ruling import BOUNDARIES, Court
from abtest.errors import InputError
from abtest.records.trial import Trial
from abtest.runtimes.wire import Completion
from abtest.workloads.episode import COURSES

_OUTCOMES = [(name, "i1") for name in ("first", "repaired", "delivered", "boundary")]
_MEASURES = [
    *((name, "i4") for name in ("tokens", "cached_tokens", "order")),
    *((name, "f4") for name in ("seconds", "first_token", "in_flight")),
    ("output", "u4"),
]
COLUMNS = np.dtype([*_OUTCOMES, ("course", "i1"), ("raw", "?"), ("case", "i4"), ("server", "i4"), *_MEASURES])

_NO_COURSE = -1
_NO_COMPLETION = Completion(None, "")
_TRIALS_A_BATCH = 4096


class Remark(NamedTuple):
    """What a trial has to tell that is no number. Most trials of a case tell the same."""

    arm: str
    case: int
    error: str | None
    completed: bool
    render_faults: tuple[str, ...]
    server_prompt: str | None


class Batch(NamedTuple):
    rows: dict[tuple[str, str], tuple[NDArray[np.int64], NDArray[np.void]]]
    """By arm and load: the trials' indices, and their rows."""
    remarks: Counter[Remark]


def judged(court: Court, trials: Iterable[Trial]) -> Iterator[Batch]:
    remaining = iter(trials)
    while (batch := _batch(court, islice(remaining, _TRIALS_A_BATCH))).rows:
        yield batch


def _batch(court: Court, trials: Iterable[Trial]) -> Batch:
    found: dict[tuple[str, str], dict[int, tuple[Any, ...]]] = defaultdict(dict)
    remarks = Counter[Remark]()
    for trial in trials:
        if not court.plans(trial):
            raise InputError(f"trial {trial.id} is not one that the run's lock plans")
        rows, case = found[trial.arm, trial.load], court.case_numbers[trial.case]
        if trial.index in rows:
            raise recorded_twice(trial.id)
        ruling, first = court.rule(trial), trial.completion or _NO_COMPLETION
        rows[trial.index] = (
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
        completed = trial.completion is not None
        remarks[Remark(trial.arm, case, trial.error, completed, first.render_faults, first.server_prompt)] += 1
    arrays = {key: (np.array(list(rows)), np.array(list(rows.values()), COLUMNS)) for key, rows in found.items()}
    return Batch(arrays, remarks)


def recorded_twice(trial: str) -> InputError:
    return InputError(f"trial {trial} is recorded twice")
