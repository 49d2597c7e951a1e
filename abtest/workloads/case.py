"""A case: one conversation with its tools and what is expected of the reply."""

import random
import string

import msgspec
from msgspec.structs import replace

from abtest.dsml.conversation import Message
from abtest.dsml.judge import Expectation
from abtest.dsml.tools import Tool
from abtest.environments.cache import digest


class Step(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a call returns in an episode, and what is expected after that. Nothing is ever executed."""

    result: str
    expect: Expectation = Expectation()


class Case(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    messages: list[Message]
    tools: list[Tool]
    expect: Expectation
    rule: str
    """How the expectation was arrived at, for the report."""
    overridden: tuple[str, ...] = ()
    """The request's own fields that the experiment replaces."""
    axes: dict[str, str] = {}
    thinking: bool | None = None
    """In place of the arm's setting."""
    turns: int = 1
    steps: tuple[Step, ...] = ()
    identifier: str | None = None
    """A text in the messages and the expected arguments that each trial replaces with one of its own."""

    @property
    def hash(self) -> str:
        return digest(replace(self, rule="", overridden=()))

    def for_trial(self, seed: int, load: str, index: int) -> "Case":
        if self.identifier is None:
            return self
        old, new = self.identifier, fresh_identifier(self.identifier, f"{seed}/{load}/{index}")
        return replace(
            self,
            messages=[
                replace(m, content=m.content.replace(old, new)) if old in m.content else m for m in self.messages
            ],
            expect=replace(
                self.expect, arguments={k: new if v == old else v for k, v in self.expect.arguments.items()}
            ),
        )


def fresh_identifier(model: str, key: str) -> str:
    """Shaped like `model`: its x become hex digits, its 9 digits and its X capitals."""
    # Only Random.random() is promised to stay the same in later versions of Python.
    draw = random.Random(key).random
    alphabets = {"x": "0123456789abcdef", "9": string.digits, "X": string.ascii_uppercase}
    return "".join(pool[int(draw() * len(pool))] for pool in (alphabets.get(mark, mark) for mark in model))
