"""Render a conversation with DeepSeek's own encoder, and turn it into token ids."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal
from uuid import uuid4

import deepseek_recipe as recipe
import msgspec

from abtest.dsml.conversation import Message
from abtest.dsml.prompt import Prompt, pack
from abtest.dsml.tools import Tool
from abtest.dsml.vocabulary import Vocabulary
from abtest.errors import InputError

ENCODER = f"deepseek-recipe {recipe.__version__}"

Effort = Literal["low", "high", "max"]
Pieces = list[str]
"""A prompt's text, by turns plain and special. Only a special piece can hold a control token."""

_SPECIAL_TOKENS = {
    "deepseek": recipe.SpecialTokens(),
    "chatml": recipe.SpecialTokens(
        bos="<|im_start|>system\n",
        eos="<|im_end|>",
        user="<|im_start|>user\n",
        assistant="<|im_start|>assistant\n",
    ),
}
# Marks that no conversation holds, for edits to the rendered text.
_CUT, _OPEN, _CLOSE, _TOOLS_GO_HERE, _SYSTEM_ENDS = (uuid4().hex for _ in range(5))


def render(
    messages: Sequence[Message],
    tools: Sequence[Tool],
    *,
    encoding: str,
    special_tokens: str,
    thinking: bool,
    effort: Effort,
    footer: tuple[str, str] = ("", ""),
) -> Pieces:
    """Thinking and effort have no default here, because the library's own add a preamble.

    The `footer`, a plain and a special piece, follows the description of the tools.
    """
    tokens = _SPECIAL_TOKENS[special_tokens]
    written = [_recipe_message(message, thinking) for message in messages]
    moves_tools = any(message.has_tools for message in messages)
    if moves_tools:
        written.insert(sum(message.role == "system" for message in messages), recipe.SystemMessage(_SYSTEM_ENDS))
    conversation = recipe.Conversation(
        written, thinking_mode=thinking, reasoning_effort=effort, tools=_definitions(msgspec.json.encode(tools))
    )
    encoder = recipe.DeepseekV41Encoding() if encoding == "deepseek-v4.1" else recipe.DeepseekV4Encoding()
    rendered = encoder.with_special_tokens(tokens).render_conversation(conversation)
    text, cuts = rendered.prompt, [0, *(end for span in rendered.special_ranges for end in span)]
    pieces = [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]
    if any(footer) or any(message.role == "developer" for message in messages):
        pieces = _edited(_CUT.join(pieces), tokens, _CUT.join([*footer, ""]), moves_tools).split(_CUT)
    return pieces


def _edited(text: str, tokens: recipe.SpecialTokens, footer: str, moves_tools: bool) -> str:
    """What the library cannot express: a footer, and developer messages as the checkpoints' encoders have them."""
    kinds = recipe.SpecialToken
    user, assistant, reminder = (
        _CUT + tokens.token(kind) + _CUT for kind in (kinds.User, kinds.Assistant, kinds.LatestReminder)
    )
    system_end = min(at for marker in (user, assistant, reminder) if (at := text.find(marker)) >= 0)
    system, turns = text[:system_end] + footer, text[system_end:]
    if moves_tools:
        system, _, tools = system.partition(_SYSTEM_ENDS)
        system, turns = system.removesuffix("\n\n"), turns.replace(_TOOLS_GO_HERE, tools, 1)
    # The library joins adjacent user turns with a blank line. A developer message is a turn of its own.
    for joint in (f"{_CLOSE}\n\n{_OPEN}", f"{_CLOSE}\n\n", f"\n\n{_OPEN}"):
        turns = turns.replace(joint, user)
    return system + turns.replace(_OPEN, "").replace(_CLOSE, "").replace(_TOOLS_GO_HERE, "")


@lru_cache(maxsize=64)
def _definitions(tools: bytes) -> list[recipe.ToolDefinition]:
    decoded = msgspec.json.decode(tools, type=list[Tool])
    try:
        return [recipe.ToolDefinition(tool.name, tool.description, tool.parameters or {}) for tool in decoded]
    except (OverflowError, ValueError) as error:
        raise InputError(f"DeepSeek's encoder cannot take a tool's schema: {error}") from None


def check_role_markers(vocabulary: Vocabulary, special_tokens: str) -> None:
    """A model that has never seen the role markers would fail on every arm alike, and prove nothing."""
    marker = _SPECIAL_TOKENS[special_tokens].token(recipe.SpecialToken.User)
    if not vocabulary.added_pattern.match(marker):
        other = "chatml" if special_tokens == "deepseek" else "deepseek"
        raise InputError(
            f"the tokenizer has no token for the role marker {marker.strip()!r}\n"
            f"  If the model uses {other} markers, set encoding: {{special_tokens: {other}}}."
        )


def tokenize(pieces: Pieces, vocabulary: Vocabulary) -> Prompt:
    return Prompt.of(_chunks(pieces, vocabulary))


def _chunks(pieces: Pieces, vocabulary: Vocabulary) -> Iterator[bytes]:
    # Not the library's encode(): that fails unless every marker is one token, as only DeepSeek's are.
    plain = ""
    for number, piece in enumerate(pieces):
        done = 0
        for token in vocabulary.added_pattern.finditer(piece) if number % 2 else ():
            yield vocabulary.encode_text(plain + piece[done : token.start()])
            yield pack([vocabulary.added[token[0]]])
            plain, done = "", token.end()
        plain += piece[done:]
    yield vocabulary.encode_text(plain)


def _recipe_message(message: Message, thinking: bool) -> recipe.Message:
    match message.role:
        case "system":
            return recipe.SystemMessage(message.content)
        case "developer":
            return recipe.UserMessage(_OPEN + message.content + _TOOLS_GO_HERE * message.has_tools + _CLOSE)
        case "user":
            return recipe.UserMessage(message.content)
        case "tool":
            return recipe.ToolMessage(message.content, message.call_id)
        case "latest_reminder":
            return recipe.LatestReminderMessage(message.content)
        case "assistant":
            calls = [recipe.ToolCall(call.id, call.name, call.arguments) for call in message.calls]
            # The library writes a think block if there is reasoning. The checkpoints' encoders go by the mode.
            reasoning = (message.reasoning or "") if thinking else None
            return recipe.AssistantMessage(message.content, reasoning, calls or None)
