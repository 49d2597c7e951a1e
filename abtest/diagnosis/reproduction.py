"""What `abtest reproduce` found."""

from typing import Literal

import msgspec

from abtest.diagnosis.decisions import Counts

Trigger = Literal["concurrency", "arrivals", "cache_hit", "abort", "long_prefill", "request_count", "cross_talk"]


class Attempt(msgspec.Struct):
    traffic: str
    counts: Counts
    fails: bool


class Reproduction(msgspec.Struct, kw_only=True):
    answer: str = ""
    arm: str
    load: str
    trial: str
    """The recorded failure that it started from."""
    reproduced: bool = False
    fails_alone: bool = False
    """The failure needs no load."""
    triggers: list[Trigger] = []
    least_concurrency: int | None = None
    after_requests: int | None = None
    """How many requests a fresh server took before it failed, where that is a trigger."""
    lasting: bool = False
    """Once it has happened, serial requests fail too."""
    cases: list[str] = []
    """The smallest set of requests that still failed."""
    recorded: Counts
    """In the run, around the failure."""
    alone: Counts = Counts()
    """The recorded failures, sent again by themselves."""
    control: Counts = Counts()
    """The same cases with new seeds, one at a time and with a cold cache."""
    under_load: Counts = Counts()
    rate_at_most: float | None = None
    """If it did not reproduce: a 95% bound on the failure rate under the replayed load."""
    flags_that_matter: list[str] | None = None
    attempts: list[Attempt] = []
    requests: int = 0
    launches: int = 0
    stopped_early: str | None = None
    """Why it may not be the least."""
    bundle: str | None = None


def describe(found: Reproduction) -> str:
    if not found.reproduced:
        bound = "" if found.rate_at_most is None else f", so the rate is at most {found.rate_at_most:.1%} (95%)"
        text = f"Did not reproduce: {found.under_load} failed under the replayed load{bound}."
    elif found.fails_alone:
        text = (
            f"It fails without load: {found.alone} recorded failures came again when sent alone, "
            f"and {found.control} new requests failed."
        )
    else:
        reasons = {
            "concurrency": f"{found.least_concurrency} or more requests in flight",
            "arrivals": "requests that arrive as they did in the run",
            "cache_hit": "a hit in the prefix cache",
            "abort": "a cancelled request",
            "long_prefill": "a long prefill beside it",
            "request_count": f"a server that has taken about {found.after_requests} requests",
        }
        needs = " and ".join(reasons[trigger] for trigger in found.triggers if trigger in reasons)
        text = f"Reproduced: it needs {needs}." if needs else "Reproduced."
        text += f" {found.under_load} failed, against {found.control} alone."
        text += " Values from one request turn up in another." * ("cross_talk" in found.triggers)
        text += " The damage outlasts the load." * found.lasting
    if found.flags_that_matter is not None:
        text += f" Changes that stop it: {'; '.join(found.flags_that_matter) or 'none of those tried'}."
    return text + (f" The search stopped early: {found.stopped_early}." if found.stopped_early else "")
