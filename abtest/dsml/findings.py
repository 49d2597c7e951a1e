"""Why a completion can be invalid. docs/findings.md defines each finding."""

from enum import StrEnum, auto
from typing import Any, NamedTuple

import msgspec


class Finding(StrEnum):
    """In order of rank: of a completion's findings, the first here is its primary one."""

    REPETITION = auto()
    TRUNCATED = auto()
    CALL_IN_REASONING = auto()
    UNCLOSED_REASONING = auto()
    MISSING_WRAPPER = auto()
    MALFORMED_TAG = auto()
    UNBALANCED_TAGS = auto()
    CALL_AS_TEXT = auto()
    SPECIAL_TOKEN_LEAK = auto()
    TRAILING_TEXT = auto()
    BAD_JSON_VALUE = auto()
    DUPLICATE_PARAMETER = auto()
    SPELLED_MARKER = auto()

    UNKNOWN_TOOL = auto()
    WRAPPED_ARGUMENTS = auto()
    UNKNOWN_PARAMETER = auto()
    MISSING_PARAMETER = auto()
    WRONG_TYPE = auto()
    SCHEMA_VIOLATION = auto()

    NO_CALL = auto()
    WRONG_TOOL = auto()
    WRONG_VALUE = auto()
    UNEXPECTED_CALL = auto()


RANK = {finding: rank for rank, finding in enumerate(Finding)}


def is_well_formed(primary: Finding | None) -> bool:
    return primary is None or RANK[primary] >= RANK[Finding.UNKNOWN_TOOL]


def is_grounded(primary: Finding | None) -> bool:
    return primary is None or RANK[primary] >= RANK[Finding.NO_CALL]


class Fault(msgspec.Struct, frozen=True):
    """A finding at its first place in a completion. The offset counts code points."""

    finding: Finding
    offset: int
    detail: str = ""


class Call(msgspec.Struct, frozen=True):
    name: str
    arguments: dict[str, Any]


class Judgment(NamedTuple):
    faults: list[Fault]
    """By rank, one for each finding."""
    calls: list[Call] | None
    """None unless the completion is well-formed: reading calls out of broken markup would be a repair."""

    @property
    def valid(self) -> bool:
        return not self.faults

    @property
    def finding(self) -> Finding | None:
        return self.faults[0].finding if self.faults else None
