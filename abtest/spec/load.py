"""A load: the traffic shape under which trials run."""

from typing import Annotated, Any

from pydantic import Field

from abtest.spec.section import Count, Name, Section

MAX_TRIALS = 10_000_000
Trials = Annotated[Count, Field(le=MAX_TRIALS)]


class Load(Section):
    concurrency: Annotated[Count, Field(le=8192)]
    """Requests in flight on each server."""
    trials: Trials | None = None
    """For each arm. By default the experiment's `trials`."""
    name: Name | None = None
    """By default the concurrency."""
    independent_after: Count | None = None
    """The longest burst of failures that the interval allows for. By default the concurrency."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"concurrency": value}

    @property
    def label(self) -> str:
        return self.name or str(self.concurrency)
