"""How one arm puts a case to its model."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from abtest.dsml.conversation import Message, user_spoke_last
from abtest.dsml.markup import END_OF_REASONING
from abtest.dsml.prompt import Prompt
from abtest.dsml.render import Effort, Pieces, render, tokenize
from abtest.dsml.scan import dialect_of
from abtest.dsml.tools import toolbox
from abtest.dsml.vocabulary import Vocabulary
from abtest.dsml.write import Writer
from abtest.spec.arm import Encoding
from abtest.spec.mitigations import Mitigations
from abtest.workloads import defences
from abtest.workloads.case import Case
from abtest.workloads.checkpoint_encoder import render_with


@dataclass(frozen=True, slots=True)
class Question:
    case: Case
    messages: list[Message]
    """As the mitigations leave them."""
    thinking: bool
    prompt: Prompt
    forced: bool | str = False
    """Whether a call is forced, or to which tool."""
    begun: str = ""
    """The beginning of a forced call, with which the prompt ends."""
    grammar: str | None = None


@dataclass(frozen=True)
class Prompter:
    vocabulary: Vocabulary = field(repr=False)
    encoding: Encoding
    effort: Effort
    """What `deepseek-recipe` calls the checkpoint's effort."""
    encoder_code: bytes | None
    mitigations: Mitigations
    sends_ids: bool
    """Or else the server renders, and our prompt is only what we expect of it."""

    def pose(self, case: Case) -> Question:
        writer = Writer(dialect_of(self.encoding.name))
        thinking = self.encoding.thinking if case.thinking is None else case.thinking
        messages, footer = _defended(case, self.mitigations, writer)
        if self.encoder_code or not self.sends_ids:
            messages, footer = _with_system_text(messages, "".join(footer)), ("", "")
        forced, begun = _forced(case, self.mitigations), ""
        if forced and self.sends_ids:
            begun = END_OF_REASONING * thinking + writer.opening(forced if isinstance(forced, str) else None)
        pieces = self._render(case, messages, thinking, footer)
        grammar = writer.grammar(case.tools, thinking, begun) if self.mitigations.constrain and case.tools else None
        return Question(case, messages, thinking, tokenize([*pieces, begun], self.vocabulary), forced, begun, grammar)

    def _render(self, case: Case, messages: list[Message], thinking: bool, footer: tuple[str, str]) -> Pieces:
        encoding = self.encoding
        if self.encoder_code:
            # It gives only text, so a control token that a user typed becomes a real one, as on a server.
            return ["", render_with(self.encoder_code, messages, case.tools, thinking, encoding.effort), ""]
        return render(
            messages,
            case.tools,
            encoding=encoding.name,
            special_tokens=encoding.special_tokens,
            thinking=thinking,
            effort=self.effort,
            footer=footer,
        )


def for_a_server(case: Case, mitigations: Mitigations) -> Question:
    """With no prompt: for a gateway, which has no tokenizer and leaves thinking to the request."""
    writer = Writer("v4")
    messages, footer = _defended(case, mitigations, writer)
    grammar = writer.grammar(case.tools, False, "") if mitigations.constrain and case.tools else None
    return Question(
        case,
        _with_system_text(messages, "".join(footer)),
        False,
        Prompt.of([]),
        _forced(case, mitigations),
        "",
        grammar,
    )


def _defended(case: Case, mitigations: Mitigations, writer: Writer) -> tuple[list[Message], tuple[str, str]]:
    """The messages, and the footer."""
    messages, footer = case.messages, ("", "")
    if mitigations.strip_history and case.tools:
        messages = defences.without_invalid_calls(messages, toolbox(case.tools))
    if mitigations.manifest and case.tools:
        messages = defences.with_manifest(messages, case.tools)
    if mitigations.footer and case.tools:
        footer = defences.footer(case.tools, writer if mitigations.footer == "example" else None)
    return messages, footer


def _forced(case: Case, mitigations: Mitigations) -> bool | str:
    wanted, names = mitigations.force_tool, [tool.name for tool in case.tools]
    return wanted if wanted and names and wanted in (True, *names) and user_spoke_last(case.messages) else False


def _with_system_text(messages: list[Message], text: str) -> list[Message]:
    """Where someone else renders, nothing can be placed after the tools. This is just before them."""
    if not text:
        return messages
    if messages[0].role == "system":
        return [replace(messages[0], content=f"{messages[0].content}\n{text.rstrip()}"), *messages[1:]]
    return [Message("system", text.strip()), *messages]
