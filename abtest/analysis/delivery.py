"""Whether a load was delivered, and how fast it was served."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from abtest.analysis.summary import Bin, Served
from abtest.analysis.tally import Tally
from abtest.analysis.verdict import PENDING
from abtest.locking.lock import LoadPin
from abtest.records.trial import Delivery, Server

_FULL = 0.9
_BUSY_CLIENT = 0.7
# Shorter loads are mostly the cost of opening connections.
_SHORTEST_JUDGED_SECONDS = 1.0
_BINS = 10


def busy_seconds(rows: NDArray[Any]) -> float:
    """By Little's law: each request has its share of the server for as long as it runs."""
    return float(np.sum(rows["seconds"] / np.maximum(rows["in_flight"], 1)))


def with_unfinished_loads(tally: Tally, servers: Sequence[Server]) -> Iterator[Server]:
    """A load is measured when it ends. One that is going on, or was cut short, is worked out from its trials."""
    for server in servers:
        estimated = []
        for load in (tally.lock.loads.keys() & server.loads) - {found.load for found in server.deliveries}:
            host = server.id if server.host is None else server.host
            sharing = (other for other in servers if host in (other.id, other.host))
            tables = ((tally.tables[other.arm, load], other.id) for other in sharing)
            rows = np.concatenate(
                [table[(table["server"] == id) & (table["first"] != PENDING)] for table, id in tables]
            )
            if seconds := busy_seconds(rows):
                mean, most = float(rows["seconds"].sum()) / seconds, round(float(rows["in_flight"].max()))
                estimated.append(Delivery(load=load, seconds=seconds, mean_in_flight=mean, most_in_flight=most))
        yield replace(server, deliveries=server.deliveries + estimated)


def served(load: LoadPin, rows: NDArray[Any], deliveries: Sequence[Delivery]) -> Served:
    """`rows` are the load's completed trials."""
    seconds = sum(delivery.seconds for delivery in deliveries)

    def mean(field: str, weight: str = "seconds") -> float | None:
        known = [(getattr(d, field), getattr(d, weight)) for d in deliveries if getattr(d, field) is not None]
        total = sum(weight for _, weight in known)
        return sum(value * weight for value, weight in known) / total if total else None

    preemptions = [delivery.preemptions for delivery in deliveries if delivery.preemptions is not None]
    running = [delivery.server_most_running for delivery in deliveries if delivery.server_most_running is not None]
    cached = rows["cached_tokens"][rows["cached_tokens"] >= 0]
    found = Served(
        held=mean("held", "steady_seconds") if load.shape == "fixed" else None,
        mean_in_flight=mean("mean_in_flight"),
        most_in_flight=max((delivery.most_in_flight for delivery in deliveries), default=0),
        trials_at_full_load=int(np.sum(rows["in_flight"] >= _FULL * load.concurrency))
        if load.shape == "fixed"
        else None,
        server_running=mean("server_running"),
        server_most_running=max(running, default=None),
        server_waiting=mean("server_waiting"),
        preemptions=sum(preemptions) if preemptions else None,
        cache_hit_share=float(np.mean(cached > 0)) if len(cached) else None,
        cancelled=sum(delivery.cancelled for delivery in deliveries),
        background=sum(delivery.background for delivery in deliveries),
        latency=_percentiles(rows["seconds"]),
        first_token=_percentiles(rows["first_token"][rows["first_token"] > 0]),
        trials_per_second=len(rows) / seconds if seconds else None,
        tokens_per_second=float(rows["tokens"].sum()) / seconds if seconds else None,
    )
    held_back, busy = sum(delivery.held_back for delivery in deliveries), mean("client_busy") or 0
    if seconds > _SHORTEST_JUDGED_SECONDS and busy > _BUSY_CLIENT:
        found.limits.append(f"the client was the limit: it was busy {busy:.0%} of the time")
    if running and max(running) < _FULL * found.most_in_flight and (found.server_waiting or 0) >= 1:
        found.limits.append(f"the server's own cap was the limit: it ran at most {max(running)} requests at once")
    if found.trials_at_full_load is not None and found.trials_at_full_load < 0.8 * len(rows):
        found.limits.append(f"only {found.trials_at_full_load} of {len(rows)} trials ran at full load")
    if held_back:
        found.limits.append(f"{held_back} arrivals had to wait, with {load.concurrency} requests in flight")
    if load.cache == "cold" and found.cache_hit_share:
        found.limits.append(f"the cache was not cold: {found.cache_hit_share:.0%} of trials hit it")
    if load.cache == "warm" and found.cache_hit_share is not None and found.cache_hit_share < _FULL:
        found.limits.append(f"the cache was not warm: only {found.cache_hit_share:.0%} of trials hit it")
    if load.cache and found.cache_hit_share is None:
        found.limits.append(f"the server reports no cache hits, so the cache is not known to be {load.cache}")
    if failed := [delivery for delivery in deliveries if delivery.extra_failures]:
        count = sum(delivery.extra_failures for delivery in failed)
        found.limits.append(f"{count} background or to-be-cancelled requests failed: {failed[-1].extra_failure}")
    return found


def _percentiles(values: NDArray[Any]) -> dict[str, float]:
    return {f"p{share}": round(float(np.percentile(values, share)), 4) for share in (50, 95, 99) if len(values)}


def binned(values: NDArray[Any], valid: NDArray[np.bool_]) -> list[Bin]:
    """Validity over about equally full ranges of some measure."""
    if not len(values):
        return []
    edges = np.unique(np.quantile(values, np.linspace(0, 1, _BINS, endpoint=False), method="lower"))
    numbers = np.searchsorted(edges, values, side="right") - 1
    return [
        Bin(int(edge), int(values[numbers == n].max()), int(np.sum(numbers == n)), int(valid[numbers == n].sum()))
        for n, edge in enumerate(edges)
    ]
