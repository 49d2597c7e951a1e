"""A load: the traffic shape under which trials run."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from abtest.spec.section import AnyCase, Count, Integer, Name, Number, Section, problem_at

MAX_TRIALS = 10_000_000
Trials = Annotated[Count, Field(le=MAX_TRIALS)]
InFlight = Annotated[Count, Field(le=8192)]

DEFAULT_CHECK = 24
_POISSON_CAP = 64


def _seconds(text: str) -> float | None:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h)", text.lower())
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2][0]] if match else None


def _count_or_time(value: Any) -> Any:
    if (type(value) is int and 0 < value <= MAX_TRIALS) or (isinstance(value, str) and _seconds(value)):
        return value
    raise ValueError("expected a number of trials, or a time such as 90s, 15m or 2h")


class Background(Section):
    prompt_tokens: Annotated[Count, Field(le=2**20)]
    """Each prompt is new, so that it is prefilled whole."""
    concurrency: Annotated[Count, Field(le=64)] = 1

    @classmethod
    def expand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"prompt_tokens": value}


class Load(Section):
    concurrency: InFlight | None = None
    """Requests in flight on each server. With `rate`, the most."""
    sweep: Annotated[list[InFlight], Field(min_length=1, max_length=32)] | None = None
    """One load for each of these concurrencies."""
    burst: InFlight | None = None
    """This many copies of one prompt at once, and the next burst when all have ended."""
    rate: Annotated[Number, Field(gt=0, le=10_000)] | None = None
    """Poisson arrivals, in requests a second."""
    trials: Trials | None = None
    """For each arm. By default the experiment's `trials`."""
    soak: Annotated[int | str, BeforeValidator(_count_or_time)] | None = None
    """A count of trials or a time such as 15m, which is run to its end."""
    cache: Annotated[Literal["cold", "warm"], AnyCase] | None = None
    """No request may hit the prefix cache, or every prompt is in it beforehand."""
    background: Background | None = None
    """Long prefills beside the trials."""
    cancel: Annotated[Number, Field(ge=0, le=0.9)] = 0
    """The share of requests that are extra, and are cancelled in mid-stream."""
    check: (
        Annotated[
            Integer,
            Field(ge=0, le=10_000),
            BeforeValidator(lambda on: on * DEFAULT_CHECK if isinstance(on, bool) else on),
        ]
        | None
    ) = None
    """Serial trials on the same server, before and after the load."""
    name: Name | None = None
    """By default it is made from the shape."""
    independent_after: Trials | None = None
    """The longest burst of failures that the interval allows for. By default the concurrency."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"concurrency": value}

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        shapes = [self.sweep, self.burst, self.rate or self.concurrency]
        if sum(shape is not None for shape in shapes) != 1:
            raise ValueError("give one of concurrency, sweep, burst or rate")
        if isinstance(self.soak, int) and self.trials:
            raise problem_at("soak", "is itself the number of trials")
        return self

    @property
    def in_flight(self) -> int:
        return self.concurrency or self.burst or _POISSON_CAP

    @property
    def seconds(self) -> float | None:
        return _seconds(self.soak) if isinstance(self.soak, str) else None

    @property
    def label(self) -> str:
        shape = f"burst-{self.burst}" if self.burst else f"rate-{self.rate:g}" if self.rate else str(self.concurrency)
        features = [
            self.cache,
            "background" * bool(self.background),
            "cancel" * bool(self.cancel),
            "soak" * bool(self.soak),
        ]
        return self.name or "-".join(filter(None, [shape, *features]))

    def singly(self) -> list["Load"]:
        if self.sweep is None:
            return [self]
        return [
            self.model_copy(update={"sweep": None, "concurrency": count, "name": self.name and f"{self.name}-{count}"})
            for count in self.sweep
        ]
