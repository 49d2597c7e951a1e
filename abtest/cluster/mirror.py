"""Keep the report and MLflow up to date during a run, without ever making the run wait for them."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from threading import Event, Thread

from abtest.analysis.failures import Exhibit
from abtest.analysis.summary import Summary
from abtest.analysis.tally import Tally
from abtest.progress import Progress
from abtest.records.folder import RunFolder
from abtest.reporting.files import save_report, save_summary
from abtest.reporting.terminal import dashboard_line
from abtest.reporting.tracking.abandoned import watched
from abtest.reporting.tracking.publish import Publisher, Status
from abtest.reporting.tracking.remote import HEARTBEAT_SECONDS
from abtest.reporting.tracking.store import TrackingError

_INTERVAL_SECONDS = 10
_FIRST_REPORT_SECONDS = 60
_LONGEST_REST_SECONDS = 600


def _due_again(cpu_seconds: float, seconds: float = 0) -> float:
    """As a run grows its jobs take longer, and so are done less often."""
    return time.monotonic() + min(max(_INTERVAL_SECONDS, 200 * cpu_seconds, 10 * seconds), _LONGEST_REST_SECONDS)


class Mirror:
    def __init__(self, run: RunFolder, tally: Tally, progress: Progress, patience: float = 0) -> None:
        """With `patience`, MLflow is the only lasting copy: it is needed at the start, and awaited at the end."""
        self._run, self._tally, self._progress, self._patience = run, tally, progress, patience
        self._publisher = Publisher(run, tally)
        self._thread: Thread | None = None
        self._due, self._report_due = 0.0, time.monotonic() + _FIRST_REPORT_SECONDS
        self._failure: Exception | None = None

    @contextlib.contextmanager
    def alive(self) -> Iterator[None]:
        """Meanwhile MLflow can tell that this writer lives, and hears of it if it is killed."""
        ended = Event()

        def beat() -> None:
            while not ended.wait(HEARTBEAT_SECONDS):
                with contextlib.suppress(TrackingError):
                    self._publisher.beat()

        Thread(target=beat, daemon=True).start()
        try:
            with watched(self._publisher.writer):
                yield
        finally:
            ended.set()

    def open(self, summary: Summary) -> None:
        self._publish(summary, "RUNNING")
        if self._failure and self._patience:
            self._patience = 0
            raise self._failure
        if summary.mlflow:
            self._progress.say(dashboard_line(summary.mlflow))
        self._due = _due_again(0)  # the first time is slow for reasons that do not last

    def update(self, summarize: Callable[[], Summary]) -> None:
        if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
            self._thread = Thread(target=self._update, args=(summarize(),), daemon=True)
            self._thread.start()

    def close(self, summary: Summary, status: Status) -> None:
        deadline = time.monotonic() + (self._patience if status != "KILLED" else 0)
        if self._thread:
            self._thread.join()
        failures = self._report(summary)
        self._publish(summary, status, failures)
        while self._failure and time.monotonic() < deadline:
            time.sleep(_INTERVAL_SECONDS)
            self._publish(summary, status, failures)
        if self._failure:
            summary.mlflow = None
            summary.notes.append(f"MLflow is not up to date. To publish: abtest report {self._run.path}")
        save_summary(self._run, summary)
        if self._failure and self._patience and status != "KILLED":
            raise self._failure

    def _update(self, summary: Summary) -> None:
        self._publish(summary, "RUNNING", self._report(summary) if time.monotonic() >= self._report_due else ())

    def _report(self, summary: Summary) -> Sequence[Exhibit]:
        began = time.thread_time()
        try:
            return save_report(self._run, self._tally, summary)
        except OSError as error:  # MLflow may still have room
            self._progress.say(f"cannot write the report: {error.strerror}")
            return ()
        finally:
            self._report_due = _due_again(time.thread_time() - began)

    def _publish(self, summary: Summary, status: Status, failures: Sequence[Exhibit] = ()) -> None:
        try:
            summary.mlflow = self._publisher.open()
            cpu, clock = time.thread_time(), time.monotonic()
            save_summary(self._run, summary)
            self._publisher.publish(summary, status, failures)
            self._failure, self._due = None, _due_again(time.thread_time() - cpu, time.monotonic() - clock)
        except (TrackingError, OSError) as error:
            if not self._failure:
                self._progress.say(f"cannot publish for now; the records are kept: {error}")
            self._failure, self._due = error, _due_again(0)
