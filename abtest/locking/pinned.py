"""An experiment that has passed the confound guard, and is held to its lock."""

from abtest.locking.confounds import refuse_confounds
from abtest.locking.lock import Lock, read_lock
from abtest.locking.resolve import Resolved, complete, refuse_drift, resolve, without_completion
from abtest.progress import Progress
from abtest.spec.file import ExperimentFile


def checked(file: ExperimentFile, progress: Progress, resumed: Lock | None = None) -> Resolved:
    """As far as that goes with no weights and no package index."""
    earlier = _earlier(file, resumed)
    resolved = resolve(file, earlier, progress)
    if earlier:
        refuse_drift(without_completion(earlier), resolved.lock, *_wording(file, resumed))
    refuse_confounds(resolved.lock, file.at)
    return resolved


def pinned(file: ExperimentFile, resumed: Lock | None, progress: Progress) -> Resolved:
    earlier = _earlier(file, resumed)
    resolved = complete(checked(file, progress, resumed), earlier, progress)
    if earlier:
        refuse_drift(earlier, resolved.lock, *_wording(file, resumed))
    return resolved


def _earlier(file: ExperimentFile, resumed: Lock | None) -> Lock | None:
    return resumed or (read_lock(file.lock_path) if file.lock_path.exists() else None)


def _wording(file: ExperimentFile, resumed: Lock | None) -> tuple[str, str]:
    if resumed:
        return "the run that it would resume", "Undo that, or give --out a new folder."
    return file.path.with_suffix(".lock").name, f"If that is intended, run: abtest lock {file.path}"
