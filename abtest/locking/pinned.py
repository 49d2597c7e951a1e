"""An experiment that has passed the confound guard, and is held to its lock."""

from abtest.locking.confounds import refuse_confounds
from abtest.locking.lock import Lock, read_lock
from abtest.locking.resolve import Resolved, complete, refuse_drift, resolve, without_completion
from abtest.locking.resuming import refuse_changed_run
from abtest.progress import Progress
from abtest.spec.file import ExperimentFile


def checked(file: ExperimentFile, progress: Progress, resumed: Lock | None = None) -> Resolved:
    """As far as that goes with no weights and no package index."""
    earlier = _earlier(file, resumed)
    resolved = resolve(file, earlier, progress)
    if earlier:
        _hold_to(without_completion(earlier), resolved, is_a_run=resumed is not None)
    refuse_confounds(resolved.lock, file.at)
    return resolved


def pinned(file: ExperimentFile, resumed: Lock | None, progress: Progress) -> Resolved:
    earlier = _earlier(file, resumed)
    resolved = complete(checked(file, progress, resumed), earlier, progress)
    if earlier:
        _hold_to(earlier, resolved, is_a_run=resumed is not None)
    return resolved


def _earlier(file: ExperimentFile, resumed: Lock | None) -> Lock | None:
    return resumed or (read_lock(file.lock_path) if file.lock_path.exists() else None)


def _hold_to(earlier: Lock, resolved: Resolved, *, is_a_run: bool) -> None:
    if is_a_run:
        refuse_changed_run(earlier, resolved.lock)
    else:
        path = resolved.file.path
        way_out = f"If that is intended, run: abtest lock {path}"
        refuse_drift(earlier, resolved.lock, path.with_suffix(".lock").name, way_out)
