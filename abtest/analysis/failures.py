"""Failing trials, each with its fault and its pair."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from abtest.analysis.ruling import BOUNDARIES, FINDINGS, Boundary, Court, Ruling, name_of
from abtest.analysis.tally import Tally
from abtest.analysis.verdict import PENDING, VALID
from abtest.dsml.conversation import Message
from abtest.dsml.findings import Fault
from abtest.locking.lock import Lock
from abtest.records.folder import RunFolder
from abtest.records.trial import Trial, TrialKey
from abtest.text import json_line

OUTCOMES = [*map(str, FINDINGS), "error", "render", "parse", "stream"]
"""The ways in which a trial can fail."""


class Exhibit(msgspec.Struct, kw_only=True):
    """One trial, as it is shown to a reader."""

    trial: str
    arm: str
    load: str
    case: str
    seed: int
    outcome: str
    """`valid`, `error`, the primary finding, or the boundary at which valid output was spoilt."""
    boundary: Boundary | None
    faults: list[Fault]
    text: str
    """The raw completion that decides the outcome. Offsets count within it."""
    request: int
    """Which of the trial's requests gave it, from 1."""
    delivered: Message | None
    error: str | None
    asked: str
    """The last message before it."""
    sent: float
    seconds: float
    in_flight: int
    pair: "Exhibit | None" = None
    """The same trial on the baseline, or for the baseline on the next arm."""

    @property
    def offset(self) -> int | None:
        return self.faults[0].offset if self.faults else None

    @property
    def detail(self) -> str:
        return self.faults[0].detail if self.faults else self.error or ""

    @property
    def as_delivered(self) -> str:
        return json_line(self.delivered) if self.delivered else ""


class Group(NamedTuple):
    """The trials that failed in one way."""

    arm: str
    load: str
    outcome: str
    indices: NDArray[np.int64]


def failing_groups(tally: Tally) -> list[Group]:
    """The commonest for its arm and load first, and those of serial checks last."""
    groups: list[tuple[float, Group]] = []
    for (arm, load), table in tally.tables.items():
        outcomes = tally.outcomes(arm, load)
        # Valid output that was spoilt on its way gets a negative code: that of the boundary.
        codes = np.where((outcomes == VALID) & (table["boundary"] > 0), -table["boundary"], outcomes)
        for code in sorted(set(np.unique(codes).tolist()) - {PENDING, VALID}):
            indices = np.flatnonzero(codes == code)
            name = str(BOUNDARIES[-code]) if code < 0 else name_of(code)
            groups.append((len(indices) / np.count_nonzero(codes), Group(arm, load, name, indices)))
    groups.sort(key=lambda item: (tally.lock.loads[item[1].load].checks is not None, -item[0]))
    return [group for _, group in groups]


def sample(tally: Tally, groups: Sequence[Group], limit: int | None) -> list[TrialKey]:
    """The groups take turns, so that a rare finding is not crowded out."""

    def keys(group: Group) -> Iterator[TrialKey]:
        indices, other = group.indices, partner(tally.lock, group.arm)
        if other:  # a failure beside a valid pair shows the most
            indices = indices[np.argsort(tally.outcomes(other, group.load)[indices] != VALID, kind="stable")]
        return (TrialKey(group.arm, group.load, int(index)) for index in indices)

    return list(islice((key for turn in zip_longest(*map(keys, groups)) for key in turn if key), limit))


def partner(lock: Lock, arm: str) -> str | None:
    return lock.baseline if arm != lock.baseline else next(iter(lock.candidates), None)


def exhibits(run: RunFolder, court: Court, keys: Sequence[TrialKey]) -> list[Exhibit]:
    """Of those of the trials that have been recorded."""
    pairs = {key: TrialKey(partner(run.lock, key.arm) or "", key.load, key.index) for key in keys}
    found = run.find({*pairs, *pairs.values()})
    shown = {key: _exhibit(found[key], court) for key in pairs if key in found}
    for key, exhibit in shown.items():
        if pairs[key] in found:
            exhibit.pair = _exhibit(found[pairs[key]], court, exhibit.request - 1)
    return list(shown.values())


def _exhibit(trial: Trial, court: Court, wanted: int = 0) -> Exhibit:
    """A trial that has no fault to show shows the `wanted` request, or its last."""
    ruling = court.rule(trial)
    position = max(0, min(wanted, len(trial.completions) - 1)) if _outcome(ruling) == "valid" else ruling.position
    completion = trial.completions[position] if trial.completion else None
    return Exhibit(
        trial=trial.id,
        arm=trial.arm,
        load=trial.load,
        case=trial.case,
        seed=trial.seed,
        outcome=_outcome(ruling),
        boundary=ruling.boundary or ("generate" if ruling.position else None),
        faults=ruling.judgment.faults if ruling.judgment else [],
        text=completion.shown if completion else "",
        request=position + 1,
        delivered=completion.message if completion else None,
        error=trial.error,
        asked=court.case_at(trial, position).messages[-1].content,
        sent=trial.sent,
        seconds=trial.seconds,
        in_flight=trial.in_flight,
    )


def _outcome(ruling: Ruling) -> str:
    return ruling.boundary if ruling.first == VALID and ruling.boundary else name_of(ruling.first)
