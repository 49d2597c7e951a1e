"""Which recorded failure to reproduce, and the traffic around it."""

from dataclasses import dataclass

import numpy as np

from abtest.analysis.loads import analyse_loads, reference_load
from abtest.analysis.tally import Tally
from abtest.analysis.verdict import INVALID, PENDING, VALID
from abtest.diagnosis.decisions import Counts
from abtest.errors import InputError
from abtest.records.trial import parse_trial_id

Request = tuple[int, int]
"""A trial's index, which fixes its seed, and the number of its case."""

_SHORTEST_WINDOW = 32
_SUSPECTS = 8


@dataclass(frozen=True)
class Target:
    arm: str
    load: str
    index: int
    was_named: bool
    suspects: list[Request]
    """Recorded failures, to try alone."""
    before: list[Request]
    """What the server had been sent ahead of the window, in order."""
    window: list[Request]
    recorded: Counts
    most_in_flight: int
    onset: int | None
    before_onset: Counts


def choose(tally: Tally, trial: str | None) -> Target:
    arm, load, named = parse_trial_id(trial, tally.lock) if trial else (*_worst(tally), None)
    table, outcomes = tally.tables[arm, load], tally.outcomes(arm, load)
    if named is not None and outcomes[named] < INVALID:
        raise InputError(f"trial {trial} is not an invalid one")
    server = table["server"][named] if named is not None else np.bincount(table["server"][outcomes >= INVALID]).argmax()
    sent = np.flatnonzero((outcomes != PENDING) & (table["server"] == server))
    sent = sent[np.argsort(table["order"][sent], kind="stable")]
    failed = outcomes[sent] >= INVALID
    size = min(len(sent), max(_SHORTEST_WINDOW, 2 * tally.lock.loads[load].concurrency))
    if named is None:  # the earliest stretch with nearly the most failures
        density = np.convolve(failed, np.ones(size), "valid")
        start = int(np.argmax(density >= 0.8 * density.max()))
    else:
        start = int(np.clip(np.flatnonzero(sent == named)[0] - size // 2, 0, len(sent) - size))
    requests = [(int(index), int(table["case"][index])) for index in sent[: start + size]]
    failures = [request for request in requests[start:] if outcomes[request[0]] >= INVALID]
    suspects = failures[:_SUSPECTS] if named is None else [(named, int(table["case"][named]))] * _SUSPECTS
    onsets = [found.after_requests for found in analyse_loads(tally).onsets if (found.arm, found.load) == (arm, load)]
    return Target(
        arm,
        load,
        suspects[0][0],
        named is not None,
        suspects,
        requests[:start],
        requests[start:],
        Counts(len(failures), size),
        int(np.ceil(table["in_flight"][sent].max())),
        onsets[0] if onsets else None,
        Counts.over(failed[table["order"][sent] < onsets[0]].tolist() if onsets else ()),
    )


def _worst(tally: Tally) -> tuple[str, str]:
    """The arm and load that lose most against that arm's gentlest load, or else that fail most."""

    def rate(arm: str, load: str) -> float:
        outcomes = tally.outcomes(arm, load)
        return float(np.sum(outcomes >= INVALID) / max(1, np.sum((outcomes == VALID) | (outcomes >= INVALID))))

    failing = [(arm, load) for arm in tally.lock.arms for load in tally.lock.main_loads if rate(arm, load)]
    if not failing:
        raise InputError("the run has no invalid trial, so there is nothing to reproduce")
    reference = reference_load(tally)
    return max(failing, key=lambda pair: (rate(*pair) - rate(pair[0], reference), rate(*pair)))
