"""Measure the load that is really delivered."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from abtest.records.trial import Delivery
from abtest.runtimes.engine import Gauges


class Meter:
    """The steady phase runs from when the set concurrency is first reached until the last request is sent."""

    def __init__(self, load: str, concurrency: int) -> None:
        self.delivery = Delivery(load=load)
        self.in_flight = 0
        self._concurrency = concurrency
        self._began = self._changed = time.monotonic()
        self._cpu_began = time.thread_time()
        self._request_seconds = self._seconds_full = 0.0
        self._steady_from: float | None = None
        self._samples: list[Gauges] = []

    @contextmanager
    def request(self) -> Iterator[None]:
        self._move(+1)
        if self._steady_from is None and self.in_flight >= self._concurrency:
            self._steady_from = self._changed
        if self._steady_from is not None and self._changed > self._steady_from:
            self.delivery.steady_seconds = self._changed - self._steady_from
            self.delivery.held = self._seconds_full / self.delivery.steady_seconds
        try:
            yield
        finally:
            self._move(-1)

    def request_seconds(self) -> float:
        """Requests in flight, summed over time. Its rise over a stretch gives their mean."""
        self._move(0)
        return self._request_seconds

    def sample(self, gauges: Gauges) -> None:
        self._samples.append(gauges)

    def close(self) -> Delivery:
        delivery, samples = self.delivery, self._samples
        delivery.seconds = max(time.monotonic() - self._began, 1e-9)
        delivery.mean_in_flight = self.request_seconds() / delivery.seconds
        delivery.client_busy = (time.thread_time() - self._cpu_began) / delivery.seconds
        if samples:
            delivery.server_most_running = max(sample.running for sample in samples)
            # The first and the last sample are taken while the server is idle.
            during = samples[1:-1] or samples
            delivery.server_running = sum(sample.running for sample in during) / len(during)
            delivery.server_waiting = sum(sample.waiting for sample in during) / len(during)
            if samples[-1].preemptions is not None:
                delivery.preemptions = samples[-1].preemptions - (samples[0].preemptions or 0)
        return delivery

    def _move(self, change: int) -> None:
        now = time.monotonic()
        self._request_seconds += self.in_flight * (now - self._changed)
        self._seconds_full += (self.in_flight >= self._concurrency) * (now - self._changed)
        self.in_flight, self._changed = self.in_flight + change, now
        self.delivery.most_in_flight = max(self.delivery.most_in_flight, self.in_flight)
