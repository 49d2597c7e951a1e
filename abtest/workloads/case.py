"""A case: one conversation with its tools and what is expected of the reply."""

import msgspec

from abtest.dsml.conversation import Message
from abtest.dsml.judge import Expectation
from abtest.dsml.tools import Tool


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    messages: list[Message]
    tools: list[Tool]
    expect: Expectation
    rule: str
    """How the expectation was arrived at, for the report."""
    overridden: tuple[str, ...] = ()
    """The request's own fields that the experiment replaces."""
