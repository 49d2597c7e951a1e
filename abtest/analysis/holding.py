"""What became of the time for which servers held their GPUs."""

from collections.abc import Sequence

from abtest.analysis.summary import Holding
from abtest.records.trial import Server


def holding(servers: Sequence[Server]) -> Holding | None:
    """A server whose driver was killed has no end on record, and one that is shared counts for its first arm."""
    found = Holding()
    for server in servers:
        if server.ended is None or not server.command or server.host is not None:
            continue
        load = (server.ready or server.ended) - (server.launched or server.started)
        generate = sum(delivery.seconds for delivery in server.deliveries)
        found.launches += 1
        found.load += load
        found.generate += generate
        found.idle += max(0, server.ended - server.started - load - generate)
        found.gpu_hours += server.gpus * (server.ended - server.started) / 3600
    return found if found.launches else None
