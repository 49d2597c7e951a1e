"""Progress on standard error: live bars on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from abtest.errors import AbtestError
from abtest.progress import Progress
from abtest.text import printable

RECORDS_KEPT = "interrupted. Whatever was collected is kept."

_LINE_SECONDS = 15
_SAMPLE_TRIALS = 32


@dataclass
class _Pace:
    """An arm's speed since its first trial of this run."""

    done: int
    since: float | None = None

    def describe(self, done: int, planned: int | None, validity: float | None) -> str:
        text = f"{done:,}{f'/{planned:,}' if planned else ''} trials" + (
            "" if validity is None else f", {validity:.1%} valid"
        )
        if self.since is None and done > self.done:
            self.done, self.since = done, time.monotonic()
        # The first replies come in a bunch, or after a cold prefill, and say little about the pace.
        if self.since is None or not planned or done == planned or done - self.done < min(_SAMPLE_TRIALS, planned / 10):
            return text
        left = round((planned - done) * (time.monotonic() - self.since) / (done - self.done))
        return f"{text}, about {left // 3600}:{left // 60 % 60:02}:{left % 60:02} left"


class _Lines(Progress):
    def __init__(self) -> None:
        self._paces: dict[str, _Pace] = {}
        self._printed: dict[str, float] = {}

    def say(self, message: str) -> None:
        print(printable(message), file=sys.stderr, flush=True)

    def count(self, arm: str, done: int, planned: int | None, validity: float | None) -> None:
        self.show(arm, done, planned, self._paces.setdefault(arm, _Pace(done)).describe(done, planned, validity))

    def show(self, arm: str, done: int, planned: int | None, text: str) -> None:
        waited = time.monotonic() - self._printed.setdefault(arm, time.monotonic())
        if done == planned or (waited > _LINE_SECONDS and done):
            self._printed[arm] = time.monotonic()
            self.say(f"{arm}: {text}")


class _Bars(_Lines):
    def __init__(self) -> None:
        from rich import console, progress

        super().__init__()
        self.bars = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[text]}"),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            redirect_stdout=False,
            refresh_per_second=2,
            transient=True,
        )
        self._tasks: dict[str, progress.TaskID] = {}

    def say(self, message: str) -> None:
        self.bars.console.out(printable(message), highlight=False)

    def show(self, arm: str, done: int, planned: int | None, text: str) -> None:
        if arm not in self._tasks:
            self._tasks[arm] = self.bars.add_task(arm, text=text)
        self.bars.update(self._tasks[arm], completed=done, total=planned, text=text)


@contextmanager
def display(if_interrupted: str = "interrupted") -> Iterator[Progress]:
    try:
        if sys.stderr.isatty():
            progress = _Bars()
            with progress.bars:
                yield progress
        else:
            yield _Lines()
    except KeyboardInterrupt:
        raise AbtestError(if_interrupted) from None
