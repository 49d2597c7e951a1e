"""Keep MLflow up to date during a run, without ever making the run wait for it."""

import contextlib
import time
from collections.abc import Callable
from threading import Event, Thread

from abtest.analysis.summary import Summary
from abtest.progress import Progress
from abtest.records.folder import RunFolder
from abtest.reporting.publish import Publisher, Status, save_summary
from abtest.reporting.remote import HEARTBEAT_SECONDS
from abtest.reporting.store import TrackingError

_INTERVAL_SECONDS = 10
_RESTS_PER_UPLOAD = 10


class Mirror:
    def __init__(self, run: RunFolder, progress: Progress, patience: float = 0) -> None:
        """With `patience`, MLflow is the only lasting copy: it is needed at the start, and awaited at the end."""
        self._run, self._progress, self._patience = run, progress, patience
        self._publisher = Publisher(run)
        self._thread: Thread | None = None
        self._closed = Event()
        self._due = 0.0
        self._failure: Exception | None = None

    def open(self, summary: Summary) -> None:
        self._publish(summary, "RUNNING")
        if self._failure and self._patience:
            self._patience = 0
            raise self._failure
        if tracking := summary.mlflow:
            self._progress.say(f"MLflow run {tracking.run_id} at {tracking.link or tracking.uri}")
        Thread(target=self._beat, daemon=True).start()

    def update(self, summarize: Callable[[], Summary]) -> None:
        if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
            self._thread = Thread(target=self._publish, args=(summarize(), "RUNNING"), daemon=True)
            self._thread.start()

    def close(self, summary: Summary, status: Status) -> None:
        deadline = time.monotonic() + (self._patience if status != "KILLED" else 0)
        try:
            if self._thread:
                self._thread.join()
            self._publish(summary, status)
            while self._failure and time.monotonic() < deadline:
                time.sleep(_INTERVAL_SECONDS)
                self._publish(summary, status)
        finally:
            self._closed.set()
        if self._failure:
            summary.mlflow = None
            summary.notes.append(f"MLflow is not up to date. To publish: abtest report {self._run.path}")
        save_summary(self._run, summary)
        if self._failure and self._patience and status != "KILLED":
            raise self._failure

    def _beat(self) -> None:
        while not self._closed.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(TrackingError):
                self._publisher.beat()

    def _publish(self, summary: Summary, status: Status) -> None:
        began = time.monotonic()
        try:
            self._publisher.publish(summary, status)
            self._failure = None
        except (TrackingError, OSError) as error:
            if not self._failure:
                self._progress.say(f"cannot publish for now; the records are kept: {error}")
            self._failure = error
        # The records are uploaded whole, so as they grow that is done less often.
        rest = 0 if self._failure else min(_RESTS_PER_UPLOAD * (time.monotonic() - began), 600)
        self._due = time.monotonic() + max(_INTERVAL_SECONDS, rest)
