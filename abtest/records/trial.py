"""The raw facts of a run. Judgments are derived from them, so a better judge can re-read an old run."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from abtest.errors import InputError
from abtest.locking.lock import Lock
from abtest.locking.observed import Observed
from abtest.runtimes.wire import Amount, Completion

_Small = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class TrialKey(msgspec.Struct, frozen=True, gc=False):
    arm: str
    load: str
    index: int


class Trial(msgspec.Struct, omit_defaults=True, kw_only=True, gc=False):
    arm: str
    load: str
    index: int
    """Its place in the planned order. The same load and index on two arms make a pair."""
    case: str
    seed: _Small
    server: _Small
    """The `id` of the server that answered."""
    order: _Small
    """Its place among all requests sent to that server."""
    sent: Amount
    """Unix time."""
    seconds: Amount
    in_flight: _Small
    """When it was sent, itself included."""
    mean_in_flight: Amount = 0
    """While it ran."""
    completion: Completion | None = None
    """The first attempt at the first turn."""
    later: list[Completion] = []
    """Retries and later turns, in order."""
    error: str | None = None

    @property
    def id(self) -> str:
        return trial_id(self.arm, self.load, self.index)

    @property
    def completions(self) -> list[Completion]:
        return [self.completion, *self.later] if self.completion else []

    @property
    def output_tokens(self) -> int:
        return sum([len(completion.ids or ()) for completion in self.completions])


class Delivery(msgspec.Struct, omit_defaults=True, kw_only=True):
    """How one load really went on one server."""

    load: str
    seconds: Amount = 0
    steady_seconds: Amount = 0
    held: Amount | None = None
    """The share of the steady phase with the set number of requests in flight."""
    mean_in_flight: Amount = 0
    most_in_flight: _Small = 0
    client_busy: Amount = 0
    held_back: int = 0
    """Poisson arrivals that found the cap reached."""
    cancelled: int = 0
    background: int = 0
    extra_failures: int = 0
    extra_failure: str | None = None
    server_running: float | None = None
    server_most_running: int | None = None
    server_waiting: float | None = None
    preemptions: int | None = None
    ran_out_of_time: bool = False


class Server(msgspec.Struct, kw_only=True):
    """One start of one server, or one connection to an endpoint. Written again whenever it changes."""

    id: int
    arm: str
    launch: int = 0
    replica: int = 0
    loads: list[str] = []
    status: Literal["starting", "serving", "finished", "load_failed", "died", "lost", "refused", "interrupted"] = (
        "starting"
    )
    """`died` is the server's own failure, and `lost` that of the actor or node under it."""
    host: int | None = None
    """The `id` of the server whose process this one shares."""
    gpus: _Small = 0
    started: Amount = 0
    """When its GPUs were taken."""
    launched: Amount | None = None
    ready: Amount | None = None
    ended: Amount | None = None
    nodes: list[str] = []
    command: list[str] = []
    observed: Observed | None = None
    deliveries: list[Delivery] = []
    cause: str | None = None
    log_tail: str | None = None
    notes: list[str] = []

    @property
    def refused(self) -> bool:
        """The confound guard turned it away before it served any trial."""
        return self.status == "refused"


def ran_out_of_time(servers: Iterable[Server], arm: str, load: str) -> set[int]:
    """The replicas on which a soak by time has run to its end."""
    return {s.replica for s in servers if s.arm == arm for d in s.deliveries if d.load == load and d.ran_out_of_time}


def trial_id(arm: str, load: str, index: int) -> str:
    return f"{arm}/{load}/{index}"


def parse_trial_id(text: str, lock: Lock) -> tuple[str, str, int]:
    arm, load, index = [*text.split("/", 2), "", ""][:3]
    if arm not in lock.arms or load not in lock.loads or not index.isdecimal() or int(index) >= lock.loads[load].trials:
        example = trial_id(lock.baseline, next(iter(lock.main_loads)), 0)
        raise InputError(f'the run has no trial "{text}"\n  A trial is ARM/LOAD/INDEX, such as {example}.')
    return arm, load, int(index)
