"""Keep MLflow up to date during a run, without ever making the run wait for it."""

import time
from collections.abc import Callable
from threading import Thread

from abtest.analysis.summary import Summary
from abtest.progress import Progress
from abtest.records.folder import RunFolder
from abtest.reporting.publish import Publisher, Status, save_summary
from abtest.reporting.store import TrackingError

_INTERVAL_SECONDS = 20
_RESTS_PER_UPLOAD = 10


class Mirror:
    def __init__(self, run: RunFolder, progress: Progress) -> None:
        self._run, self._progress = run, progress
        self._publisher = Publisher(run)
        self._thread: Thread | None = None
        self._due = 0.0
        self._reachable = True

    def open(self, summary: Summary) -> None:
        self._publish(summary, "RUNNING")
        if tracking := summary.mlflow:
            self._progress.say(f"MLflow run {tracking.run_id} at {tracking.link or tracking.uri}")

    def update(self, summarize: Callable[[], Summary]) -> None:
        if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
            self._thread = Thread(target=self._publish, args=(summarize(), "RUNNING"), daemon=True)
            self._thread.start()

    def close(self, summary: Summary, status: Status) -> None:
        if self._thread:
            self._thread.join()
        self._publish(summary, status)
        if not self._reachable:
            summary.mlflow = None
            summary.notes.append(f"MLflow is not up to date. To publish: abtest report {self._run.path}")
        save_summary(self._run, summary)

    def _publish(self, summary: Summary, status: Status) -> None:
        began = time.monotonic()
        try:
            self._publisher.publish(summary, status)
            self._reachable = True
        except (TrackingError, OSError) as error:
            if self._reachable:
                self._progress.say(f"cannot publish, but the run goes on: {error}")
            self._reachable = False
        # The records are uploaded whole, so as they grow that is done less often.
        rest = _RESTS_PER_UPLOAD * (time.monotonic() - began) if self._reachable else 0
        self._due = time.monotonic() + max(_INTERVAL_SECONDS, rest)
