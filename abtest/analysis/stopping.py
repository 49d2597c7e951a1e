"""When an arm has run enough. The intervals hold at every look, so stopping costs no error rate."""

import numpy as np

from abtest.analysis.loads import is_comparable
from abtest.analysis.tally import Measure, Tally
from abtest.analysis.verdict import Evidence
from abtest.locking.lock import LoadPin

# Four times the 256 clean requests after which one reported fault began.
_SOAK_REQUESTS = 1024
_SOAK_ROUNDS = 8
_NEARLY = 0.75


def soak_requests(load: LoadPin) -> int:
    """What a server must take under a load before an arm is cleared on it."""
    gentle = load.concurrency == 1 and not (load.cancel or load.background_tokens)
    return 0 if gentle else max(_SOAK_REQUESTS, _SOAK_ROUNDS * load.concurrency)


def is_soaked(tally: Tally, arm: str, load: str, pairs: int) -> bool:
    """On one server of each side, since a restart begins afresh."""
    servers = (tally.tables[name, load]["server"][:pairs] for name in (arm, tally.lock.baseline))
    return all(np.bincount(ids).max(initial=0) >= soak_requests(tally.lock.loads[load]) for ids in servers)


def settled_after(tally: Tally, arm: str, load: str, gate: bool, pairs: int | None = None) -> int | None:
    """The finished pairs, or those of `pairs`, if they settle the arm's verdicts. With `gate`, the gate's too."""
    lock, pin = tally.lock, tally.lock.loads[load]
    if pin.soak or pin.checks:
        return None
    measures: list[Measure] = ["first", "repaired"] if lock.compares_repairs(arm) else ["first"]
    for measure in measures:
        evidence = tally.evidence(arm, load, measure, pairs)
        pairs = evidence.pairs
        if pairs < min(len(tally.cases), _SOAK_REQUESTS) or not _settles(tally, arm, load, measure, evidence, gate):
            return None
    if gate:
        intact = tally.evidence(arm, load, "intact", pairs)
        if tally.evidence(arm, load, "first", pairs).passes_gate(lock.margin) and not (
            intact.passes_gate(lock.margin) or intact.fails_gate(lock.margin)
        ):
            return None
    return pairs if is_comparable(tally, arm, load) else None


def _settles(tally: Tally, arm: str, load: str, measure: Measure, evidence: Evidence, gate: bool) -> bool:
    margin = tally.lock.margin
    match evidence.verdict(margin):
        case "inconclusive":
            return False
        case "worse" if gate:
            return evidence.fails_gate(margin)
        case "worse":
            # A loss that looks well inside the margin is on its way to `equivalent`.
            return bool(tally.gains(arm, load, evidence.pairs, measure)[0].mean() <= -_NEARLY * margin)
        case _:
            return is_soaked(tally, arm, load, evidence.pairs)


def deciding_look(tally: Tally, arm: str, load: str, measure: Measure) -> Evidence:
    """All finished pairs, unless those that came in after a stop blur what it had settled without contradicting it."""
    latest, margin = tally.evidence(arm, load, measure), tally.lock.margin
    if (pairs := tally.stops.get(arm, {}).get(load)) is None:
        return latest
    stopped = tally.evidence(arm, load, measure, pairs)
    if latest.verdict(margin) != "inconclusive" and latest.passes_gate(margin) >= stopped.passes_gate(margin):
        return latest
    (low, high), gains = stopped.interval(), tally.gains(arm, load, latest.pairs, measure)[0]
    return stopped if len(gains) and low <= gains.mean() <= high else latest
