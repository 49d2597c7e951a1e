"""A byte-level tokenizer with DeepSeek's control tokens, for running parsers without a checkpoint."""

from collections.abc import Sequence
from typing import Any

CONTROL_TOKENS = (
    *("<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>", "<｜User｜>", "<｜Assistant｜>"),
    *("<think>", "</think>", "｜DSML｜", "<｜latest_reminder｜>", "<｜System｜>", "<｜deepseek_image｜>"),
)


def tokenizer_json(control_tokens: Sequence[str] = CONTROL_TOKENS) -> dict[str, Any]:
    """Each byte's id is its value, and the control tokens follow."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    alphabet = {chr(byte): byte for byte in visible} | {chr(256 + n): byte for n, byte in enumerate(hidden)}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    options = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": 256 + n, "content": token, **options} for n, token in enumerate(control_tokens)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": alphabet, "merges": []},
    }
