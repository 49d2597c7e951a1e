"""The raw facts of a run. Judgments are derived from them, so a better judge can re-read an old run."""

from typing import Literal

import msgspec

from abtest.locking.observed import Observed
from abtest.runtimes.wire import Completion


class Trial(msgspec.Struct, omit_defaults=True, kw_only=True, gc=False):
    arm: str
    load: str
    index: int
    """Its place in the planned order. The same load and index on two arms make a pair."""
    case: str
    seed: int
    server: int
    """The `id` of the server that answered."""
    order: int
    """Its place among all requests sent to that server."""
    sent: float
    """Unix time."""
    seconds: float
    in_flight: int
    """When it was sent, itself included."""
    completion: Completion | None = None
    """The first attempt at the first turn."""
    later: list[Completion] = []
    """Retries and later turns, in order."""
    error: str | None = None


class Server(msgspec.Struct, omit_defaults=True, kw_only=True):
    """One start of one server, or one connection to an endpoint. Written again whenever it changes."""

    id: int
    arm: str
    launch: int
    replica: int
    status: Literal["starting", "serving", "finished", "load_failed", "died", "lost", "refused", "interrupted"]
    """`died` is the server's own failure, and `lost` that of the actor or node under it."""
    started: float
    ready: float | None = None
    ended: float | None = None
    nodes: list[str] = []
    command: list[str] = []
    observed: Observed | None = None
    cause: str | None = None
    log_tail: str | None = None
    notes: list[str] = []

    @property
    def refused(self) -> bool:
        """The confound guard turned it away before it served any trial."""
        return self.status == "refused"
