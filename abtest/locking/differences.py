"""Where two nested values differ."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

_SHOWN = 12


class Difference(NamedTuple):
    path: str
    before: Any
    after: Any

    def describe(self, before: str, after: str) -> str:
        return f"{self.path}: {_text(self.before)} {before}, {_text(self.after)} {after}"


def differences(before: Any, after: Any, path: str = "") -> Iterator[Difference]:
    if before == after:
        return
    if isinstance(before, msgspec.Struct) and isinstance(after, msgspec.Struct):
        before, after = msgspec.structs.asdict(before), msgspec.structs.asdict(after)
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from differences(before.get(key), after.get(key), f"{path}.{key}" if path else key)
    else:
        yield Difference(path, before, after)


def listed(lines: list[str]) -> str:
    """Indented, to follow an error's first line."""
    more = [f"and {len(lines) - _SHOWN} more"] if len(lines) > _SHOWN else []
    return "".join(f"\n  {line}" for line in lines[:_SHOWN] + more)


def _text(value: Any) -> str:
    text = "unset" if value is None else value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return text if len(text) <= 80 else text[:77] + "..."
