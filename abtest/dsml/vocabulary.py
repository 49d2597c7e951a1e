"""A checkpoint's tokenizer."""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache

import msgspec
from tokenizers import CompiledTokenizer, Tokenizer

from abtest.dsml.prompt import pack
from abtest.errors import InputError

END_TOKENS = ("<｜end▁of▁sentence｜>", "<|im_end|>")


class Vocabulary:
    def __init__(self, tokenizer_json: bytes) -> None:
        self._json = tokenizer_json
        try:
            self._source = Tokenizer.from_str(tokenizer_json.decode())
            self._tokenizer = self._source.compile()
        except ValueError as error:
            raise InputError(f"tokenizer.json is not a readable tokenizer: {error}") from None
        self.added = {token.content: id for id, token in self._tokenizer.added_tokens.items()}
        self.encode_text = lru_cache(maxsize=4096)(self._encode_text)

    def __reduce__(self) -> tuple[type["Vocabulary"], tuple[bytes]]:
        return Vocabulary, (self._json,)

    def _encode_text(self, text: str) -> bytes:
        """Plain text stays text: a control token typed in it is spelt out, not turned into its id."""
        return pack(self._plain.encode(text, add_special_tokens=False, padding=None, truncation=None).ids)

    def completion_text(self, ids: Sequence[int], stopped: bool, eos_ids: Sequence[int]) -> str:
        ends = {*eos_ids, *(self.added.get(token) for token in END_TOKENS)}
        return self.decode(ids[:-1] if stopped and ids[-1] in ends else ids)

    def differ_only_in_control_tokens(self, one: str, other: str) -> bool:
        return one != other and self.added_pattern.sub("", one) == self.added_pattern.sub("", other)

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids), skip_special_tokens=False)

    @cached_property
    def added_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.added, key=len, reverse=True))) or "(?!)")

    @cached_property
    def effect(self) -> str:
        """A hash of how ids turn into text. How text turns into ids shows in the prompts themselves."""
        tokens = sorted((id, token) for token, id in self._tokenizer.get_vocab().items())
        return hashlib.sha256(msgspec.json.encode([tokens, type(self._source.decoder).__name__])).hexdigest()

    @cached_property
    def _plain(self) -> CompiledTokenizer:
        settings = msgspec.json.decode(self._source.to_str())
        return Tokenizer.from_str(msgspec.json.encode(settings | {"added_tokens": []}).decode()).compile()
