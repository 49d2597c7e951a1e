"""What may change when a run is resumed: only the number of trials."""

from msgspec.structs import replace

from abtest.errors import RefusedError
from abtest.locking.lock import Lock
from abtest.locking.resolve import refuse_drift

_WAY_OUT = "Undo that, or give --out a new folder."


def why_trials_are_fixed(lock: Lock, load: str) -> str | None:
    if lock.loads[load].soak:
        return "a soak takes one server from start to end"
    if lock.loads[load].checks or f"{load}.before" in lock.loads:
        return "its serial checks would say nothing about other trials"
    if any(arm.launches > 1 for arm in lock.arms.values()):
        return "the launches have split the planned trials between them"
    if any(arm.origin for arm in lock.arms.values()):
        return "it compares arms of other runs"
    return None


def refuse_changed_run(stored: Lock, now: Lock) -> None:
    """A trial's case and seed do not depend on how many are planned, and the intervals hold at every look."""
    resized = {
        name: replace(load, trials=now.loads[name].trials)
        for name, load in stored.loads.items()
        if name in now.loads and now.loads[name].trials != load.trials
    }
    refuse_drift(replace(stored, loads=stored.loads | resized), now, "the run that it would resume", _WAY_OUT)
    for name in resized:
        if reason := why_trials_are_fixed(stored, name):
            planned = stored.loads[name].trials
            raise RefusedError(f'load "{name}" of the run must keep its {planned:,} trials: {reason}\n  {_WAY_OUT}')
