"""The report's tables that the summary does not hold as they are shown."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from abtest.analysis.summary import Cell, Result, Summary
from abtest.analysis.tally import Tally
from abtest.analysis.verdict import ERROR, PENDING, VALID
from abtest.locking.lock import Lock
from abtest.reporting.tracking.pins import arm_params, experiment_params

_CELLS_A_TABLE = 600
_ROWS_A_TABLE = 100
_LONGEST_NAME = 120


class Row(NamedTuple):
    name: str
    cells: list[Cell]


class Rows(NamedTuple):
    shown: list[Row]
    total: int


class Breakdown(NamedTuple):
    load: str
    arms: list[str]
    cases: Rows
    axes: Rows


class Pins(NamedTuple):
    varied: dict[str, list[str]]
    """A value for each arm."""
    same: dict[str, str]


def breakdown(tally: Tally, results: Sequence[Result]) -> Breakdown:
    """Of one load. The cases on which the arms differ most come first, and then those that fail most."""
    counts = np.zeros((2, len(results), len(tally.cases)), int)
    for number, result in enumerate(results):
        outcomes, cases = tally.outcomes(result.arm, result.load), tally.tables[result.arm, result.load]["case"]
        for kind, chosen in enumerate(((outcomes != PENDING) & (outcomes != ERROR), outcomes == VALID)):
            counts[kind, number] = np.bincount(cases[chosen], minlength=len(tally.cases))
    rates = np.ma.masked_equal(counts[0], 0) ** -1.0 * counts[1]
    ran = np.flatnonzero(counts[0].any(axis=0))
    order = ran[np.lexsort((rates.mean(axis=0)[ran], -rates.ptp(axis=0)[ran]))]
    most = min(_ROWS_A_TABLE, _CELLS_A_TABLE // len(results))
    by_case = [
        Row(tally.cases[case].id, [Cell(*cell) for cell in counts[:, :, case].T.tolist()]) for case in order[:most]
    ]
    by_axis = [
        Row(f"{axis}: {level}", [result.axes[axis][level] for result in results])
        for axis, levels in results[0].axes.items()
        for level in levels
    ]
    arms = [result.arm for result in results]
    return Breakdown(results[0].load, arms, Rows(by_case, len(order)), Rows(by_axis[:most], len(by_axis)))


def pins(lock: Lock, summary: Summary) -> Pins:
    arms = []
    for name, arm in summary.arms.items():
        seen = {"hardware": arm.hardware, "driver": arm.driver}
        seen |= {f"engine chose {key}": value for key, value in arm.engine_choices.items()}
        arms.append(arm_params(lock, name) | {key: value for key, value in seen.items() if value})
    keys = [key for key in dict.fromkeys(key for arm in arms for key in arm) if key != "arm"]
    values = {key: [arm.get(key, "")[:_LONGEST_NAME] for arm in arms] for key in keys[: 3 * _ROWS_A_TABLE]}
    varied = {key: listed for key, listed in values.items() if len({arm.get(key) for arm in arms}) > 1}
    shared = {key: value for key, value in experiment_params(lock).items() if "sha256" in key or key == "cases"}
    return Pins(
        dict(list(varied.items())[: 3 * _CELLS_A_TABLE // len(arms)]),
        {key: listed[0] for key, listed in values.items() if key not in varied} | shared,
    )
