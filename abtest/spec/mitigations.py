"""Defences against bad calls. They are set for each arm, so they are tested like anything else."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from abtest.spec.section import AnyCase, Integer, Section


def _switch(on: object, off: object) -> BeforeValidator:
    return BeforeValidator(lambda value: on if value is True else off if value is False else value)


class Mitigations(Section):
    footer: Annotated[Literal["names", "example"] | None, AnyCase, _switch("names", None)] = None
    """After the tools, their exact names, with or without an example call."""
    manifest: bool = False
    """A compact list of the tools, just before the user's last message."""
    strip_history: bool = False
    """Leave invalid calls, and their results, out of the history."""
    force_tool: bool | str = False
    """When the user spoke last, begin the call for the model: to any tool, or to the one named."""
    constrain: bool = False
    """Decode under a grammar of the offered tools."""
    aliases: bool | dict[str, str | None] = False
    """Rename invented tools and parameters, by common synonyms or by this table. null drops a parameter."""
    retry: Annotated[Integer, Field(ge=0, le=10), _switch(1, 0)] = 0
    """Answer a call that cannot be run with a corrective error, this many times."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        """A name, or a list of names and mappings."""
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str | dict) for item in items):
            return value
        return {key: on for item in items for key, on in ({item: True} if isinstance(item, str) else item).items()}

    @property
    def repairs(self) -> bool:
        """Whether what the client gets can be better than the model's first attempt."""
        return bool(self.retry or self.aliases)
