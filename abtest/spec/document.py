"""YAML as plain values, with the line of each."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from abtest.errors import InputError

KeyPath = tuple[str | int, ...]

MAX_VALUES = 100_000
MAX_DEPTH = 32

# Kept as typed: YAML would read version 0.20 as the number 0.2.
_TEXT_KEYS = {"name", "version", "artifact", "source", "served_model", "gpu_type"}
_TYPED_TAGS = {f"tag:yaml.org,2002:{kind}" for kind in ("int", "float", "bool")}


class Document:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.lines: dict[KeyPath, int] = {(): 1}
        self._yaml = YAML(typ="safe", pure=True)
        self._yaml.max_depth = MAX_DEPTH
        self._values = 0
        if indent := re.search(r"(?m)^[ -]*(?:[\w.-]+: *)?[\u00a0\u2000-\u200b\u3000]", text):
            line = text.count("\n", 0, indent.end()) + 1
            raise InputError(f"{path}:{line}: a non-breaking or wide space, which YAML takes for text\n  Retype it.")
        try:
            root = self._yaml.compose(text)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            problem = f"nested over {MAX_DEPTH} deep" if "depth" in str(error.problem) else error.problem
            raise InputError(f"{path}:{mark.line + 1}: not valid YAML: {problem or error.context}") from None
        except (ValueError, OverflowError):  # from the scanner's own chr() and int()
            raise InputError(f"{path}: not valid YAML: an escape or a directive is out of range") from None
        except YAMLError:
            raise InputError(f"{path}: not valid YAML: it holds a control character") from None
        self.value = None if root is None else self._plain(root, ())

    def at(self, *keys: str | int) -> str:
        """`file:line` of the nearest key that is written. An arm's setting may stand at the top level."""
        inherited = keys[2:] if keys[:1] == ("arms",) else ()
        for dropped in range(len(keys) + 1):
            for candidate in (keys[: len(keys) - dropped], inherited[: max(len(inherited) - dropped, 0)]):
                if candidate and candidate in self.lines:
                    return f"{self.path}:{self.lines[candidate]}"
        return str(self.path)

    def _plain(self, node: Node, keys: KeyPath) -> Any:
        self._values += 1
        self._check_text(node)
        if self._values > MAX_VALUES or len(keys) > MAX_DEPTH:
            raise self._error(node, f"aliases expand to over {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, MappingNode):
            return self._mapping(node, keys)
        if isinstance(node, SequenceNode):
            self.lines |= {(*keys, n): item.start_mark.line + 1 for n, item in enumerate(node.value)}
            return [self._plain(item, (*keys, n)) for n, item in enumerate(node.value)]
        if str(node.tag).endswith(":null"):
            return None
        is_text = keys and not {"flags", "aliases"} & {*keys} and (keys[-1] in _TEXT_KEYS or keys[-2:-1] == ("env",))
        if is_text or node.tag not in _TYPED_TAGS:
            return node.value
        try:
            return self._yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise self._error(node, "not a valid number or boolean") from None

    def _mapping(self, node: MappingNode, keys: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str):
                raise self._error(key, "a key must be a plain name")
            self._check_text(key)
            if key.value in own:
                raise self._error(key, f'duplicate key "{key.value}", first on line {self.lines[*keys, key.value]}')
            if key.value == "<<":
                sources = self._plain(value, (*keys, "<<"))
                for source in reversed(sources) if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        raise self._error(key, "<< merges only mappings")
                    merged |= source
            else:
                self.lines[*keys, key.value] = key.start_mark.line + 1
                own[key.value] = self._plain(value, (*keys, key.value))
        return merged | own

    def _check_text(self, node: Node) -> None:
        if isinstance(node.value, str) and re.search("[\0\ud800-\udfff]", node.value):
            raise self._error(node, "an escape stands for NUL, or for half of a surrogate pair")

    def _error(self, node: Node, message: str) -> InputError:
        return InputError(f"{self.path}:{node.start_mark.line + 1}: {message}")
