"""Render a conversation with DeepSeek's own encoder, and turn it into token ids."""

from collections.abc import Iterator, Sequence
from typing import Literal

import deepseek_recipe as recipe

from abtest.dsml.conversation import Message
from abtest.dsml.prompt import Prompt, pack
from abtest.dsml.tools import Tool
from abtest.dsml.vocabulary import Vocabulary
from abtest.errors import InputError

ENCODER = f"deepseek-recipe {recipe.__version__}"

Effort = Literal["low", "high", "max"]

_ENCODINGS = {"deepseek-v4": recipe.DeepseekV4Encoding(), "deepseek-v4.1": recipe.DeepseekV41Encoding()}
_SPECIAL_TOKENS = {
    "deepseek": recipe.SpecialTokens(),
    "chatml": recipe.SpecialTokens(
        bos="<|im_start|>system\n",
        eos="<|im_end|>",
        user="<|im_start|>user\n",
        assistant="<|im_start|>assistant\n",
    ),
}


def render(
    messages: Sequence[Message],
    tools: Sequence[Tool],
    *,
    encoding: str,
    special_tokens: str,
    thinking: bool,
    effort: Effort,
) -> recipe.RenderedPrompt:
    """Thinking and effort have no default here, because the library's own add a preamble."""
    conversation = recipe.Conversation(
        [_recipe_message(message) for message in messages],
        thinking_mode=thinking,
        reasoning_effort=effort,
        tools=[recipe.ToolDefinition(tool.name, tool.description, tool.parameters or {}) for tool in tools],
    )
    encoder: recipe.DeepseekV4Encoding | recipe.DeepseekV41Encoding = _ENCODINGS[encoding]  # type: ignore[assignment]
    return encoder.with_special_tokens(_SPECIAL_TOKENS[special_tokens]).render_conversation(conversation)


def check_role_markers(vocabulary: Vocabulary, special_tokens: str) -> None:
    """A model that has never seen the role markers would fail on every arm alike, and prove nothing."""
    marker = _SPECIAL_TOKENS[special_tokens].token(recipe.SpecialToken.User)
    if not vocabulary.added_pattern.match(marker):
        other = "chatml" if special_tokens == "deepseek" else "deepseek"
        raise InputError(
            f"the tokenizer has no token for the role marker {marker.strip()!r}\n"
            f"  If the model uses {other} markers, set encoding: {{special_tokens: {other}}}."
        )


def tokenize(text: str, special_ranges: Sequence[tuple[int, int]], vocabulary: Vocabulary) -> Prompt:
    return Prompt.of(_chunks(text, special_ranges, vocabulary))


def _chunks(text: str, special_ranges: Sequence[tuple[int, int]], vocabulary: Vocabulary) -> Iterator[bytes]:
    # Not the library's encode(): that fails unless every marker is one token, as only DeepSeek's are.
    done = 0
    for start, end in special_ranges:
        for token in vocabulary.added_pattern.finditer(text, start, end):
            yield vocabulary.encode_text(text[done : token.start()])
            yield pack([vocabulary.added[token[0]]])
            done = token.end()
    yield vocabulary.encode_text(text[done:])


def _recipe_message(message: Message) -> recipe.Message:
    match message.role:
        case "system":
            return recipe.SystemMessage(message.content)
        case "user":
            return recipe.UserMessage(message.content)
        case "tool":
            return recipe.ToolMessage(message.content, message.call_id)
        case "latest_reminder":
            return recipe.LatestReminderMessage(message.content)
        case "assistant":
            calls = [recipe.ToolCall(call.id, call.name, call.arguments) for call in message.calls]
            return recipe.AssistantMessage(message.content, message.reasoning, calls or None)
