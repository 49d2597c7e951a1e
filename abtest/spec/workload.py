"""Where cases come from."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from abtest.spec.section import AnyCase, Count, Section, problem_at, suggestion

Level = str | int | bool

_OPTIONS = {
    "requests": {"turns"},
    "coding-agent": {"size", "turns", "axes", "duplicate_metadata"},
    "grounding": {"size", "turns", "axes", "cases"},
    "syntax": {"size", "turns", "axes", "context"},
    "echo": {"size", "turns", "axes"},
}


class Workload(Section):
    requests: str | None = None
    """A file of requests, relative to the experiment file."""
    suite: Annotated[Literal["coding-agent", "grounding", "syntax", "echo"], AnyCase] | None = None
    size: Annotated[Literal["small", "full"], AnyCase] = "full"
    """`small` has short prompts with an example call, for a small model on a CPU."""
    axes: dict[str, list[Level] | None] = {}
    """Which of the suite's axes to use, and optionally which of their levels."""
    turns: Annotated[Count, Field(le=20)] | None = None
    """Above one, a trial is an episode of up to this many turns. By default one, and one more for each step."""
    cases: Annotated[Count, Field(le=1000)] | None = None
    """grounding: for each combination of levels."""
    context: Annotated[Count, Field(le=2**20)] | None = None
    """syntax: add prompts of up to this many tokens."""
    duplicate_metadata: bool = False
    """coding-agent: send the permissions and environment twice, as some clients do."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not isinstance(axes := value.get("axes"), str | list | dict):
            return value
        if not isinstance(axes, dict):
            axes = dict.fromkeys(map(str, [axes] if isinstance(axes, str) else axes))
        return value | {"axes": {name: on if isinstance(on, list | None) else [on] for name, on in axes.items()}}

    @model_validator(mode="after")
    def _options_suit_the_source(self) -> Self:
        if (self.requests is None) == (self.suite is None):
            raise ValueError("give either requests or suite")
        source = self.suite or "requests"
        for key in sorted(self.model_fields_set - _OPTIONS[source] - {"requests", "suite"}):
            raise problem_at(key, f"{source} has no such option\n  {suggestion(key, sorted(_OPTIONS[source]))}")
        return self
